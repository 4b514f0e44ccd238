package proxy

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"gw/channels"
	"gw/gateway/internal/action"
	gwv1 "gw/proto/gw/v1"
)

// A reply that is over within these bounds leaves in one piece. Events never wait.
const (
	holdBytes = 64 << 10
	holdTime  = 25 * time.Millisecond
)

const (
	// stalledAfter is how long a cut waits for a client before it takes the whole connection.
	stalledAfter = 60 * time.Millisecond
	// drainTime lets a client finish sending a refused body, or it would meet a reset before the refusal.
	drainTime = 5 * time.Second
)

// proxyReply writes an action's result to an HTTP client. The client sees it complete only once finish
// has been called: until then it is held back, or streamed without its last chunk or its last byte.
type proxyReply struct {
	w   http.ResponseWriter
	r   *http.Request
	ctx context.Context
	mcp mcpExchange
	// streaming is set before the first byte is written, and reading while the request's body is unfinished.
	streaming, reading atomic.Bool
	// endsWithStatus is set for a gRPC reply, which its client takes as complete only with a status of OK.
	endsWithStatus atomic.Bool

	mu   sync.Mutex
	head *gwv1.HttpResponse
	held []byte
	// left is how much of a body with a length has not been streamed. It is negative for any other.
	left     int64
	timer    *time.Timer
	finished bool
}

func (p *proxyReply) open(ctx context.Context) channels.Streams {
	p.ctx = ctx
	streams := channels.Streams{Head: p.setHead, Output: p, Verbatim: true}
	if p.r.ContentLength != 0 {
		_ = http.NewResponseController(p.w).EnableFullDuplex() // Both protocols support it.
		p.reading.Store(true)
		streams.Input, streams.InputSize = p, p.r.ContentLength
	}
	return streams
}

func (p *proxyReply) Read(b []byte) (int, error) {
	n, err := p.r.Body.Read(b)
	if err == io.EOF {
		p.reading.Store(false)
	}
	return n, err
}

func (p *proxyReply) interrupt() {
	control := http.NewResponseController(p.w)
	if p.reading.Load() {
		_ = control.SetReadDeadline(time.Now())
	}
	if !p.streaming.Load() {
		return
	}
	deadline := time.Now()
	// The status can follow only if the stream is not reset, so that is kept for a write that stalls.
	if p.endsWithStatus.Load() {
		if p.mu.TryLock() {
			p.mu.Unlock()
			return
		}
		deadline = deadline.Add(stalledAfter / 2)
		defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // HTTP/2 supports it.
	}
	_ = control.SetWriteDeadline(deadline)
	// A client that does not read can still block the write: over HTTP/2 the deadline only queues a frame,
	// and over HTTP/1 the failure closes TLS, which tries for five seconds to say so.
	wait := stalledAfter
	if gwv1.ReasonOf(context.Cause(p.ctx)) == 0 {
		// The client cancelled one request, so it is there, and its others deserve time.
		wait = time.Second
	}
	stalled := time.AfterFunc(wait, p.r.Context().Value(proxyConnKey{}).(*proxyConn).reset)
	p.mu.Lock() // A blocked write holds it.
	defer p.mu.Unlock()
	stalled.Stop()
}

// bodyless replies have no length of their own to state.
func (p *proxyReply) bodyless() bool {
	return p.r.Method == http.MethodHead || p.head.GetStatus() == http.StatusNoContent || p.head.GetStatus() == http.StatusNotModified
}

// field is the value of one of the reply's headers.
func (p *proxyReply) field(name string) string {
	for _, header := range p.head.GetHeaders() {
		if header.GetName() == name {
			return header.GetValue()
		}
	}
	return ""
}

func (p *proxyReply) setHead(head *gwv1.HttpResponse) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.head, p.left = head, -1
	if length := p.field("Content-Length"); length != "" && (p.r.ProtoMajor > 1 || p.field("Trailer") == "") {
		p.left, _ = strconv.ParseInt(length, 10, 64) // The channel wrote it.
	}
	switch kind := p.field("Content-Type"); {
	case p.bodyless(), p.left == 0, p.field("Grpc-Status") != "":
		return nil // Such a reply is complete with its head, which must therefore wait for the end.
	case channels.IsEvents(kind), isGRPC(kind):
		p.endsWithStatus.Store(isGRPC(kind) && isGRPCCall(p.r) && p.left < 0)
		return p.stream(nil)
	}
	p.timer = time.AfterFunc(holdTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.finished {
			_ = p.stream(nil) // A client that is gone ends the request's context.
		}
	})
	return nil
}

func (p *proxyReply) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.streaming.Load() && len(p.held)+len(b) <= holdBytes {
		p.held = append(p.held, b...)
		return len(b), nil
	}
	switch err := p.stream(b); {
	case err == nil:
		return len(b), nil
	case p.streaming.Load():
		// Part of b may have left, so the record must cover it.
		return len(b), action.ErrCancelled
	default:
		return 0, action.ErrCancelled
	}
}

// stream sends what was held, and more.
func (p *proxyReply) stream(more []byte) error {
	first := !p.streaming.Swap(true)
	// After the swap: either interrupt sees that a write may block, or this sees the cut.
	if err := context.Cause(p.ctx); err != nil {
		p.streaming.Store(!first)
		return err
	}
	if first {
		p.writeHead()
		held := p.held
		p.held = nil
		p.pass(held)
	}
	send := func() error {
		p.pass(more)
		return http.NewResponseController(p.w).Flush()
	}
	if len(more) <= holdBytes || p.r.ProtoMajor != 1 || p.r.TLS == nil {
		return send()
	}
	gathered := &p.r.Context().Value(proxyConnKey{}).(*proxyConn).gathered
	gathered.Hold()
	return cmp.Or(send(), gathered.Release())
}

// pass writes b, but holds the byte that would complete a body with a length.
func (p *proxyReply) pass(b []byte) {
	p.left -= int64(len(b))
	if p.left == 0 && len(b) > 0 {
		b, p.held = b[:len(b)-1], []byte{b[len(b)-1]}
	}
	_, _ = p.w.Write(b) // A failure shows in the flush.
}

func (p *proxyReply) writeHead() {
	header := p.w.Header()
	header["Content-Type"], header["Content-Length"], header["Date"] = nil, nil, nil // Or net/http would make them up.
	for _, field := range p.head.GetHeaders() {
		if !passesForGateway(field) && field.GetName() != "Content-Length" {
			header[field.GetName()] = append(header[field.GetName()], field.GetValue())
		}
	}
	if p.left >= 0 {
		header["Content-Length"] = []string{strconv.FormatInt(p.left, 10)}
	}
	p.closeIfReading()
	p.w.WriteHeader(int(p.head.GetStatus()))
}

func passesForGateway(field *gwv1.Header) bool {
	return strings.HasPrefix(field.GetName(), "Gw-") || field.GetName() == "Trailer" && strings.HasPrefix(field.GetValue(), "Gw-")
}

// closeIfReading gives up an HTTP/1 connection on which the rest of a body may still come.
func (p *proxyReply) closeIfReading() {
	if p.reading.Load() && p.r.ProtoMajor == 1 {
		p.w.Header().Set("Connection", "close")
	}
}

// finish completes the reply, now that the action's end is on disk.
func (p *proxyReply) finish(outcome *action.Outcome, failure *gwv1.Error) {
	if p.reading.Load() {
		// Releases a Read that the channel left behind.
		until := time.Now()
		if failure != nil && !failure.Sent && p.r.ProtoMajor == 1 {
			until = until.Add(drainTime)
		}
		defer http.NewResponseController(p.w).SetReadDeadline(until) //nolint:errcheck // Both protocols support it.
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.finished = true
	if p.timer != nil {
		p.timer.Stop()
	}
	var trailers []*gwv1.Header
	if outcome != nil {
		trailers = slices.DeleteFunc(outcome.Trailers, passesForGateway)
	}
	switch {
	case failure != nil && p.streaming.Load() && p.endsWithStatus.Load():
		setCallStatus(p.w.Header(), http.TrailerPrefix, failure)
	case failure != nil && p.streaming.Load():
		panic(http.ErrAbortHandler)
	case failure != nil && failure.Code() == codes.PermissionDenied && !failure.Sent && isGitPush(p.r):
		p.closeIfReading()
		refusePush(p.w, p.r, failure)
	case failure != nil:
		p.closeIfReading()
		if !refuseMCP(p.w, p.mcp.requests, failure) {
			refuse(p.w, p.r, failure)
		}
	case p.streaming.Load():
		_, _ = p.w.Write(p.held)
	default:
		if !p.r.ProtoAtLeast(1, 1) && !p.bodyless() { // It has no chunks.
			p.left = int64(len(p.held))
		} else if len(trailers) > 0 && p.r.ProtoMajor == 1 {
			p.left = -1
		}
		p.writeHead()
		_, _ = p.w.Write(p.held)
		if len(trailers) > 0 {
			_ = http.NewResponseController(p.w).Flush() // Trailers need chunks.
		}
	}
	for _, trailer := range trailers {
		p.w.Header().Add(http.TrailerPrefix+trailer.GetName(), trailer.GetValue())
	}
}
