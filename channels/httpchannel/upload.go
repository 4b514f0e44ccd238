package httpchannel

import (
	"io"
	"sync/atomic"

	"gw/channels"
	"gw/channels/gather"
	"gw/channels/pump"
)

// upload feeds a stream to the transport through a pipe, so that the transport's read can be
// ended while the caller's is still blocked. An attempt that fails to connect leaves it unread.
type upload struct {
	*io.PipeReader
	payload *payload
	sink    *io.PipeWriter
	control channels.Control
	pumping bool
	// offered is how much the transport can read without waiting.
	offered atomic.Int64
	// gathered is the connection's, if its writes may be joined.
	gathered *gather.Writer
}

func (p *payload) newUpload(control channels.Control) *upload {
	source, sink := io.Pipe()
	return &upload{PipeReader: source, payload: p, sink: sink, control: control}
}

// Read has the writes joined only while more of the body is at hand. So nothing is held when the
// transport waits for the caller, or takes the request for sent.
func (u *upload) Read(b []byte) (int, error) {
	if !u.pumping {
		if u.payload.started.Swap(true) {
			return 0, errDropped
		}
		u.pumping = true
		u.control.Go(u.pump)
	}
	n, err := u.PipeReader.Read(b)
	switch more := u.offered.Add(-int64(n)) > 0; {
	case u.gathered == nil:
	case more && err == nil:
		u.gathered.Hold()
	default:
		_ = u.gathered.Release() // A failure closes the connection.
	}
	return n, err
}

func (u *upload) pump() {
	offer := writerFunc(func(p []byte) (int, error) {
		u.offered.Add(int64(len(p)))
		return u.sink.Write(p)
	})
	// Bytes that come with an error are not sent, since the error may be about them.
	sound := readerFunc(func(p []byte) (int, error) {
		n, err := u.payload.stream.Read(p)
		if pump.UnlessEOF(err) != nil {
			return 0, err
		}
		return n, err
	})
	err, _ := pump.Copy(offer, sound, u.payload.mayBatch, u.control)
	if err != nil {
		u.payload.failure.Store(&err)
	}
	u.sink.CloseWithError(err)
}
