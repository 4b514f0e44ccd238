package mcpwire

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

var asJSON = http.Header{"Content-Type": {"application/json; charset=UTF-8"}}

func call(params string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{` + params + `}}`
}

var readable = map[string]string{
	call(`"name":"a","arguments":{"name":"b","cut":"\ud83d"}`):                                      "tools/call a",
	`{ "params" : {"n\u0061me":"\u0061"}, "method":"tools\/call", "jsonrpc":"2.0" }`:                "tools/call a",
	`[` + call(`"name":"a"`) + `,{"jsonrpc":"2.0","method":"ping","id":"x","params":null}]`:         "tools/call a,ping ",
	`{"jsonrpc":"2.0","id":7,"result":{"method":"tools/call"}}`:                                     " ",
	`{"jsonrpc":"2.0","id":null,"error":{"code":1}}`:                                                " ",
	`{"jsonrpc":"2.0","id":1,"method":"prompts/get","params":{"name":"a","arguments":{"Name":""}}}`: "prompts/get ",
}

var unreadable = map[string]error{
	``:                                      errJSON,
	call(`"name":"a"`) + call(`"name":"b"`): errJSON,
	call(`"name":"a","name":"b"`):           errJSON,
	call(`"name":"a","n\u0061me":"b"`):      errJSON,
	call(`"name":"a","arguments":{"x":1,"x":2}`): errJSON,
	call(`"name":"a","arguments":NaN`):           errJSON,
	call("\"name\":\"a\xff\""):                   errJSON,
	"\ufeff" + call(`"name":"a"`):                errJSON,
	`[` + call(`"name":"a"`):                     errJSON,
	call(`"name":"a","Name":"b"`):                errTool,
	call(`"NAME":"b"`):                           errTool,
	call(`"name":"a","name\u0000x":"b"`):         errTool,
	call(`"name":"a","na_me":"b"`):               errTool,
	call(`"name":["b"]`):                         errTool,
	call(`"name":"b "`):                          errTool,
	call(`"name":"b\u0000"`):                     errTool,
	call(`"name":"b\ud800"`):                     errTool,
	call(`"name":"b\u200b"`):                     errTool,
	call(``):                                     errTool,
	`[]`:                                         errBatch,
	`[` + strings.Repeat(call(`"name":"a"`)+",", MaxBatch) + call(`"name":"a"`) + `]`: errBatch,
	`[[` + call(`"name":"a"`) + `]]`:                                    errMessage,
	`{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}`:    errMessage,
	`{"jsonrpc":"2.0","id":1,"method":"ping","paramſ":{}}`:              errMessage,
	`{"jsonrpc":"2.0","id":1,"method":"ping","_method":"DELETE"}`:       errMessage,
	`{"jsonrpc":"2.0","id":1,"method":"ping","result":{}}`:              errMessage,
	`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":["b"]}`:     errMessage,
	`{"jsonrpc":"2.0","id":1,"method":["tools/call"],"result":{}}`:      errMessage,
	`{"id":1,"method":"ping"}`:                                          errMessage,
	`{"jsonrpc":"2.0","id":1,"method":"Tools/Call","params":{}}`:        errMethod,
	`{"jsonrpc":"2.0","id":1,"method":"tools.call","params":{}}`:        errMethod,
	`{"jsonrpc":"2.0","id":1,"method":"tools/call\u0000a","params":{}}`: errMethod,
	`{"jsonrpc":"2.0","id":1,"method":"","params":{"name":"anything"}}`: errMethod,
}

func TestRead(t *testing.T) {
	for body, want := range readable {
		post, err := Read(asJSON, []byte(body))
		var got []string
		for _, m := range post.Messages {
			got = append(got, m.Method+" "+m.Tool)
		}
		if err != nil || strings.Join(got, ",") != want {
			t.Errorf("%s: got %q, %v", body, got, err)
		}
	}
	for body, want := range unreadable {
		if _, err := Read(asJSON, []byte(body)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", body, err, want)
		}
	}
}

func TestHeadersMustAgreeWithTheBody(t *testing.T) {
	for lines, want := range map[string]error{
		"Mcp-Method: tools/call\nMcp-Name: a": nil, "Mcp-Name: =?base64?YQ==?=": nil,
		"Mcp-Name: b": errHeader, "Mcp-Name: a\nMcp-Name: b": errHeader, "Mcp_Name: b": errHeader, "Mcp-Name: =?base64?Yg==?=": errHeader,
		"Mcp-Method: ping": errHeader, "Content-Type: text/plain": errType, "Content-Type: ; charset=utf-7": errType,
	} {
		header := asJSON.Clone()
		for line := range strings.SplitSeq(lines, "\n") {
			name, value, _ := strings.Cut(line, ": ")
			header.Add(name, value)
		}
		if _, err := Read(header, []byte(call(`"name":"a"`))); !errors.Is(err, want) {
			t.Errorf("%q: %v", lines, err)
		}
	}
}

// FuzzRead compares with the official SDK, and with a parser that takes keys in any case and lets the last one win.
func FuzzRead(f *testing.F) {
	for body := range readable {
		f.Add([]byte(body))
	}
	for body := range unreadable {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		post, err := Read(asJSON, body)
		if answer := post.Refusal("no"); answer != nil && !json.Valid(answer) {
			t.Fatalf("the refusal is %s", answer)
		}
		batch := []json.RawMessage{body}
		if err != nil {
			var lenient struct{ Method string }
			if json.Unmarshal(body, &lenient) == nil && lenient.Method == CallTool && (!MayBeJSON(body) || !ResemblesCall(body)) {
				t.Fatal("a call is not seen")
			}
			return
		}
		if !json.Valid(body) || post.IsBatch && json.Unmarshal(body, &batch) != nil || len(batch) != len(post.Messages) {
			t.Fatalf("read %d messages", len(post.Messages))
		}
		for i, m := range post.Messages {
			var lenient struct {
				Method string
				Params struct{ Name any }
			}
			_ = json.Unmarshal(batch[i], &lenient)
			official, _ := jsonrpc.DecodeMessage(batch[i])
			request, isRequest := official.(*jsonrpc.Request)
			if lenient.Method != m.Method || m.Method == CallTool && lenient.Params.Name != m.Tool || isRequest && request.Method != m.Method {
				t.Fatalf("read %+v, and others %+v and %+v", m, lenient, official)
			}
		}
	})
}

func TestResemblesCall(t *testing.T) {
	utf16 := "\xff\xfe" + strings.Join(strings.Split(call(""), ""), "\x00") + "\x00"
	for body, want := range map[string]bool{
		utf16: true, `{"x":NaN, "\u004dethod" : "tools\u002fcall"}`: true,
		`{"text":"send \"method\":\"tools/call\""}`: false, `{"text":"\u0022method\u0022:\u0022tools/call"}`: false, `"method":"tools/call"`: false,
	} {
		if got := MayBeJSON([]byte(body)) && ResemblesCall([]byte(body)); got != want {
			t.Errorf("%q: %v", body, got)
		}
	}
}

func filtered(t *testing.T, reply []byte, events bool, piece int) string {
	t.Helper()
	var out bytes.Buffer
	f := &ListFilter{Out: &out, Events: events, Hides: func(tool string) bool { return tool == "drop" }, Reserve: func(int) error { return nil }}
	for p := range slices.Chunk(reply, piece) {
		if _, err := f.Write(p); err != nil {
			t.Fatal(err)
		}
	}
	if err := f.Flush(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

const (
	wholeList = `{"id":1,"result":{"tools" : [{"name":"drop"},{"title":"drop","name":"a"}, {"name":"drop"}],"nextCursor":"2"}}`
	shortList = `{"id":1,"result":{"tools":[{"title":"drop","name":"a"}],"nextCursor":"2"}}`
	noList    = `{"id":2,"result":{"structuredContent":{"tools":[{"name":"drop"}]}}}`
)

func TestListFilter(t *testing.T) {
	huge := strings.Repeat(" ", maxHeld) + wholeList
	for reply, want := range map[string]string{
		wholeList: shortList, noList: noList, "[" + noList + "," + wholeList + "]": "[" + noList + "," + shortList + "]", wholeList[:60]: wholeList[:60], huge: huge,
		": hi\n\nid: 1\ndata: " + wholeList + "\n\ndata: " + noList + "\r\n\r\n":    ": hi\n\nid: 1\ndata: " + shortList + "\n\ndata: " + noList + "\r\n\r\n",
		"data:" + strings.Replace(wholeList, ",", ",\rdata:", 2) + "\revent: a\r\r": "event: a\ndata: " + shortList + "\n\n",
	} {
		for _, piece := range []int{1 + len(reply)>>12, len(reply)} {
			if got := filtered(t, []byte(reply), strings.Contains(reply, "data:"), piece); got != want {
				t.Errorf("%.200q in pieces of %d became %.200q", reply, piece, got)
			}
		}
	}
}

func FuzzListFilter(f *testing.F) {
	f.Add([]byte(wholeList), 3)
	f.Add([]byte("id: 1\r\ndata: ["+wholeList+"]\r\n\r\n"), 1)
	f.Fuzz(func(t *testing.T, reply []byte, piece int) {
		plain, events := filtered(t, reply, false, max(piece, 1)), filtered(t, reply, true, max(piece, 1))
		if json.Valid(reply) && !json.Valid([]byte(plain)) {
			t.Fatalf("became %s", plain)
		}
		if !bytes.Contains(reply, []byte("drop")) && !bytes.Contains(reply, []byte(`\u`)) && (plain != string(reply) || events != string(reply)) {
			t.Fatalf("became %q and %q", plain, events)
		}
	})
}

// The count does not depend on where the stream is split, or on which line endings it has.
func FuzzAnswers(f *testing.F) {
	const progress = `data: {"jsonrpc":"2.0","method":"notifications/progress","params":{"result":1}}` + "\n\n"
	f.Add(": hi\n\n"+progress, 1)
	f.Add("id: 1\r\ndata: "+noList+"\r\n\r\n\r\n", 3)
	f.Add("data: "+strings.Repeat(" ", eventStart)+noList+"\r\r", 100)
	f.Fuzz(func(t *testing.T, before string, piece int) {
		count := func(stream string, piece int) int32 {
			var answers Answers
			for p := range slices.Chunk([]byte(stream), piece) {
				if n, err := answers.Write(p); n != len(p) || err != nil || len(answers.start) > eventStart {
					t.Fatalf("took %d of %d bytes, holds %d: %v", n, len(p), len(answers.start), err)
				}
			}
			return answers.count.Load()
		}
		before += "\n\n\n"
		want := count(before, len(before)) + 2
		for _, ending := range []string{"\n", "\r", "\r\n"} {
			after := strings.ReplaceAll("data: "+noList+"\n\n"+progress+"event: message\ndata: {\"error\" : {}}\n\ndata: "+noList+"\n", "\n", ending)
			if got := count(before+after, max(piece, 1)); got != want {
				t.Fatalf("counted %d answers, not %d, with lines that end in %q", got, want, ending)
			}
		}
	})
}
