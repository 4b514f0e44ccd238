// Package gather joins the writes of TLS, which makes a system call for each record of 16 KiB.
package gather

import (
	"io"
	"sync"
	"sync/atomic"

	"gw/channels/buffers"
)

// size is the most that one write passes on.
const size = 128 << 10

var pool buffers.Pool

// Writer goes beneath TLS. Between Hold and Release it joins writes, and otherwise it passes each one on.
// Nothing that is written meanwhile may wait for the peer's answer, as HTTP/2 and a renegotiation do.
type Writer struct {
	To io.Writer
	// Abort ends the connection when held bytes were lost. TLS takes them for sent, and would go on after them.
	Abort func()

	mu sync.Mutex
	// held is nil unless writes are joined.
	held *[]byte
	// holding can be read while a write is blocked.
	holding atomic.Bool
}

// Holding is true from Hold until Release has passed everything on. It never waits.
func (w *Writer) Holding() bool { return w.holding.Load() }

// Hold begins to join writes, unless that has begun.
func (w *Writer) Hold() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.held == nil {
		w.held = pool.Get(size)
		*w.held = (*w.held)[:0]
		w.holding.Store(true)
	}
}

// Release passes on what is held, and ends the joining.
func (w *Writer) Release() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.held == nil {
		return nil
	}
	err := w.flush()
	pool.Put(w.held)
	w.held = nil
	w.holding.Store(false)
	return err
}

func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.held != nil && len(*w.held)+len(p) > size {
		if err := w.flush(); err != nil {
			return 0, err
		}
	}
	if w.held == nil || len(p) > size {
		return w.To.Write(p)
	}
	*w.held = append(*w.held, p...)
	return len(p), nil
}

func (w *Writer) flush() error {
	if len(*w.held) == 0 {
		return nil
	}
	_, err := w.To.Write(*w.held)
	*w.held = (*w.held)[:0]
	if err != nil {
		w.Abort()
	}
	return err
}
