package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/coder/websocket"
)

// echoSocket sends each message back.
func echoSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // The caller has left.
	for {
		kind, message, err := conn.Read(r.Context())
		if err != nil || conn.Write(r.Context(), kind, message) != nil {
			return
		}
	}
}

// socketRow reports half the median round trip of a message and its echo, less that of a direct connection.
func socketRow(b *bench) {
	a, d := b.newGateway(false)
	d.storeSecrets(26)
	talk := func(message []byte, transport *http.Transport, header http.Header, admits uint64) side {
		return func() sample {
			d.admitted.Add(admits)
			conn, _, err := websocket.Dial(b.ctx, a.url+"/socket", &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}, HTTPHeader: header}) //nolint:bodyclose // Dial closes it.
			check(err)
			var delays series
			for begun := time.Now(); len(delays) == 0 || time.Since(begun) < b.roundLength()/2; {
				sent := time.Now()
				check(conn.Write(b.ctx, websocket.MessageText, message))
				_, echo, err := conn.Read(b.ctx)
				check(err)
				delays = append(delays, time.Since(sent).Seconds()/2)
				check(expect("the echo's size", len(echo), len(message)))
			}
			check(conn.Close(websocket.StatusNormalClosure, ""))
			return sample{median: delays.median()}
		}
	}
	for _, message := range [][]byte{jsonText(smallReply), jsonText(10 * smallReply)} {
		sides := b.alternate(talk(message, d.newRun().proxyTransport(), nil, 1), talk(message, pooled(a.caFile), http.Header{"Authorization": {"Bearer " + credential}}, 0))
		b.report(line{what: fmt.Sprintf("delay added to %d KiB, each way", len(message)>>10), unit: microseconds, gw: addedDelay(sides[0], sides[1]), target: atMost(1e-3)})
	}
}
