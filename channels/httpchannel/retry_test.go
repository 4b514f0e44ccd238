package httpchannel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"gw/channels"
)

func TestARequestIsRepeatedOnlyIfTheRulesAndTheServerAllowIt(t *testing.T) {
	for _, test := range []struct {
		call   call
		status int
		fields string
		want   uint32
	}{
		{call{}, 503, "", 4},
		{call{method: "OPTIONS", text: "body"}, 429, "Retry-After: 0", 4},
		{call{}, 502, "X-RateLimit-Remaining: 4999|X-RateLimit-Reset: 1900000000|X-Should-Retry: true", 4},
		{call{}, 500, "", 1},
		{call{}, 401, "", 1},
		{call{once: true}, 504, "", 1},
		{call{once: true}, 429, "Retry-After: 0", 1},
		{call{}, 429, "", 1},
		{call{}, 429, "X-RateLimit-Reset: 1", 1},
		{call{}, 429, "Retry-After: 3600", 1},
		{call{}, 429, "Retry-After: 99999999999999999999999", 1},
		{call{}, 429, "Retry-After: 0|X-Should-Retry: false", 1},
		{call{}, 503, "Retry-After: 30s", 1},
		{call{}, 503, "Retry-After: " + time.Now().Add(time.Hour).UTC().Format(http.TimeFormat), 1},
		{call{}, 503, "Date: Mon, 01 Jan 2001 00:00:00 GMT|Retry-After: Mon, 01 Jan 2001 00:01:00 GMT", 1},
		{call{}, 503, "Stripe-Should-Retry: false", 1},
		{call{}, 503, "Retry-After-Ms: 800", 1},
		{call{}, 503, "X-Rate-Limit-Reset: 60", 1},
		{call{}, 503, "X-RateLimit-Remaining-Tokens: 0|X-RateLimit-Remaining-Requests: 9", 1},
		{call{}, 503, `RateLimit: "default";r=0;t=30`, 1},
		{call{input: strings.NewReader("stream")}, 503, "", 1},
		{call{method: "POST"}, 503, "Retry-After: 0", 1},
		{call{method: "PUT", text: "body"}, 502, "", 1},
		{call{method: "DELETE"}, 429, "", 1},
	} {
		t.Run(fmt.Sprint(test.call.method, test.status, test.fields), func(t *testing.T) {
			t.Parallel()
			var seen atomic.Uint32
			r := test.call.on(open(t, upstream(t, false, func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); test.call.input == nil && string(body) != test.call.text {
					t.Errorf("an attempt's body is %q", body)
				}
				for _, field := range fields(strings.Split(test.fields, "|")...) {
					w.Header().Set(field.GetName(), field.GetValue())
				}
				w.WriteHeader(test.status)
				fmt.Fprint(w, seen.Add(1))
			}))).want(t, test.status, fmt.Sprint(test.want))
			if r.Attempts != test.want || !r.Sent {
				t.Errorf("got %+v", r.Result)
			}
		})
	}
}

func TestBackoffFollowsRetryAfter(t *testing.T) {
	if got := newRetryClient().Backoff(0, 0, 0, &http.Response{Header: http.Header{"Retry-After": {"7"}}}); got != 7*time.Second {
		t.Errorf("waits %v", got)
	}
}

func TestEveryAttemptChecksTheRun(t *testing.T) {
	var seen atomic.Int32
	service := open(t, upstream(t, false, func(w http.ResponseWriter, _ *http.Request) {
		seen.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	ended := errors.New("ended")
	for _, wantSent := range []bool{true, false} {
		r := call{check: func() error {
			if seen.Load() > 0 {
				return ended
			}
			return nil
		}}.on(service)
		if !errors.Is(r.err, ended) || r.Sent != wantSent || seen.Load() != 1 {
			t.Errorf("got %+v after %d requests", r, seen.Load())
		}
	}
}

func TestHTTP1DoesNotReplayOnAReusedConnection(t *testing.T) {
	var seen atomic.Int32
	service := open(t, upstream(t, false, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/drop" && seen.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
	}))
	for _, c := range []call{{method: "POST"}, {method: "DELETE"}, {method: "GET", once: true}, {method: "GET"}} {
		seen.Store(0)
		call{}.on(service).want(t, 200, "")
		// This header makes net/http take any request for safe.
		c.target, c.headers = "/drop", []string{"Idempotency-Key: 1"}
		r := c.on(service)
		if c.method == "GET" && !c.once {
			if r.want(t, 200, ""); r.Attempts != 2 {
				t.Errorf("GET: %d attempts are counted, want 2", r.Attempts)
			}
		} else if r.err == nil || !r.Sent || seen.Load() != 1 {
			t.Errorf("%s: got %+v after %d deliveries", c.method, r, seen.Load())
		}
	}
}

// frameUpstream is an HTTP/2 server that hands each frame to the test.
func frameUpstream(t *testing.T, onFrame func(*http2.Framer, http2.Frame)) Config {
	server := unstarted(t, true, nil)
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		defer context.AfterFunc(t.Context(), func() { conn.NetConn().Close() })()
		_, _ = io.ReadFull(conn, make([]byte, len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		_ = framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
		_ = framer.WriteWindowUpdate(0, 1<<30)
		for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
			onFrame(framer, frame)
		}
	}}
	return start(t, server)
}

func TestHTTP2DoesNotReplayAResetStream(t *testing.T) {
	for _, code := range []http2.ErrCode{http2.ErrCodeProtocol, http2.ErrCodeRefusedStream, http2.ErrCodeInternal, http2.ErrCodeEnhanceYourCalm} {
		for _, c := range []call{{method: "POST"}, {method: "POST", text: "body"}, {once: code != http2.ErrCodeEnhanceYourCalm}} {
			var seen atomic.Int32
			service := open(t, frameUpstream(t, func(framer *http2.Framer, frame http2.Frame) {
				if frame.Header().Type == http2.FrameHeaders {
					seen.Add(1)
					_ = framer.WriteRSTStream(frame.Header().StreamID, code)
				}
			}))
			if r := c.on(service); r.err == nil || !r.Sent || seen.Load() != 1 {
				t.Errorf("%v: got %+v after %d deliveries", code, r, seen.Load())
			}
		}
	}
}

func TestUnreachableUpstreamHasNoEffect(t *testing.T) {
	t.Parallel()
	// The near end of a connection holds its port, and nothing listens there.
	held, err := net.Dial("tcp", listen(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }))
	must(t, err)
	defer held.Close()
	r := call{method: "POST", text: "body"}.on(open(t, Config{URL: "http://" + held.LocalAddr().String(), Secret: "token", Auth: Query, Param: "key"}))
	if wantError(t, r.err, "cannot connect"); r.Sent || r.Attempts != 4 || strings.Contains(r.err.Error(), "key=") {
		t.Errorf("got %+v", r)
	}

	untrusted := upstream(t, false, nil)
	untrusted.CAFile = ""
	r = call{}.on(open(t, untrusted))
	if wantError(t, r.err, "ca_file"); r.Sent || r.Attempts != 1 {
		t.Errorf("got %+v", r)
	}
}

func TestLostConnectionEndsAStalledUpload(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		service := open(t, upstream(t, http2, func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				conn.Close()
			}
			panic(http.ErrAbortHandler)
		}))
		if r := (call{method: "POST", input: stalled(t, 10)}).on(service); r.err == nil || !r.Sent || r.Attempts != 1 {
			t.Errorf("got %+v", r)
		}
	})
}

func TestConnectionsAreKept(t *testing.T) {
	t.Parallel()
	const callers = 16
	var opened atomic.Int32
	var together sync.WaitGroup
	server := unstarted(t, false, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/busy" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		together.Done()
		together.Wait()
		w.Header().Set("Content-Encoding", "deflate")
		_, _ = w.Write(compress("deflate", []byte("ok")))
	})
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			opened.Add(1)
		}
	}
	service := open(t, start(t, server))
	for range 3 {
		together.Add(callers)
		var done sync.WaitGroup
		for range callers {
			done.Go(func() { call{}.on(service) })
		}
		done.Wait()
		call{target: "/busy"}.on(service).want(t, 503, "") // giving up must not close the others
	}
	// net/http drops a connection whose writer is slow to report, so a few more are in order.
	if got := opened.Load(); got >= 2*callers {
		t.Errorf("%d callers opened %d connections in three rounds", callers, got)
	}
}

func TestAClosedServiceMakesNoFurtherAttempt(t *testing.T) {
	var seen atomic.Int32
	var service atomic.Pointer[Service]
	service.Store(open(t, upstream(t, false, func(w http.ResponseWriter, _ *http.Request) {
		seen.Add(1)
		service.Load().Close()
		w.WriteHeader(http.StatusBadGateway)
	})))
	if r := (call{}).on(service.Load()); !errors.Is(r.err, channels.ErrReplaced) || !r.Sent || seen.Load() != 1 {
		t.Errorf("got %+v after %d requests", r, seen.Load())
	}
}

// oauthUpstream is a service whose token endpoint is /token on the same server.
func oauthUpstream(t *testing.T, handler http.HandlerFunc) *Service {
	config := upstream(t, false, handler)
	config.Auth, config.ClientID, config.TokenURL = OAuth2, "app", config.URL+"/token"
	return open(t, config)
}

func TestANewTokenDoesNotRepeatAnApprovedRequest(t *testing.T) {
	var tokens, requests atomic.Int32
	service := oauthUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/token" {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token": "access-token-%d"}`, tokens.Add(1))
		} else if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	call{once: true}.on(service).want(t, 401, "")
	call{once: true}.on(service).want(t, 200, "")
	if tokens.Load() != 2 || requests.Load() != 2 {
		t.Errorf("%d tokens and %d requests", tokens.Load(), requests.Load())
	}
}

func TestATokenRequestIsRepeatedOnlyForAnotherWayToLogIn(t *testing.T) {
	for _, test := range []struct{ status, actions, want int32 }{{401, 1, 2}, {504, 1, 1}, {429, 5, 1}} {
		var seen atomic.Int32
		service := oauthUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
			seen.Add(1)
			w.WriteHeader(int(test.status))
		})
		for range test.actions {
			wantNoToken(t, call{}.on(service), fmt.Sprint(test.status))
		}
		if seen.Load() != test.want {
			t.Errorf("%+v: the provider got %d requests", test, seen.Load())
		}
	}
}
