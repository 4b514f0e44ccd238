package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"time"
)

const bulkSize = 256 << 20

// throughput shows the rate of calls that each move size bytes.
func throughput(size int64) unit { return unit{" MB/s", 1e6 / float64(size)} }

func transfers(size int64) (down, up exchange) {
	return exchange{path: fmt.Sprint("/down/", size), reply: size}, exchange{path: fmt.Sprint("/up/", size), upload: size}
}

// storeSecrets brings a gateway's secrets to 100, of many lengths from shortest up.
func (d *daemon) storeSecrets(shortest int) {
	for i := range 99 {
		d.setSecret(fmt.Sprint("other-", i), []byte((rand.Text() + rand.Text())[:shortest+i%26]))
	}
}

// binaryRow is hard on redaction: a short secret lets it skip less, and any byte may begin an escape.
func binaryRow(b *bench) {
	a, d := b.newGateway(false)
	d.storeSecrets(8)
	size := int64(b.scaled(bulkSize))
	program := exchange{path: fmt.Sprint("/program/", size), reply: size}
	sides := b.alternate(b.once(d.pid, d.newRun().stream().repeat(program)), b.once(a.plain.pid, a.plain.repeat(program)))
	b.report(compared("down, ExecuteStream", throughput(size), rate, sides[0], sides[1], target{}))
}

// craftedRow downloads what redaction is slowest at.
func craftedRow(b *bench) {
	_, d := b.newGateway(false)
	d.storeSecrets(26)
	through, size := d.newRun().stream(), int64(b.scaled(8<<20))
	for _, text := range [][2]string{{"/escaped/", "the secret less its last character, percent-encoded"}, {"/nested/", "escapes of escapes"}} {
		sides := b.alternate(b.once(d.pid, through.repeat(exchange{path: fmt.Sprint(text[0], size), reply: size})))
		b.report(line{what: text[1], unit: throughput(size), gw: sides[0].each(rate), target: atLeast(200e6 / float64(size))})
	}
}

// bulkRow moves JSON, with secrets of 26 bytes or more stored, which let redaction skip most of the text.
func bulkRow(b *bench) {
	a, d := b.newGateway(false)
	d.storeSecrets(26)
	r := d.newRun()
	stream, proxy, recording := r.stream(), r.proxy(a), a.newProxy(recordingProxy)
	size := int64(b.scaled(bulkSize))
	compare := func(direction string, e exchange) {
		sides := b.alternate(b.once(d.pid, stream.repeat(e)), b.once(d.pid, proxy.repeat(e)), b.once(a.plain.pid, a.plain.repeat(e)), b.once(recording.pid, recording.repeat(e)))
		b.report(compared(direction+", ExecuteStream", throughput(size), rate, sides[0], sides[2], atLeast(0.9)))
		b.report(compared(direction+", proxy door", throughput(size), rate, sides[1], sides[2], atLeast(0.9)))
		b.reportYardstick(direction+", the recording proxy", throughput(size), rate, sides[3], sides[2])
	}
	down, up := transfers(size)
	compare("down", down)
	compare("up", up)

	before := peakRSS(d.pid)
	down, up = transfers(4 * size)
	for _, through := range []door{stream, proxy} {
		check(through(down))
		check(through(up))
	}
	b.report(line{what: "peak RSS after 1 GiB each way, beside 256 MiB", unit: megabytes, gw: peakRSS(d.pid), baseline: before, target: flat})
}

// tunnelRow moves the same bytes to a host that is no service, so the caller's TLS goes through unread.
func tunnelRow(b *bench) {
	a := b.newAPI(false)
	d := b.newDaemon("", fmt.Sprintf("[profile.default]\ntunnel = [%q]\n", strings.TrimPrefix(a.url, "https://"))).start()
	transport := d.newRun().proxyTransport()
	transport.TLSClientConfig, transport.DisableKeepAlives = pooled(a.caFile).TLSClientConfig, true
	tunnel := d.counted(b.overHTTP(transport, a.url, http.Header{"Authorization": {"Bearer " + credential}}))
	size := int64(b.scaled(bulkSize))
	compare := func(direction string, e exchange) {
		sides := b.alternate(b.once(d.pid, tunnel.repeat(e)), b.once(a.plain.pid, a.plain.repeat(e)))
		b.report(compared(direction, throughput(size), rate, sides[0], sides[1], atLeast(0.9)))
	}
	down, up := transfers(size)
	compare("down", down)
	compare("up", up)
}

// flat is the ratio up to which memory has not grown.
var flat = atMost(1.25)

// eventClock notes how long each event took to arrive whole.
type eventClock struct {
	// format is that of an event, with the time as its one number.
	format  string
	pending []byte
	delays  series
}

func (c *eventClock) Write(p []byte) (int, error) {
	now := time.Now()
	c.pending = append(c.pending, p...)
	for {
		event, rest, whole := bytes.Cut(c.pending, []byte("\n\n"))
		if !whole {
			return len(p), nil
		}
		var sent int64
		if _, err := fmt.Sscanf(string(event), strings.TrimSpace(c.format), &sent); err != nil {
			return 0, err
		}
		c.pending, c.delays = rest, append(c.delays, now.Sub(time.Unix(0, sent)).Seconds())
	}
}

// eventsRow reports the median time until an event has arrived whole, less that of a direct connection.
func eventsRow(b *bench) {
	a, d := b.newGateway(false)
	r := d.newRun()
	for _, padding := range []int{0, smallReply} {
		listen := func(through door) side { return b.listen(through, exchange{path: "/events/%d"}, eventFormat, padding) }
		sides := b.alternate(listen(r.stream()), listen(r.proxy(a)), listen(a.direct()))
		for i, name := range []string{"ExecuteStream", "proxy door"} {
			b.report(line{what: fmt.Sprintf("delay added to %d bytes, %s", eventSize(eventFormat, padding), name), unit: microseconds, gw: addedDelay(sides[i], sides[2]), target: atMost(1e-3)})
		}
	}
}

func eventSize(format string, padding int) int { return len(fmt.Sprintf(format, 0)) + padding }

// listen takes events for half a round, and gives their median delay. The exchange's path is a format for their number.
func (b *bench) listen(through door, e exchange, format string, padding int) side {
	count := max(1, int(b.roundLength()/eventGap/2))
	e.path, e.reply = fmt.Sprintf(e.path+"?%d", count, padding), int64(count*eventSize(format, padding))
	return func() sample {
		clock := eventClock{format: padded(format, padding)}
		e.watch = &clock
		check(through(e))
		return sample{median: clock.delays.median()}
	}
}

func addedDelay(with, without samples) series {
	return with.each(latency).with(without.each(latency), func(with, without float64) float64 { return with - without })
}
