package gateway_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"gw/channels"
	"gw/gateway/client"
	"gw/gateway/gwtest"
	"gw/gateway/internal/action"
	"gw/gateway/internal/protocol/httpadapter"
	gwv1 "gw/proto/gw/v1"
)

func TestAReplyTooLargeForUnaryPointsToTheStream(t *testing.T) {
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.ParseInt(r.URL.Path[1:], 10, 64)
		_, _ = io.CopyN(w, endless{}, size)
	})
	body, err := f.fetch(doors["unary"], get("/4100000"))
	if err != nil || len(body) != 4_100_000 {
		t.Errorf("got %d bytes: %v", len(body), err)
	}
	_, err = f.fetch(doors["unary"], get("/4194304"))
	failure := f.wantReason(err, gwv1.Reason_REASON_RESPONSE_TOO_LARGE)
	if !strings.Contains(failure.Message, "ExecuteStream") || !failure.Sent || f.last().GetOutcome() != "failed" {
		t.Errorf("%+v, logged %v", failure, f.last())
	}
}

func TestAStreamCarriesLargeBodiesWholeBothWays(t *testing.T) {
	const size = 48 << 20
	noise := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	digest := func(r io.Reader) []byte {
		hash := sha256.New()
		_, _ = io.Copy(hash, r)
		return hash.Sum(nil)
	}
	want := digest(noise())
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		if !bytes.Equal(digest(r.Body), want) {
			t.Error("the upload changed on its way")
		}
		_, _ = io.Copy(w, noise())
	})
	received := sha256.New()
	_, err := f.run.Stream(t.Context(), execute(post("/", "")), client.Streams{Input: noise(), Output: received})
	f.must(err)
	ended := f.gw.Actions(f.run.ID)[0].GetEnd().GetActionEnded()
	if !bytes.Equal(received.Sum(nil), want) || !bytes.Equal(ended.GetInputDigest(), want) || !bytes.Equal(ended.GetOutputDigest(), want) {
		t.Errorf("the download changed, or the log is wrong: %v", ended)
	}
}

func TestMalformedAndOversizedActionsAreRefusedByName(t *testing.T) {
	f := newFixtureWith(t, gwtest.Options{Config: openProfile + unreachableHost}, nil)
	withHeader := func(name, value string) *gwv1.ExecuteRequest {
		request := get("/")
		request.Headers = []*gwv1.Header{{Name: name, Value: value}}
		return execute(request)
	}
	ssh := func(service, command string) *gwv1.ExecuteRequest {
		return &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Ssh{Ssh: &gwv1.SshCommand{Service: service, Command: command}}}}
	}
	for mention, request := range map[string]*gwv1.ExecuteRequest{
		"no action":      {},
		"16 MiB":         execute(post("/", strings.Repeat("a", 17<<20))),
		"method":         execute(&gwv1.HttpRequest{Service: "api", Path: "/"}),
		"path":           execute(get("/" + strings.Repeat("a", 1<<20))),
		"header":         withHeader("X-Big", strings.Repeat("a", 1<<20)),
		"X-Split":        withHeader("X-Split", "a\r\nHost: elsewhere"),
		"command":        ssh("box", strings.Repeat("a", 1<<20)),
		"no ssh service": ssh("api", "true"),
		"request_id":     {RequestId: strings.Repeat("a", 1000), Action: execute(get("/")).GetAction()},
	} {
		_, err := f.run.Execute(t.Context(), request)
		if refusal := f.wantReason(err, gwv1.Reason_REASON_INVALID_ACTION); !strings.Contains(refusal.Message, mention) {
			t.Errorf("%q does not mention %q", refusal.Message, mention)
		}
	}
	for _, logged := range f.gw.Actions(f.run.ID) {
		if proto.Size(logged) > 4096 {
			t.Errorf("a refusal takes %d bytes of the log", proto.Size(logged))
		}
	}
	if f.arrivals.Load() != 0 {
		t.Error("something was sent")
	}
}

func TestAGETsStreamedBodyIsSentOrRefusedAndNeverDropped(t *testing.T) {
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(w, r.Body); n == 0 {
			hang(w, r)
		}
	})
	_, err := f.run.Stream(t.Context(), execute(get("/")), client.Streams{Input: strings.NewReader("query")})
	if refusal := f.wantReason(err, gwv1.Reason_REASON_INVALID_ACTION); !strings.Contains(refusal.Message, "input_size") {
		t.Error(refusal)
	}
	var echo bytes.Buffer
	_, err = f.run.Stream(t.Context(), execute(get("/")), client.Streams{Input: strings.NewReader("query"), InputSize: new(int64(5)), Output: &echo})
	if err != nil || echo.String() != "query" {
		t.Errorf("%q, %v", &echo, err)
	}
}

func TestAHeaderThatIsNotUTF8ArrivesAsLatin1(t *testing.T) {
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Name", "caf\xe9") })
	for _, name := range []string{"unary", "stream"} {
		reply, err := doors[name](t.Context(), f, get("/"), io.Discard)
		if err != nil || !strings.Contains(reply.String(), "café") {
			t.Errorf("%s: %v, %v", name, reply, err)
		}
	}
}

func TestAPanicEndsOneActionAndIsRecorded(t *testing.T) {
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "body") })
	for outcome, open := range map[string]func(context.Context) channels.Streams{
		"refused": func(context.Context) channels.Streams { panic("in a door") },
		"failed": func(context.Context) channels.Streams {
			return channels.Streams{Head: func(*gwv1.HttpResponse) error { panic("in a door") }}
		},
	} {
		_, failure := f.gw.Core.Path().Execute(t.Context(), &action.Call{
			Identity: action.Identity{Caller: &gwv1.Caller{}, Token: f.run.Token}, Operation: httpadapter.Operation{Request: get("/")}, Open: open,
		})
		if failure == nil || failure.Reason != gwv1.Reason_REASON_INTERNAL_ERROR || f.last().GetOutcome() != outcome || failure.Sent != (outcome == "failed") {
			t.Errorf("%v, logged %v", failure, f.last())
		}
	}
	_, err := f.fetch(doors["unary"], get("/"))
	f.must(err)
	if f.status().GetInFlight() != 0 {
		t.Error("an action is still in flight")
	}
}

// TestMain checks for goroutines.
func TestNoDescriptorOutlivesTheGateway(t *testing.T) {
	count := func() int {
		entries, _ := os.ReadDir("/proc/self/fd")
		return len(entries)
	}
	cycle := func(t *testing.T) {
		f := newFixture(t, hang)
		for _, through := range doors {
			done := f.begin(through, get("/"))
			defer func() { f.wantReason(<-done, expired) }()
		}
		f.eventually("all arrive", func() bool { return int(f.arrivals.Load()) == len(doors) })
		f.gw.Expire(f.run.ID)
	}
	t.Run("warm", cycle)
	before := count()
	t.Run("again", cycle)
	(&fixture{T: t}).eventually("the descriptors are closed", func() bool { return count() <= before })
}
