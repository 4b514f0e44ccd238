package httpchannel

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
)

var errExpired = errors.New("expired")

func TestEndedContextEndsEveryWait(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		for _, stage := range []string{"reply", "backoff", "download", "upload", "stalled", "duplex"} {
			ctx, expire := context.WithCancelCause(t.Context())
			defer expire(nil)
			release := make(chan struct{})
			service := open(t, upstream(t, http2, func(w http.ResponseWriter, _ *http.Request) {
				control := http.NewResponseController(w)
				switch stage {
				case "backoff":
					w.Header().Set("Retry-After", "10")
					w.WriteHeader(http.StatusTooManyRequests)
					time.AfterFunc(20*time.Millisecond, func() { expire(errExpired) })
					return
				case "download", "duplex":
					_ = control.EnableFullDuplex()
					_, _ = io.WriteString(w, "part.")
					control.Flush()
				default:
					expire(errExpired)
				}
				<-release
			}))
			c := call{ctx: ctx, output: writerFunc(func(p []byte) (int, error) { expire(errExpired); return len(p), nil })}
			switch stage {
			case "upload", "duplex":
				c.method, c.input = "PUT", endless
			case "stalled":
				c.method, c.input = "PUT", stalled(t, 10)
			}
			if r := c.on(service); !errors.Is(r.err, errExpired) || !r.Sent || r.Attempts != 1 {
				t.Errorf("%s: got %+v", stage, r)
			}
			close(release)
		}
	})
}

func TestEndedContextEndsTheHandshake(t *testing.T) {
	ctx, expire := context.WithCancelCause(t.Context())
	address := listen(t, func(conn net.Conn) {
		expire(errExpired)
		_, _ = io.Copy(io.Discard, conn)
	})
	if r := (call{ctx: ctx}).on(open(t, Config{URL: "https://" + address, Secret: "token"})); !errors.Is(r.err, errExpired) || r.Sent {
		t.Errorf("got %+v", r)
	}
}

// tap sits between a wire and its socket.
type tap struct {
	net.Conn
	onWrite func(conn *tap, p []byte)
	closed  chan struct{}
}

func (c *tap) Write(p []byte) (int, error) {
	c.onWrite(c, p)
	return c.Conn.Write(p)
}

func (c *tap) Close() error {
	close(c.closed)
	return c.Conn.Close()
}

func tapWrites(service *Service, onWrite func(*tap, []byte)) {
	dial := service.pool.shared.DialContext
	service.pool.shared.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if w, ok := conn.(*wire); ok {
			w.Conn = &tap{w.Conn, onWrite, make(chan struct{})}
		}
		return conn, err
	}
}

// The run ends while a write of its request is held up, as on a full socket. That write must have
// been made impossible by the time Do returns.
func TestNoWriteOutlivesDo(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		filler := strings.Repeat("~", 3000)
		for name, c := range map[string]call{
			"headers": {headers: []string{"X-Filler: " + filler}},
			"small":   {method: "POST", text: filler},
			"large":   {method: "POST", text: strings.Repeat(filler, 100)},
			"stream":  {method: "POST", input: endless},
		} {
			ctx, expire := context.WithCancelCause(t.Context())
			defer expire(nil)
			service := open(t, upstream(t, http2, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
			held := make(chan *tap, 1)
			tapWrites(service, func(conn *tap, p []byte) {
				if len(p) > 2500 && ctx.Err() == nil { // larger than any message of the handshake
					held <- conn
					expire(errExpired)
					select {
					case <-conn.closed:
					case <-t.Context().Done():
					}
				}
			})
			service.pool.shared.TLSClientConfig.DynamicRecordSizingDisabled = true
			c.ctx = ctx
			if r := c.on(service); !errors.Is(r.err, errExpired) || !r.Sent {
				t.Errorf("%s: got %+v", name, r)
			}
			select {
			case <-(<-held).closed:
			default:
				t.Errorf("%s: Do returned while a write could still go out", name)
			}
		}
	})
}

func TestSentIsTrueForAllThatArrive(t *testing.T) {
	var arrived, sent atomic.Int32
	service := open(t, frameUpstream(t, func(_ *http2.Framer, frame http2.Frame) {
		if frame.Header().Type == http2.FrameHeaders {
			arrived.Add(1)
		}
	}))
	var callers sync.WaitGroup
	for i := range 300 {
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*100*time.Microsecond)
			defer cancel()
			if (call{ctx: ctx, method: "POST"}).on(service).Sent {
				sent.Add(1)
			}
		})
		time.Sleep(20 * time.Microsecond)
	}
	if callers.Wait(); arrived.Load() > sent.Load() {
		t.Errorf("%d requests arrived, and only %d say that they were sent", arrived.Load(), sent.Load())
	}
}

func TestCuttingAnUploadSparesOtherActions(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		ctx, expire := context.WithCancelCause(t.Context())
		waiting, cut := make(chan struct{}), make(chan struct{})
		service := open(t, upstream(t, http2, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut {
				expire(errExpired)
			} else {
				close(waiting)
			}
			<-cut
			_, _ = io.WriteString(w, "spared")
		}))
		go func() {
			<-waiting
			call{ctx: ctx, method: "PUT", input: endless}.on(service)
			close(cut)
		}()
		call{method: "POST"}.on(service).want(t, 200, "spared")
	})
}

func TestCloseLetsActionsFinish(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		var service atomic.Pointer[Service]
		closed := make(chan struct{})
		server := unstarted(t, http2, func(w http.ResponseWriter, _ *http.Request) {
			service.Load().Close()
			_, _ = io.WriteString(w, "done")
		})
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(closed)
			}
		}
		service.Store(open(t, start(t, server)))
		call{}.on(service.Load()).want(t, 200, "done")
		select {
		case <-closed:
		case <-time.After(30 * time.Second):
			t.Error("the connection stays open")
		}
	})
}

func TestManyCallersAtOnce(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		service := open(t, upstream(t, http2, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		}))
		var callers sync.WaitGroup
		for i := range 32 {
			callers.Go(func() {
				text := strings.Repeat(string(rune('A'+i)), 1+i*i*80)
				for range 6 {
					if r := (call{method: "POST", text: text}).on(service); r.err != nil || r.body != text {
						t.Errorf("caller %d: got %d bytes, error %v", i, len(r.body), r.err)
					}
				}
			})
		}
		callers.Wait()
	})
}

// The transport can pass its last look at the context just before an attempt is stopped.
func TestStoppedAttemptCannotBeginToWrite(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		conn, err := net.Dial("tcp", listen(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }))
		must(t, err)
		w := newWire(conn)
		_, a := newAttempt(t.Context(), false, active)
		if !http2 {
			w.claim(a.done)
		}
		a.wire, a.http2 = w, http2
		a.stop()
		a.writesHeader()
		if _, err := w.Write([]byte("POST")); err == nil || a.sent() {
			t.Errorf("HTTP/2 %v: the write gives %v, and sent is %v", http2, err, a.sent())
		}
		w.Close()
	}
}

func TestStopBarsHTTP1UntilTheNextAttemptHasTheConnection(t *testing.T) {
	conn, err := net.Dial("tcp", listen(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }))
	must(t, err)
	w := newWire(conn)
	defer w.Close()
	var attempts [3]*attempt
	for i := range attempts {
		_, attempts[i] = newAttempt(t.Context(), false, active)
	}
	attempts[0].gotConn(httptrace.GotConnInfo{Conn: w})
	attempts[0].stop()
	if _, err := w.Write([]byte("late")); err == nil {
		t.Error("a stopped attempt can write")
	}
	attempts[1].gotConn(httptrace.GotConnInfo{Conn: w})
	attempts[2].gotConn(httptrace.GotConnInfo{Conn: w})
	attempts[1].stop()
	_, err = w.Write([]byte("the next request"))
	must(t, err)
}

// The transport may not have noticed the cut yet, and neither may the attempt.
func TestHTTP1WritesNothingOnceTheActionIsCut(t *testing.T) {
	conn, err := net.Dial("tcp", listen(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }))
	must(t, err)
	w := newWire(conn)
	defer w.Close()
	action, cut := context.WithCancel(t.Context())
	_, a := newAttempt(action, false, active)
	a.gotConn(httptrace.GotConnInfo{Conn: w})
	_, err = w.Write([]byte("in time"))
	must(t, err)
	cut()
	if _, err := w.Write([]byte("late")); err == nil {
		t.Error("an action that is cut off can write")
	}
}
