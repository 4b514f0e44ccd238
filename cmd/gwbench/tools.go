package main

import (
	"fmt"
	"net/http"
)

// toolsRow has one upstream as two services, of which only one has tool rules.
func toolsRow(b *bench) {
	a := b.newAPI(false)
	rules := "[profile.default]\nallow = ['model tool /messages search', 'plain POST /messages']\nask = ['model tool /messages * except search']\n"
	d := a.serve(b.newDaemon("", a.serviceBelow("model")+a.serviceBelow("plain")+rules))
	proxy := d.newRun().proxy(a)
	for _, size := range []struct {
		what      string
		arguments []byte
		most      float64
	}{{"small", []byte(`{"query":"open issues"}`), 1e-4}, {"1 MB of", longPrompt(b.scaled(1e6)), 5e-3}, {"10 MB of", longPrompt(b.scaled(10e6)), 50e-3}} {
		call := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search","arguments":%s}}`, size.arguments)
		post := func(service string) side {
			return b.oneByOne(proxy, exchange{
				path: "/" + service + "/messages", header: http.Header{"Content-Type": {"application/json"}}, post: call, reply: int64(len(modelReply)),
			})
		}
		sides := b.alternate(post("model"), post("plain"))
		b.report(line{what: "delay added to a call with " + size.what + " arguments", unit: microseconds, gw: addedDelay(sides[0], sides[1]), target: atMost(size.most)})
	}
}
