package gateway_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"gw/gateway/client"
	"gw/gateway/internal/quota"
	gwv1 "gw/proto/gw/v1"
)

// newSmallFixture starts a gateway that finds a limit of 1,024 descriptors and of so much memory. The
// limits are the process's for a moment, so the test must not be parallel.
func newSmallFixture(t *testing.T, memory int64, handler http.HandlerFunc) *fixture {
	var files syscall.Rlimit
	(&fixture{T: t}).must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	if files.Cur < 4096 {
		t.Skip("this test needs 4,096 descriptors")
	}
	(&fixture{T: t}).must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1024, Max: files.Max}))
	defer syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files) //nolint:errcheck // It held a moment ago.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(memory))
	return newFixture(t, handler)
}

func (f *fixture) used() quota.Cost { return f.gw.Core.Path().Ledger().Used() }

func (f *fixture) dial(network, address string) net.Conn {
	f.Helper()
	conn, err := net.Dial(network, address)
	f.must(err)
	f.Cleanup(func() { conn.Close() })
	return conn
}

// wantOthersServed has a new run use every door over new connections, and an admin ask for the status.
func (f *fixture) wantOthersServed() {
	f.Helper()
	admin, err := client.Dial(f.gw.Home.AdminSocket(), "")
	f.must(err)
	defer admin.Close()
	_, err = admin.Admin.GetStatus(f.Context(), &gwv1.GetStatusRequest{})
	f.must(err)
	other := &fixture{T: f.T, gw: f.gw, upstream: f.upstream, run: f.gw.NewRun(nil)}
	for name, through := range doors {
		if _, err := other.fetch(through, post("/other", strings.Repeat("a", 1<<20))); err != nil {
			f.Errorf("another run, through %s: %v", name, err)
		}
	}
}

// rawCalls is a gRPC connection that grants no window, so that it takes in no reply.
type rawCalls struct {
	*http2.Framer
	f     *fixture
	token string
	next  uint32
}

func (f *fixture) rawCalls(token string) *rawCalls {
	conn := f.dial("unix", f.run.Env["GW_SOCKET"])
	_, err := io.WriteString(conn, http2.ClientPreface)
	f.must(err)
	calls := &rawCalls{http2.NewFramer(conn, conn), f, token, 1}
	f.must(calls.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize}))
	go io.Copy(io.Discard, conn) //nolint:errcheck // It ends with the connection.
	return calls
}

// begin sends the start of a message that claims to have size bytes. The gateway may have closed the connection.
func (c *rawCalls) begin(method string, size int, start []byte) {
	var block bytes.Buffer
	fields := []string{":method", "POST", ":scheme", "http", ":authority", "gw", ":path", method, "content-type", "application/grpc", "authorization", "Bearer " + c.token}
	for i := 0; i < len(fields); i += 2 {
		c.f.must(hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1], Sensitive: true}))
	}
	_ = c.WriteHeaders(http2.HeadersFrameParam{StreamID: c.next, BlockFragment: block.Bytes(), EndHeaders: true})
	_ = c.WriteData(c.next, len(start) == size, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(size)), start...))
	c.next += 2
}

func TestARunsIdleConnectionsStopAtItsShareAndGoWithIt(t *testing.T) {
	f := newSmallFixture(t, 4<<30, nil)
	var held []net.Conn
	for reply := ""; !strings.Contains(reply, " 429 "); {
		conn := f.dial("tcp", f.status().GetProxy())
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: gw\r\nProxy-Authorization: Bearer %s\r\n\r\n", f.run.Token)
		var err error
		reply, err = bufio.NewReader(conn).ReadString('\n')
		f.must(err)
		if held = append(held, conn); len(held) > 512 {
			t.Fatal("one run has half of the descriptors")
		}
	}
	caller, err := client.Dial(f.run.Env["GW_SOCKET"], f.run.Token)
	f.must(err)
	defer caller.Close()
	_, err = caller.Execute(t.Context(), execute(get("/")))
	if refusal := f.wantReason(err, gwv1.Reason_REASON_OVERLOADED); refusal.Sent || !strings.Contains(refusal.Message, "ulimit -n") || f.last().GetOutcome() != "refused" {
		t.Errorf("%+v, logged %v", refusal, f.last())
	}
	f.wantOthersServed()

	f.gw.Expire(f.run.ID)
	f.eventually("most of its connections are closed", func() bool { return f.used().Descriptors < 100 })
	newest := held[len(held)-2]
	fmt.Fprintf(newest, "GET http://gw.test/ HTTP/1.1\r\nHost: gw.test\r\nProxy-Authorization: Bearer %s\r\n\r\n", f.run.Token)
	reply, err := http.ReadResponse(bufio.NewReader(newest), nil)
	f.must(err)
	defer reply.Body.Close()
	if reply.Header.Get("Gw-Reason") != "deadline_expired" {
		t.Errorf("on a connection that it had open, the ended run heard %v", reply)
	}
}

func TestARunsHangingActionsStopAtItsShare(t *testing.T) {
	f := newSmallFixture(t, 4<<30, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			hang(w, r)
		}
	})
	const calls = 600
	var refused atomic.Int32
	var callers sync.WaitGroup
	for range calls {
		callers.Go(func() {
			_, err := f.fetch(doors["unary"], get("/hang"))
			if reason := gwv1.ReasonOf(err); reason == gwv1.Reason_REASON_OVERLOADED {
				refused.Add(1)
			} else if reason != expired {
				t.Error(err)
			}
		})
	}
	f.eventually("each is sent or refused", func() bool { return f.arrivals.Load()+refused.Load() == calls })
	if sent := f.arrivals.Load(); sent < 300 || sent > 512 {
		t.Errorf("%d were sent", sent)
	}
	f.wantOthersServed()
	f.gw.Expire(f.run.ID)
	callers.Wait()
	f.eventually("all is given back", func() bool { return f.used().Descriptors < 20 && f.used().Memory < 6<<20 })
}

func TestSilentConnectionsOfTheSameUserLockNobodyOut(t *testing.T) {
	f := newSmallFixture(t, 4<<30, nil)
	_, err := f.fetch(doors["unary"], get("/"))
	f.must(err)
	for address, network := range map[string]string{f.status().GetProxy(): "tcp", f.run.Env["GW_SOCKET"]: "unix", f.gw.Home.AdminSocket(): "unix"} {
		var oldest net.Conn
		for i := range 300 {
			if conn := f.dial(network, address); i == 0 && address != f.gw.Home.AdminSocket() {
				oldest = conn
			}
		}
		if oldest != nil {
			_, _ = io.Copy(io.Discard, oldest) // Until the gateway closes it.
		}
		f.wantOthersServed()
		if used := f.used().Descriptors; used > 512 {
			t.Errorf("%d descriptors are in use", used)
		}
	}
}

func TestLargeCallsWaitTheirTurnAndLoseNoReply(t *testing.T) {
	const memory = 256 << 20
	var f *fixture
	var peak atomic.Int64
	f = newSmallFixture(t, memory, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		peak.Store(max(peak.Load(), f.used().Memory))
		_, _ = io.CopyN(w, endless{}, 2<<20)
	})
	large := post("/", strings.Repeat("a", 4<<20))
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			if body, err := f.fetch(doors["unary"], large); err != nil || len(body) != 2<<20 {
				t.Errorf("%d bytes: %v", len(body), err)
			}
		})
	}
	callers.Wait()
	if peak.Load() > memory/3 {
		t.Errorf("the run held %d MiB", peak.Load()>>20)
	}
	f.eventually("all is given back", func() bool { return f.used().Memory < 1<<20 })
}

func TestHalfSentMessagesAndUnreadRepliesAreBoundedAndFreed(t *testing.T) {
	whole, err := proto.Marshal(execute(get("/large")))
	(&fixture{T: t}).must(err)
	for name, call := range map[string]func(*rawCalls){
		"half sent": func(c *rawCalls) { c.begin(gwv1.GatewayService_Execute_FullMethodName, 15<<20, whole) },
		"unread":    func(c *rawCalls) { c.begin(gwv1.GatewayService_Execute_FullMethodName, len(whole), whole) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newSmallFixture(t, 512<<20, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/large" {
					_, _ = io.CopyN(w, endless{}, 3<<20)
				}
			})
			calls := f.rawCalls(f.run.Token)
			for range 60 {
				call(calls)
			}
			f.eventually("the run holds its share", func() bool { return f.used().Memory > 40<<20 })
			f.wantOthersServed()
			if used := f.used().Memory; used > 112<<20 {
				t.Errorf("%d MiB are in use", used>>20)
			}
			f.gw.Expire(f.run.ID)
			f.eventually("all is given back", func() bool { return f.used().Memory < 6<<20 })
		})
	}
}

func TestAStrangersOpenCallsAreBounded(t *testing.T) {
	f := newSmallFixture(t, 512<<20, nil)
	_, err := f.fetch(doors["unary"], get("/"))
	f.must(err)
	ended := f.gw.NewRun(nil)
	f.gw.Expire(ended.ID)
	for range 4 {
		calls := f.rawCalls("")
		for range 200 {
			calls.begin(gwv1.GatewayService_Execute_FullMethodName, 1<<20, []byte("half"))
			calls.begin(grpc_health_v1.Health_Watch_FullMethodName, 0, nil)
			calls.begin(grpc_health_v1.Health_Check_FullMethodName, 0, nil)
		}
	}
	f.eventually("strangers hold their share", func() bool { return f.used().Memory > 24<<20 })
	f.wantOthersServed()
	_, err = ended.Execute(t.Context(), execute(post("/", strings.Repeat("a", 15<<20))))
	f.wantReason(err, expired)
	if used := f.used().Memory; used > 40<<20 {
		t.Errorf("%d MiB are in use", used>>20)
	}
}

func TestCancelledCallsLeaveNothingCharged(t *testing.T) {
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, endless{}) })
	for name, through := range doors {
		for range 10 {
			ctx, cancel := context.WithCancel(t.Context())
			_, err := through(ctx, f, get("/"), writerFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe }))
			if cancel(); err == nil {
				t.Errorf("%s: an endless reply ended", name)
			}
		}
	}
	f.eventually("only connections are charged", func() bool { return f.used().Memory <= f.used().Descriptors*(48<<10) })
}
