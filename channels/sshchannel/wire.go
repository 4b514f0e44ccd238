package sshchannel

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"gw/channels"
)

const (
	// libraryBuffer is the size of the first of two writes in which the library sends a large packet.
	libraryBuffer = 4096
	// holdLimit is how long such a write waits for a second, since a packet may have just that size.
	holdLimit = 5 * time.Millisecond
)

// wire is the stream under an SSH connection. It saves system calls, and notes what the library keeps to itself.
type wire struct {
	net.Conn
	reader *bufio.Reader
	heard  atomic.Bool // something arrived since this was last cleared
	broken atomic.Bool // set before the library ends any channel for that reason

	mu    sync.Mutex
	held  []byte
	flush *time.Timer
}

func newWire(conn net.Conn, guard channels.Guard) *wire {
	w := &wire{Conn: conn, reader: bufio.NewReaderSize(conn, 128<<10)}
	w.flush = time.AfterFunc(holdLimit, func() {
		guard.Contain(func() { _, _ = w.Write(nil) }) // A failed write shows on the reading side.
	})
	w.flush.Stop()
	return w
}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.reader.Read(p)
	if err != nil {
		w.broken.Store(true)
	}
	w.heard.Store(true)
	return n, err
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(p) == libraryBuffer && len(w.held) == 0 {
		w.held = append(w.held, p...)
		w.flush.Reset(holdLimit)
		return len(p), nil
	}
	both := net.Buffers{w.held, p}
	w.held = w.held[:0]
	if _, err := both.WriteTo(w.Conn); err != nil {
		return 0, err
	}
	return len(p), nil
}
