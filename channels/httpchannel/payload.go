package httpchannel

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"sync/atomic"

	"gw/channels"
	"gw/channels/pump"
)

// smallBody is the most that is read before a request begins, and that HTTP/2 sends without waiting.
const smallBody = 64<<10 - 1

// payload is a request's body: all in data, or else a stream that can be sent once.
type payload struct {
	data   []byte
	stream io.Reader
	// size is -1 if it is not known.
	size int64
	// undeclared keeps a known size from the upstream, since gRPC's clients send none.
	undeclared bool
	started    atomic.Bool
	// failure is the stream's error, which the transport would reword.
	failure atomic.Pointer[error]
	// mayBatch lets the pieces of a long stream be joined.
	mayBatch bool
	reserve  func(bytes int) error
}

// load takes the caller's input. In a dialogue the server may speak first, so no byte is waited for.
func (p *payload) load(streams channels.Streams, dialogue bool) error {
	p.mayBatch, p.reserve = !streams.Narrow && !dialogue, streams.Reserve
	if streams.Input == nil {
		return nil
	}
	p.stream, p.size = streams.Input, streams.InputSize
	if p.size >= 0 {
		p.stream = &sizedReader{source: p.stream, size: p.size}
	}
	if streams.Rewind != nil || p.size >= 0 && p.size <= smallBody {
		return p.buffer()
	}
	if p.size > 0 || dialogue {
		return nil
	}
	// Many servers refuse a chunked body, so an empty one is not sent that way.
	first := make([]byte, 512)
	n, err := io.ReadAtLeast(p.stream, first, 1)
	if pump.UnlessEOF(err) == nil && n == 0 {
		p.stream, p.size = nil, 0
		return nil
	}
	p.stream = io.MultiReader(bytes.NewReader(first[:n]), p.stream)
	return err
}

// buffer reads the whole stream into data, allocating size bytes at once.
func (p *payload) buffer() error {
	buf := bytes.NewBuffer(make([]byte, 0, max(p.size, 0)+bytes.MinRead))
	_, err := buf.ReadFrom(p.stream)
	p.data, p.size, p.stream = buf.Bytes(), int64(buf.Len()), nil
	return err
}

// hold reads a stream into memory. One that is over limit bytes stays a stream.
func (p *payload) hold(limit int64) error {
	if p.stream == nil || p.size > limit {
		return nil
	}
	whole, room := bufio.NewReaderSize(p.stream, smallBody+1), p.size
	if p.size < 0 {
		_, err := whole.Peek(smallBody + 1)
		if pump.UnlessEOF(err) != nil {
			return err
		}
		if err == nil {
			room = limit
		}
	}
	if room > smallBody {
		if err := p.reserve(int(room)); err != nil {
			return err
		}
	}
	p.stream, p.size = io.LimitReader(whole, limit+1), room
	err := p.buffer()
	if p.size > limit {
		p.stream, p.data, p.size = io.MultiReader(bytes.NewReader(p.data), whole), nil, -1
	}
	return err
}

func (p *payload) reader() io.Reader {
	if p.stream != nil {
		return p.stream
	}
	return bytes.NewReader(p.data)
}

// large tells whether the body could keep a connection busy.
func (p *payload) large() bool { return p.stream != nil || p.size > smallBody }

// sizedReader gives out a body's last bytes only when it has seen the body end there, so that the
// upstream never takes part of one for the whole.
type sizedReader struct {
	source     io.Reader
	size, read int64
}

func (r *sizedReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.read += int64(n)
	if r.read == r.size && err == nil {
		var extra int
		extra, err = io.ReadAtLeast(r.source, make([]byte, 1), 1)
		r.read += int64(extra)
	}
	if r.read > r.size || r.read < r.size && err == io.EOF {
		return 0, fmt.Errorf("the body does not have the %d bytes that were declared; give its true size, or none", r.size)
	}
	if err != nil && err != io.EOF {
		return 0, err
	}
	return n, err
}
