package sshchannel

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"

	"gw/channels"
	"gw/channels/redact"
)

// forwardInput may outlive the action, blocked on a caller that sends nothing.
func (a *action) forwardInput() {
	if a.streams.Input != nil {
		chunk := channels.Buffers.Get(a.streams.InputChunk())
		defer channels.Buffers.Put(chunk)
		for {
			n, err := a.streams.Input.Read(*chunk)
			// A command may exit without reading all its input.
			if a.send(func() error { _, err := a.Write((*chunk)[:n]); return err }) != nil {
				return
			}
			if err == io.EOF { // an error that only wraps EOF is a broken stream
				break
			}
			if err != nil {
				a.cut(fmt.Errorf("reading the command's input: %w", err))
				return
			}
		}
	}
	_ = a.send(a.CloseWrite)
}

// smallChunk is all that an action holds while its output is short.
const smallChunk = 16 << 10

// sink is a redacted output. Once the action is cut off or end is called it writes nothing, even if a
// goroutine is still reading from the host.
type sink struct {
	ctx context.Context
	cut context.CancelCauseFunc
	// chunk is the size of a read once the output has proved long.
	chunk  int
	mu     sync.Mutex
	writer *redact.Writer
}

func (a *action) newSink(r *redact.Redactor, to io.Writer) *sink {
	chunk := channels.ChunkSize
	if a.streams.Narrow {
		chunk = smallChunk
	}
	return &sink{ctx: a.ctx, cut: a.cut, chunk: chunk, writer: r.NewWriter(cmp.Or(to, io.Discard), nil)}
}

// forward ignores a failed read: how the session ended says whether this was all.
//
// It never waits for more, since the host may be waiting for an answer. A read takes every packet that has come, so
// a download gathers by itself.
func (s *sink) forward(from io.Reader) {
	first := &io.LimitedReader{R: from, N: channels.ChunkSize}
	if s.copy(first, smallChunk) == nil && first.N == 0 {
		_ = s.copy(from, s.chunk)
	}
}

func (s *sink) copy(from io.Reader, size int) error {
	chunk := channels.Buffers.Get(size)
	defer channels.Buffers.Put(chunk)
	// The wrapper hides a WriteTo, which would use a buffer of its own.
	_, err := io.CopyBuffer(s, struct{ io.Reader }{from}, *chunk)
	return err
}

// Write cuts the action off if it fails.
func (s *sink) Write(p []byte) (int, error) {
	if s.ctx.Err() != nil {
		return 0, context.Cause(s.ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.writer.Write(p)
	if err != nil {
		s.cut(fmt.Errorf("passing on the command's output: %w", err))
	}
	return n, err
}

// end releases the bytes held back as a possible start of a secret only if the output is whole.
func (s *sink) end(whole bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !whole {
		s.writer.Abort()
	}
	return s.writer.Close()
}
