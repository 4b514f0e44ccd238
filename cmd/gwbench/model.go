package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// modelEventFormat is an event of Anthropic's Messages API, whose text is the time at which it was sent.
const modelEventFormat = "event: content_block_delta\ndata: " + `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"%19d"}}` + "\n\n"

const modelReply = `{"type":"message","model":"bench","content":[],"usage":{"input_tokens":250000,"output_tokens":1}}`

func answerPrompt(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	_, _ = io.WriteString(w, modelReply)
}

// longPrompt is about size bytes of an agent's conversation, most of it source code that tools returned.
func longPrompt(size int) []byte {
	code := strings.Repeat(`  120\t\tif err := store.Put(ctx, key, value); err != nil {\n  121\t\t\treturn fmt.Errorf(\"saving %s: %w\", key, err)\n`, 20)
	turn := `{"role":"assistant","content":[{"type":"tool_use","id":"toolu_01","name":"Read","input":{"file_path":"/src/store.go"}}]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"toolu_01","content":"` + code + `"}]},`
	return fmt.Appendf(nil, `{"model":"bench","max_tokens":1,"messages":[%s{"role":"user","content":"Go on."}]}`, bytes.Repeat([]byte(turn), size/len(turn)))
}

// modelRow has one upstream as two services, of which gw reads only one as a model API.
func modelRow(b *bench) {
	a := b.newAPI(false)
	d := a.serve(b.newDaemon("", a.serviceBelow("model")+"model_api = true\n"+a.serviceBelow("plain")+"[profile.default]\nallow = ['model POST /**', 'plain POST /**']\n"))
	proxy := d.newRun().proxy(a)
	asJSON := http.Header{"Content-Type": {"application/json"}}

	for _, padding := range []int{0, smallReply} {
		listen := func(name string) side {
			return b.listen(proxy, exchange{path: "/" + name + "/events/%d/messages", header: asJSON, post: []byte("{}")}, modelEventFormat, padding)
		}
		sides := b.alternate(listen("model"), listen("plain"))
		what := fmt.Sprintf("delay added to an event of %d bytes by reading usage", eventSize(modelEventFormat, padding))
		b.report(line{what: what, unit: microseconds, gw: addedDelay(sides[0], sides[1]), target: atMost(1e-4)})
	}
	for _, size := range []int{1, 10} {
		prompt := longPrompt(b.scaled(size * 1e6))
		ask := func(name string) side {
			return b.oneByOne(proxy, exchange{path: "/" + name + "/messages", header: asJSON, post: prompt, reply: int64(len(modelReply))})
		}
		sides := b.alternate(ask("model"), ask("plain"))
		b.report(line{what: fmt.Sprintf("delay added to a %d MB request by reading it", size), unit: milliseconds, gw: addedDelay(sides[0], sides[1]), target: atMost(float64(size) * 5e-3)})
	}
}

// serviceBelow is the table of a service at the upstream's path of that name.
func (a *api) serviceBelow(name string) string {
	return fmt.Sprintf("[http.%s]\nurl = %q\nca_file = %q\nsecret = 'api-token'\n", name, a.url+"/"+name, a.caFile)
}

// oneByOne repeats an exchange for half a round, and gives its median time.
func (b *bench) oneByOne(through door, e exchange) side {
	return func() sample {
		var delays series
		for begun := time.Now(); len(delays) == 0 || time.Since(begun) < b.roundLength()/2; {
			sent := time.Now()
			check(through(e))
			delays = append(delays, time.Since(sent).Seconds())
		}
		return sample{median: delays.median()}
	}
}
