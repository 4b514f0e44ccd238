// Package proxy is the door for unmodified HTTP clients.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"gw/channels/gather"
	"gw/gateway/internal/action"
	"gw/gateway/internal/door/handoff"
	"gw/gateway/internal/door/peer"
	"gw/gateway/internal/protocol/httpadapter"
	"gw/gateway/internal/quota"
	"gw/gateway/localca"
	gwv1 "gw/proto/gw/v1"
)

const (
	headTimeout = 30 * time.Second
	idleTimeout = 5 * time.Minute
	maxHead     = 256 << 10
	// uploadWindow is how much of a body an HTTP/2 client may send ahead of its upstream.
	uploadWindow = 256 << 10
)

// Options are what the door works with.
type Options struct {
	Path action.Front
	// Routes returns those of the configuration in force.
	Routes func() httpadapter.Routes
	// OtherDoor returns the door for a sealed run's connection to origin and the services there, or nil.
	OtherDoor func(who action.Identity, origin string) (handoff.Door, []handoff.Service)
	CA        *localca.CA
	// Stopping ends when the daemon begins to stop.
	Stopping context.Context
}

// Door is the proxy.
type Door struct {
	Options
	// server reads the requests that come to the proxy itself, and inner those inside the CONNECTs that it has accepted.
	server, inner *http.Server

	tls    *tls.Config
	opened *handover
	// hijacked counts the goroutines that the server does not track.
	hijacked sync.WaitGroup
	// searches bounds how often /proc is searched for a caller.
	searches       *rate.Limiter
	refusedSockets refusedSockets
	// closed ends the connections that other doors serve.
	closed   context.Context
	close    context.CancelFunc
	mcpCalls mcpCalls
}

// New makes a door that has no listener yet. The caller must Close it.
func New(options Options) *Door {
	d := &Door{Options: options, opened: newHandover(), searches: rate.NewLimiter(2, 20)}
	d.closed, d.close = context.WithCancel(context.Background())
	d.tls = &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: d.certificate}
	d.server, d.inner = d.newServer(), d.newServer()
	d.inner.Protocols = new(http.Protocols)
	d.inner.Protocols.SetHTTP1(true)
	d.inner.Protocols.SetHTTP2(true)
	d.inner.Protocols.SetUnencryptedHTTP2(true) // for plaintext gRPC

	d.hijacked.Go(func() { _ = d.inner.Serve(d.opened) }) // It fails only when the door is closed.
	return d
}

func (d *Door) newServer() *http.Server {
	return &http.Server{
		Handler: http.HandlerFunc(d.handle), ErrorLog: log.New(io.Discard, "", 0), DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: headTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHead,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: action.MaxInFlightPerRun, MaxReadFrameSize: 64 << 10, MaxReceiveBufferPerStream: uploadWindow,
			// Room for every stream, so that uploads which wait hold up no other. net/http takes any size below 2 GiB.
			MaxReceiveBufferPerConnection: action.MaxInFlightPerRun * uploadWindow,
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secured, ok := conn.(*tls.Conn); ok {
				conn = secured.NetConn()
			}
			return context.WithValue(ctx, proxyConnKey{}, conn)
		},
	}
}

// Serve serves callers who give a run's token, until the listener or the door is closed.
func (d *Door) Serve(listener net.Listener) error {
	return d.server.Serve(accepting{listener, d.admitStranger})
}

// Close gives callers until ctx ends to take their last bytes, and returns once no handler runs.
func (d *Door) Close(ctx context.Context) {
	defer d.close()
	context.AfterFunc(ctx, d.close)
	for _, server := range [...]*http.Server{d.server, d.inner} {
		d.hijacked.Go(func() { _, _ = server.Shutdown(ctx), server.Close() })
	}
	d.hijacked.Wait()
}

// accepting accepts connections as proxyConns.
type accepting struct {
	net.Listener
	admit func(net.Conn) *proxyConn
}

func (l accepting) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.admit(socket), nil
}

// admitStranger asks the kernel who is calling.
func (d *Door) admitStranger(socket net.Conn) *proxyConn {
	caller := &gwv1.Caller{Door: gwv1.Door_DOOR_PROXY}
	var owner peer.Socket
	if tcp, ok := socket.(*net.TCPConn); !ok {
		process, _ := peer.Unix(socket, gwv1.Door_DOOR_PROXY)
		caller = cmp.Or(process, caller)
	} else if found, err := peer.TCP(tcp); err == nil {
		owner, caller.Uid = found, &found.UID
	}
	conn := d.admit(socket, action.Identity{Caller: caller})
	conn.peer = owner
	return conn
}

func (d *Door) admit(socket net.Conn, who action.Identity) *proxyConn {
	conn := &proxyConn{Conn: d.Path.Ledger().Admit(socket, who.Caller, false), socket: socket, who: who}
	conn.gathered = gather.Writer{To: conn.Conn, Abort: conn.reset}
	if run := d.Path.Payer(who); run != nil {
		conn.surplus = conn.Assign(run) != nil
	}
	return conn
}

// proxyConn is a client's connection, and what is known of it.
type proxyConn struct {
	*quota.Conn
	// socket is the connection as it was accepted.
	socket net.Conn
	// who has a token once a CONNECT has given one.
	who  action.Identity
	peer peer.Socket
	// surplus marks a connection to a run's own listener that the run has no room for.
	surplus  bool
	gathered gather.Writer

	// A CONNECT sets the rest. early holds what was read past it.
	early   io.Reader
	origin  string
	fromGit bool
	refusal *gwv1.Error
	// screened is nil unless the door reads the requests to a host that is no service's.
	screened *screened
}

func (c *proxyConn) Read(p []byte) (int, error) {
	if c.early != nil {
		if n, _ := c.early.Read(p); n > 0 {
			return n, nil
		}
		c.early = nil
	}
	return c.Conn.Read(p)
}

func (c *proxyConn) Write(p []byte) (int, error) { return c.gathered.Write(p) }

// reset makes the connection's end an error to its peer, where a clean one would mean "that was all".
func (c *proxyConn) reset() {
	if socket, ok := c.socket.(*net.TCPConn); ok {
		_ = socket.SetLinger(0)
	}
	c.Close()
}

type proxyConnKey struct{}
