// Package chunks makes a blocking source of input one that a context can interrupt.
package chunks

import (
	"context"
	"errors"
	"time"
)

// ErrSilent means that no input came in time.
var ErrSilent = errors.New("no input came")

// Reader reads a source that cannot be interrupted, in a goroutine of its own, so that a Read
// returns as soon as the context ends.
type Reader struct {
	ctx    context.Context
	chunks chan chunk
	last   chunk
}

type chunk struct {
	data []byte
	err  error
}

// Read calls source until it fails or ctx ends. It is one call ahead of its reader at most.
func Read(ctx context.Context, source func() ([]byte, error)) *Reader {
	r := &Reader{ctx: ctx, chunks: make(chan chunk)}
	go func() {
		for {
			data, err := source()
			select {
			case r.chunks <- chunk{data, err}:
			case <-ctx.Done():
				return
			}
			if err != nil {
				return
			}
		}
	}()
	return r
}

// Wait returns when there is data or an error, or when silence fires.
func (r *Reader) Wait(silence <-chan time.Time) error {
	for len(r.last.data) == 0 && r.last.err == nil {
		select {
		case r.last = <-r.chunks:
		case <-silence:
			return ErrSilent
		case <-r.ctx.Done():
			return context.Cause(r.ctx)
		}
	}
	if len(r.last.data) > 0 {
		return nil
	}
	return r.last.err
}

// Next takes all the data that has come.
func (r *Reader) Next(silence <-chan time.Time) (data []byte, err error) {
	if err := r.Wait(silence); err != nil {
		return nil, err
	}
	data, r.last.data = r.last.data, nil
	return data, nil
}

func (r *Reader) Read(p []byte) (int, error) {
	if err := r.Wait(nil); err != nil {
		return 0, err
	}
	n := copy(p, r.last.data)
	r.last.data = r.last.data[n:]
	return n, nil
}
