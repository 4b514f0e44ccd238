package httpchannel

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gw/channels"
	"gw/channels/netdial"
)

const (
	maxIdleConns       = 1024
	maxIdleDedicated   = 64
	maxReplyHeaderSize = 256 << 10
)

func newTransport(config *Config, options Options) (*http.Transport, error) {
	trust, err := newTLSConfig(config, options)
	if err != nil {
		return nil, err
	}
	var via *url.URL
	if config.Proxy != "" {
		via, err = netdial.ParseProxy(config.Proxy)
		if err != nil {
			return nil, err
		}
	}
	if config.ProxySecret != "" {
		user, password, _ := strings.Cut(options.text(config.ProxySecret), ":")
		via.User = url.UserPassword(user, password)
		options.Redactor.Add(basicCredential(user, password).values()...)
	}
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			var conn net.Conn
			// The transport dials in a goroutine of its own, for whichever action needs a connection next.
			err := channels.Catch(func() (err error) {
				conn, err = netdial.Dial(ctx, address, via)
				return err
			})
			if err != nil {
				return nil, &dialError{err}
			}
			return newWire(conn), nil
		},
		TLSClientConfig:        trust,
		TLSHandshakeTimeout:    15 * time.Second,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true, // every coding is decoded in one place, before redaction
		MaxIdleConnsPerHost:    maxIdleConns,
		IdleConnTimeout:        55 * time.Second, // before the usual load balancer does, so that no POST meets a closing connection
		MaxResponseHeaderBytes: maxReplyHeaderSize,
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerStream: 2 << 20,
			SendPingTimeout:           30 * time.Second,
			WriteByteTimeout:          time.Minute,
		},
	}, nil
}

// dialError means that no connection was made.
type dialError struct{ error }

func (e *dialError) Unwrap() error { return e.error }

// pool holds a service's connections. A large upload gets a dedicated transport,
// so that its HTTP/2 connection can be cut without harming another action, and holds none up.
type pool struct {
	shared *http.Transport
	closed atomic.Bool

	mu        sync.Mutex
	dedicated []*http.Transport
}

func newPool(transport *http.Transport) *pool { return &pool{shared: transport} }

func (p *pool) take(dedicated bool) *http.Transport {
	if !dedicated {
		return p.shared
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.dedicated) - 1
	if last < 0 {
		return p.shared.Clone()
	}
	transport := p.dedicated[last]
	p.dedicated = p.dedicated[:last]
	return transport
}

func (p *pool) put(transport *http.Transport) {
	if p.closed.Load() || transport != p.shared && !p.keep(transport) {
		closeIdle(transport)
	}
}

func (p *pool) keep(transport *http.Transport) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed.Load() || len(p.dedicated) == maxIdleDedicated {
		return false
	}
	p.dedicated = append(p.dedicated, transport)
	return true
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed.Store(true)
	idle := p.dedicated
	p.dedicated = nil
	p.mu.Unlock()
	for _, transport := range append(idle, p.shared) {
		closeIdle(transport)
	}
}

// closeIdle looks twice, because HTTP/2 forgets a stream a moment after its action has ended.
func closeIdle(transport *http.Transport) {
	transport.CloseIdleConnections()
	time.AfterFunc(time.Second, func() { channels.Guard(func(error) {}).Contain(transport.CloseIdleConnections) })
}
