package httpchannel

import (
	"bytes"
	"io"
	"time"

	"gw/channels"
	"gw/channels/pump"
)

// A dialogue's request counts as whole if it ends within so many reads of this size, and within endGrace.
const earlyReads, earlySize = 8, 4 << 10

// endGrace is the most that a dialogue is held up. A whole request has nearly always come during the start's commit.
var endGrace = 5 * time.Millisecond

// piece is the result of one read.
type piece struct {
	data []byte
	err  error
}

// awaitEnd holds a dialogue's request in memory if all of it is at hand, as in most gRPC calls. It can then share a
// connection, where a stream needs one of its own.
func (p *payload) awaitEnd(control channels.Control) {
	source, pieces := p.stream, make(chan piece, earlyReads)
	control.Go(func() {
		defer close(pieces)
		buffer := channels.Buffers.Get(earlySize)
		defer channels.Buffers.Put(buffer)
		for reads, err := 0, error(nil); reads < earlyReads && err == nil; reads++ {
			var n int
			n, err = source.Read(*buffer)
			pieces <- piece{bytes.Clone((*buffer)[:n]), err}
		}
	})
	early := &earlyReader{pieces: pieces, source: source}
	p.stream = early
	grace := time.NewTimer(endGrace)
	defer grace.Stop()
	for early.err == nil {
		select {
		case next, open := <-pieces:
			if !open {
				return
			}
			early.data, early.err = append(early.data, next.data...), next.err
		case <-grace.C:
			return
		}
	}
	if pump.UnlessEOF(early.err) == nil {
		p.data, p.size, p.stream, p.undeclared = early.data, int64(len(early.data)), nil, true
	}
}

// earlyReader gives what awaitEnd has taken, then what it is still reading, and then the rest of the source.
type earlyReader struct {
	piece
	pieces <-chan piece
	source io.Reader
}

func (r *earlyReader) Read(b []byte) (int, error) {
	for len(r.data) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		var open bool
		if r.piece, open = <-r.pieces; !open {
			return r.source.Read(b)
		}
	}
	// Bytes that come with an error are not given out, since the error may be about them.
	if pump.UnlessEOF(r.err) != nil {
		return 0, r.err
	}
	n := copy(b, r.data)
	r.data = r.data[n:]
	return n, nil
}
