package httpchannel

import (
	"context"
	"net"
	"sync"
	"time"

	"gw/channels/gather"
)

// wire is the connection beneath TLS, where writing can be stopped for certain.
type wire struct {
	net.Conn
	// ctx ends when the connection is closed.
	ctx     context.Context
	end     context.CancelFunc
	closing sync.Once
	// gathered is held only during an upload over HTTP/1.
	gathered gather.Writer

	mu sync.Mutex
	// owner is closed when the latest attempt on an HTTP/1 connection ends. After that nothing is
	// written, not even TLS's close_notify, which would make a cut-off request look complete.
	owner   <-chan struct{}
	writing bool
}

func newWire(conn net.Conn) *wire {
	w := &wire{Conn: conn}
	w.ctx, w.end = context.WithCancel(context.Background())
	w.gathered = gather.Writer{To: writerFunc(w.send), Abort: func() { w.Close() }}
	return w
}

func (w *wire) Write(p []byte) (int, error) { return w.gathered.Write(p) }

func (w *wire) send(p []byte) (int, error) {
	w.mu.Lock()
	select {
	case <-w.owner:
		w.mu.Unlock()
		return 0, net.ErrClosed
	default:
	}
	w.writing = true
	w.mu.Unlock()

	n, err := w.Conn.Write(p)

	w.mu.Lock()
	w.writing = false
	w.mu.Unlock()
	return n, err
}

// SetWriteDeadline is how TLS begins to close. It would wait five seconds for held bytes that the upstream does
// not take, since it knows only of its own writes.
func (w *wire) SetWriteDeadline(t time.Time) error {
	if w.gathered.Holding() {
		w.Close()
	}
	return w.Conn.SetWriteDeadline(t)
}

// Close returns once no write is under way, for every caller.
func (w *wire) Close() error {
	w.closing.Do(func() {
		w.Conn.Close()
		w.end()
	})
	return nil
}

func (w *wire) claim(owner <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.owner = owner
}

// interrupt ends a write that the owner has under way. A connection that has gone back to the pool stays usable.
func (w *wire) interrupt(owner <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.owner == owner && w.writing {
		w.Close()
	}
}
