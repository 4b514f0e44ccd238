// Package output writes the daemon's stdout and stderr, so that a reader who stops reading holds nothing up.
package output

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// maxQueued bounds the bytes that wait for one reader. Past it the oldest entries are dropped.
	maxQueued = 1 << 20
	// stallTime is how long one write may take before Err reports it.
	stallTime = 2 * time.Second
)

// ErrStalled means that the reader takes nothing.
var ErrStalled = errors.New("nothing reads it")

// Writer writes whole entries in order, and never waits for a reader. It is safe for concurrent use.
type Writer struct {
	out io.Writer
	// queued is true for a pipe, a socket or a terminal. Anything else is written at once.
	queued bool
	gap    func(dropped int) []byte

	mu    sync.Mutex
	queue [][]byte
	size  int
	// dropped counts the entries since the last that was written.
	dropped int
	lastErr error
	// idle is closed when the queue is empty, and is nil while it is. writingSince is when the current write began.
	idle         chan struct{}
	writingSince time.Time
}

// New makes a Writer. What gap returns is written in the place of entries that were dropped. It may be nil.
func New(out io.Writer, gap func(dropped int) []byte) *Writer {
	w := &Writer{out: out, gap: gap}
	if file, ok := out.(*os.File); ok {
		info, err := file.Stat()
		w.queued = err != nil || !info.Mode().IsRegular()
	}
	return w
}

// Write takes one entry. It never fails; see Err.
func (w *Writer) Write(entry []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.queued {
		w.note(w.dropped, w.write(w.dropped, entry))
		return len(entry), nil
	}
	w.queue, w.size = append(w.queue, slices.Clone(entry)), w.size+len(entry)
	for w.size > maxQueued && len(w.queue) > 1 {
		w.pop()
		w.dropped++
	}
	if w.idle == nil {
		w.idle, w.writingSince = make(chan struct{}), time.Now()
		go w.drain()
	}
	return len(entry), nil
}

func (w *Writer) pop() []byte {
	entry := w.queue[0]
	w.queue[0] = nil
	w.queue, w.size = w.queue[1:], w.size-len(entry)
	return entry
}

func (w *Writer) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) > 0 {
		entry, dropped := w.pop(), w.dropped
		w.writingSince = time.Now()
		w.mu.Unlock()
		err := w.write(dropped, entry)
		w.mu.Lock()
		w.note(dropped, err)
	}
	close(w.idle)
	w.idle = nil
}

func (w *Writer) write(dropped int, entry []byte) error {
	if dropped > 0 && w.gap != nil {
		entry = slices.Concat(w.gap(dropped), entry)
	}
	_, err := w.out.Write(entry)
	return err
}

// note takes the result of a write that told of so many dropped entries.
func (w *Writer) note(told int, err error) {
	w.lastErr = err
	if err == nil {
		w.dropped -= told
	} else {
		w.dropped++
	}
}

// Err is ErrStalled while a write hangs, and otherwise the result of the last one.
func (w *Writer) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.idle != nil && time.Since(w.writingSince) > stallTime {
		return ErrStalled
	}
	return w.lastErr
}

// Flush waits for the queue, at most for limit. It returns nil only if the newest entry was written.
func (w *Writer) Flush(limit time.Duration) error {
	w.mu.Lock()
	idle := w.idle
	w.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(limit):
			return ErrStalled
		}
	}
	return w.Err()
}
