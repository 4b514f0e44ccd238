package httpchannel

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http/httptrace"
	"sync"
	"time"

	"gw/channels"
)

// writeGrace is how long a stopped attempt may take to finish a frame on a shared HTTP/2
// connection. After that the connection counts as stalled, and is closed.
const writeGrace = 50 * time.Millisecond

var errDropped = errors.New("the upstream dropped the request without a reply")

// attempt watches one RoundTrip. The transport writes from goroutines that outlive a cancelled
// call, and repeats requests by itself; an attempt lets it write once, and not at all after stop.
type attempt struct {
	control channels.Control
	done    <-chan struct{}
	cancel  context.CancelCauseFunc
	trace   httptrace.ClientTrace
	// upload is the body, if it is streamed.
	upload *upload
	// alone is set when no other action uses the connection.
	alone bool
	// cleartext is set when a connection without TLS speaks HTTP/2.
	cleartext bool
	// mayGather is set when an upload over HTTP/1 may join its writes.
	mayGather bool
	stopping  sync.Once

	mu      sync.Mutex
	wire    *wire
	http2   bool
	began   bool // the transport has begun to write the request
	wrote   bool // and has finished
	stopped bool
	idle    chan struct{} // closed when wrote is set, if stop waits for that
	unwatch func() bool
	// abortDial ends the dial that the attempt began, and its handshake unless keepDialled was called.
	abortDial   context.CancelFunc
	keepDialled func() bool
}

type attemptKey struct{}

func newAttempt(ctx context.Context, alone bool, control channels.Control) (context.Context, *attempt) {
	a := &attempt{alone: alone, control: control}
	writesHeader := a.writesHeader // Bound once, as it is called for every field.
	a.trace = httptrace.ClientTrace{
		GotConn:          func(info httptrace.GotConnInfo) { control.Contain(func() { a.gotConn(info) }) },
		TLSHandshakeDone: func(tls.ConnectionState, error) { control.Contain(a.endHandshake) },
		WroteHeaderField: func(string, []string) { control.Contain(writesHeader) },
		WroteRequest:     func(httptrace.WroteRequestInfo) { control.Contain(a.wroteRequest) },
	}
	ctx, a.cancel = context.WithCancelCause(context.WithValue(ctx, attemptKey{}, a))
	a.done = ctx.Done()
	return httptrace.WithClientTrace(ctx, &a.trace), a
}

// dialContext returns a context that ends if the attempt is stopped before it has a connection.
func (a *attempt) dialContext(ctx context.Context) context.Context {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx, a.abortDial = context.WithCancel(ctx)
	if a.stopped && a.wire == nil {
		a.abortDial()
	}
	return ctx
}

func (a *attempt) beginHandshake(keep func() bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.keepDialled = keep
}

// endHandshake runs before the transport offers the connection to other actions.
func (a *attempt) endHandshake() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.keepDialled != nil {
		a.keepDialled()
	}
}

func (a *attempt) gotConn(info httptrace.GotConnInfo) {
	conn, http2 := info.Conn, a.cleartext
	if secure, ok := conn.(*tls.Conn); ok {
		conn, http2 = secure.NetConn(), secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	w := conn.(*wire)

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.began {
		a.stopped = true
		a.cancel(errDropped)
	}
	if !http2 {
		w.claim(a.done)
	}
	if a.began {
		return
	}
	a.wire, a.http2 = w, http2
	if a.upload != nil && !http2 {
		if a.mayGather {
			a.upload.gathered = &w.gathered
		}
		// The transport reports a lost connection only after its read of the body has returned.
		a.unwatch = context.AfterFunc(w.ctx, func() { a.control.Contain(func() { a.upload.CloseWithError(errDropped) }) })
	}
}

// writesHeader runs after HTTP/2's last look at the context, and before the first byte leaves.
func (a *attempt) writesHeader() {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case !a.stopped:
		a.began = true
	case a.http2 && !a.began:
		a.wire.Close()
	}
}

func (a *attempt) wroteRequest() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.wrote && a.idle != nil {
		close(a.idle)
	}
	a.wrote = true
}

// sent tells whether a byte may have left.
func (a *attempt) sent() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.began
}

// stop returns once nothing more of the request can be written.
func (a *attempt) stop() { a.stopping.Do(a.stopWriting) }

func (a *attempt) stopWriting() {
	a.cancel(nil)
	a.mu.Lock()
	a.stopped = true
	if a.wire == nil && a.abortDial != nil {
		a.abortDial()
	}
	w, http2, unwatch := a.wire, a.http2, a.unwatch
	if http2 && a.began && !a.wrote {
		a.idle = make(chan struct{})
	}
	idle := a.idle
	a.mu.Unlock()

	if unwatch != nil {
		unwatch()
	}
	if a.upload != nil {
		defer a.upload.Close()
	}
	switch {
	case w != nil && !http2:
		w.interrupt(a.done)
	case idle != nil && a.alone:
		w.Close()
	case idle != nil:
		select {
		case <-idle:
		case <-time.After(writeGrace):
			w.Close()
		}
	}
}
