package sshchannel

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"

	"gw/channels"
	"gw/channels/pump"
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

// sink is a redacted output. Once the action is cut off or end is called it writes nothing, even if a
// goroutine is still reading from the host.
type sink struct {
	ctx      context.Context
	cut      context.CancelCauseFunc
	control  channels.Control
	mayBatch bool
	mu       sync.Mutex
	writer   *redact.Writer
}

func (a *action) newSink(r *redact.Redactor, to io.Writer) *sink {
	return &sink{ctx: a.ctx, cut: a.cut, control: a.control, mayBatch: !a.streams.Narrow, writer: r.NewWriter(cmp.Or(to, io.Discard), nil)}
}

// forward ignores a failed read: how the session ended says whether this was all.
func (s *sink) forward(from io.Reader) { _, _ = pump.Copy(s, from, s.mayBatch, s.control) }

// Write cuts the action off itself if it fails, since a batch is written while Copy waits for the host.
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
