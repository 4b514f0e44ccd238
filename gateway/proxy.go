package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/time/rate"

	"gw/gateway/config"
	"gw/gateway/internal/tcppeer"
	"gw/gateway/localca"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// The proxy's files: two in the home, and the rest in socket_dir.
const (
	ProxyCAFile   = "proxy-ca.pem"
	proxyPortFile = "proxy-address"
	// ProxySocket is the proxy again, for containers that cannot reach the gateway's loopback.
	ProxySocket  = "proxy.sock"
	caFile       = "ca.pem"
	caBundleFile = "ca-bundle.pem"
)

const (
	proxyPatience = 30 * time.Second
	proxyIdle     = 5 * time.Minute
	maxProxyHead  = 256 << 10
)

// proxy is the door for unmodified HTTP clients. One server reads both the requests that come to the
// proxy itself and those inside the tunnels that it has opened.
type proxy struct {
	g           *Gateway
	ca          *localca.CA
	address     string
	tls         *tls.Config
	opened      *handover
	connections connections
	// hijacked counts the handlers that the server has stopped tracking.
	hijacked sync.WaitGroup
	// searches bounds how often /proc is searched for a caller.
	searches *rate.Limiter
}

// proxyConn is a client's connection, and what is known of it.
type proxyConn struct {
	net.Conn
	// socket is the connection as it was accepted.
	socket  net.Conn
	caller  *gwv1.Caller
	peer    tcppeer.Socket
	surplus bool

	// A CONNECT sets the rest. early holds what was read past it.
	early   io.Reader
	token   string
	origin  string
	refusal *gwv1.Error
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

// reset makes the connection's end an error to its peer, where a clean one would mean "that was all".
func (c *proxyConn) reset() {
	if socket, ok := c.socket.(*net.TCPConn); ok {
		_ = socket.SetLinger(0)
	}
	c.Close()
}

type proxyConnKey struct{}

func (g *Gateway) openProxy(doors *doors) (err error) {
	if g.setup.Load().Proxy == config.ProxyOff {
		return nil
	}
	p := &proxy{g: g, opened: newHandover(), searches: rate.NewLimiter(2, 20)}
	if p.ca, err = localca.Open(g.options.Home.Path(ProxyCAFile)); err != nil {
		return err
	}
	if err := errors.Join(g.publish(caFile, p.ca.PEM()), g.publish(caBundleFile, p.ca.Bundle())); err != nil {
		return err
	}
	p.tls = &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: p.certificate}
	onLoopback, err := g.listenForProxy()
	if err != nil {
		return err
	}
	onSocket, err := listen(filepath.Join(g.socketDir, ProxySocket), 0o666)
	if err != nil {
		return errors.Join(err, onLoopback.Close())
	}
	p.address, g.proxy = onLoopback.Addr().String(), p

	server := &http.Server{
		Handler: p, ErrorLog: log.New(io.Discard, "", 0), DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: proxyPatience, IdleTimeout: proxyIdle, MaxHeaderBytes: maxProxyHead,
		// By default one upload that waits could take the whole connection's window.
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: runstate.MaxFlightsPerRun, MaxReceiveBufferPerStream: 512 << 10, MaxReceiveBufferPerConnection: 4<<20 - 1},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secured, ok := conn.(*tls.Conn); ok {
				conn = secured.NetConn()
			}
			return context.WithValue(ctx, proxyConnKey{}, conn)
		},
	}
	shut := sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTime)
		defer cancel()
		_, _ = server.Shutdown(ctx), server.Close()
		p.hijacked.Wait()
	})
	for _, listener := range []net.Listener{identifying{onLoopback, p}, identifying{onSocket, p}, p.opened} {
		doors.serve(func() error { return server.Serve(listener) }, shut)
	}
	return nil
}

// publish writes a file for runs, unless it is there: a daemon must be able to start on a full disk.
func (g *Gateway) publish(name string, content []byte) error {
	path := filepath.Join(g.socketDir, name)
	if old, _ := os.ReadFile(path); string(old) == string(content) {
		return nil
	}
	return renameio.WriteFile(path, content, 0o644, renameio.IgnoreUmask(), renameio.WithTempDir(g.socketDir))
}

// listenForProxy listens on the configured address, or on one that is picked once and kept, because
// runs hold it in their environment.
func (g *Gateway) listenForProxy() (listener net.Listener, err error) {
	keptIn := g.options.Home.Path(proxyPortFile)
	kept, _ := os.ReadFile(keptIn)
	if address := cmp.Or(g.setup.Load().Proxy, strings.TrimSpace(string(kept))); address != "" {
		if listener, err = net.Listen("tcp", address); err != nil {
			return nil, fmt.Errorf("the proxy cannot have its port: %w; free it, or set another as `proxy` in gw.toml", err)
		}
		return listener, nil
	}
	for range 100 {
		// Below the range that the kernel hands out, so that no connection takes it during a restart.
		if listener, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", 20000+rand.N(10000))); err == nil {
			if err := renameio.WriteFile(keptIn, []byte(listener.Addr().String()+"\n"), 0o600); err != nil {
				return nil, errors.Join(err, listener.Close())
			}
			break
		}
	}
	return listener, err
}

// identifying accepts connections as proxyConns.
type identifying struct {
	net.Listener
	p *proxy
}

func (l identifying) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		conn := &proxyConn{socket: socket, caller: &gwv1.Caller{Door: gwv1.Door_DOOR_PROXY}}
		if tcp, ok := socket.(*net.TCPConn); !ok {
			if caller, err := unixCaller(socket, gwv1.Door_DOOR_PROXY); err == nil {
				conn.caller = caller
			}
		} else if conn.peer, err = tcppeer.Of(tcp); err == nil {
			conn.caller.Uid = &conn.peer.UID
		}
		if conn.Conn, conn.surplus = l.p.connections.admit(socket, conn.caller); conn.Conn != nil {
			return conn, nil
		}
	}
}

// handover is a listener of connections that exist already.
type handover struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newHandover() *handover {
	return &handover{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (h *handover) give(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		conn.Close()
	}
}

func (h *handover) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handover) Close() error {
	h.once.Do(func() { close(h.closed) })
	return nil
}

func (*handover) Addr() net.Addr { return &net.TCPAddr{} }
