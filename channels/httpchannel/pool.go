package httpchannel

import (
	"cmp"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"gw/channels"
)

const (
	maxIdleConns     = 1024
	maxIdleDedicated = 64
	// narrowWindow is the most that an HTTP/2 upstream can send ahead of a narrow action's reader.
	narrowWindow = 64 << 10
)

// pool holds a service's connections. A large upload gets a dedicated transport, so that it holds up no
// other action, and its HTTP/2 connection can be cut without harming one.
type pool struct {
	// narrow serves the actions with Streams.Narrow, and shared all others.
	shared, narrow *http.Transport
	maxDedicated   int
	closed         atomic.Bool

	mu        sync.Mutex
	dedicated []*http.Transport // the idle ones
}

// newPool divides maxIdle connections among its transports. 0 is the default.
func newPool(shared *http.Transport, maxIdle int) *pool {
	quarter := maxIdleConns
	if maxIdle > 0 {
		quarter = max(1, maxIdle/4)
	}
	p := &pool{shared: shared, narrow: shared.Clone(), maxDedicated: min(quarter, maxIdleDedicated)}
	p.shared.MaxIdleConnsPerHost = min(max(1, cmp.Or(maxIdle, 2*maxIdleConns)/2), maxIdleConns)
	p.narrow.MaxIdleConnsPerHost = min(quarter, maxIdleConns)
	p.narrow.HTTP2.MaxReceiveBufferPerStream = narrowWindow
	return p
}

func (p *pool) take(dedicated, narrow bool) *http.Transport {
	common := p.shared
	if narrow {
		common = p.narrow
	}
	if !dedicated {
		return common
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.dedicated) - 1; last >= 0 && !narrow {
		transport := p.dedicated[last]
		p.dedicated = p.dedicated[:last]
		return transport
	}
	transport := common.Clone()
	transport.MaxIdleConnsPerHost = 1
	return transport
}

// put gives back a transport. narrow is as it was for take.
func (p *pool) put(transport *http.Transport, narrow bool) {
	dedicated := transport != p.shared && transport != p.narrow
	if p.closed.Load() || dedicated && (narrow || !p.keep(transport)) {
		closeIdle(transport)
	}
}

func (p *pool) keep(transport *http.Transport) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed.Load() || len(p.dedicated) == p.maxDedicated {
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
	for _, transport := range append(idle, p.shared, p.narrow) {
		closeIdle(transport)
	}
}

// closeIdle closes twice, because HTTP/2 counts a connection as busy until a moment after its last action.
func closeIdle(transport *http.Transport) {
	transport.CloseIdleConnections()
	time.AfterFunc(time.Second, func() { channels.Guard(func(error) {}).Contain(transport.CloseIdleConnections) })
}
