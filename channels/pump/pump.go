// Package pump passes a stream on as it arrives, in pieces that suit its receiver.
package pump

import (
	"errors"
	"io"
	"sync"
	"time"

	"gw/channels"
)

const (
	// smallBuffer is all that an action holds until a stream proves to be a transfer.
	smallBuffer = 16 << 10
	// bulkRead is the size from which a piece of a long stream is taken for part of a transfer, not for an event.
	bulkRead = 4 << 10
	// bulkDelay is the longest that such a piece waits for more.
	bulkDelay = 2 * time.Millisecond
)

// Copy passes on each piece as it arrives, until a stream that may be batched proves to be a transfer.
func Copy(dst io.Writer, src io.Reader, mayBatch bool, control channels.Control) (readErr, writeErr error) {
	buf := channels.Buffers.Get(smallBuffer)
	defer channels.Buffers.Put(buf)
	for total := 0; ; {
		n, err := src.Read(*buf)
		if n > 0 {
			if _, err := dst.Write((*buf)[:n]); err != nil {
				return nil, err
			}
		}
		if err != nil {
			return UnlessEOF(err), nil
		}
		total += n
		if mayBatch && total >= channels.ChunkSize && n >= bulkRead {
			return (&batch{dst: dst}).copy(src, control)
		}
	}
}

// batch joins the pieces of a transfer, which TLS hands over a record at a time, because every
// write costs a message. A timer writes what has gathered when the source pauses.
type batch struct {
	dst io.Writer
	buf []byte

	mu sync.Mutex
	// buf[start:end] waits to be written; the rest of buf is being read into.
	start, end int
	err        error
}

var errBatchEnded = errors.New("the output was interrupted")

func (b *batch) copy(src io.Reader, control channels.Control) (readErr, writeErr error) {
	borrowed := channels.Buffers.Get(channels.ChunkSize)
	defer channels.Buffers.Put(borrowed)
	b.buf = *borrowed
	timer := time.AfterFunc(bulkDelay, func() { b.locked(func() { control.Contain(b.flush) }) })
	defer timer.Stop()
	defer b.locked(func() { b.err = errBatchEnded }) // A timer that has already fired must write nothing.
	for readErr == nil && writeErr == nil {
		var n int
		n, readErr = src.Read(b.buf[b.end:])
		b.locked(func() {
			if b.start == b.end {
				timer.Reset(bulkDelay)
			}
			b.end += n
			if readErr != nil || b.end-b.start < bulkRead || len(b.buf)-b.end < bulkRead {
				b.flush()
				b.start, b.end = 0, 0
			}
			writeErr = b.err
		})
	}
	return UnlessEOF(readErr), writeErr
}

func (b *batch) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *batch) flush() {
	if b.start < b.end && b.err == nil {
		b.err = errBatchEnded // This stays if Write panics.
		_, b.err = b.dst.Write(b.buf[b.start:b.end])
	}
	b.start = b.end
}

// UnlessEOF is nil for a stream's clean end.
func UnlessEOF(err error) error {
	if err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken stream
		return nil
	}
	return err
}
