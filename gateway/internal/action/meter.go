package action

import (
	"io"
	"sync"
	"sync/atomic"

	"gw/channels"
	"gw/gateway/internal/digest"
	gwv1 "gw/proto/gw/v1"
)

// meters take the sizes and digests of what an action sends and what its caller gets.
type meters struct {
	input          inputMeter
	output, stderr outputMeter
	// watching is set once the channel has the streams.
	watching atomic.Bool
}

// watch returns streams that pass through the meters.
func (m *meters) watch(streams channels.Streams) channels.Streams {
	m.watching.Store(true)
	m.input.digest.Narrow, m.output.digest.Narrow, m.stderr.digest.Narrow = streams.Narrow, streams.Narrow, streams.Narrow
	if streams.Input != nil && streams.Rewind == nil {
		m.input.source, m.input.held = streams.Input, nil
		streams.Input = &m.input
	}
	m.output.sink, m.output.head, m.stderr.sink = streams.Output, streams.Head, streams.Stderr
	streams.Output, streams.Head, streams.Stderr = &m.output, m.output.writeHead, &m.stderr
	return streams
}

// finish puts the sizes and digests in the end record, and lets nothing more reach the caller. If a
// Write is still blocked, the channel broke its contract, and finish calls cut to release it.
func (m *meters) finish(ended *gwv1.ActionEnded, cut func()) {
	ended.InputSize, ended.InputDigest = m.input.sum()
	ended.OutputSize, ended.OutputDigest = m.output.close(cut)
	ended.StderrSize, ended.StderrDigest = m.stderr.close(cut)
}

type outputMeter struct {
	sink io.Writer
	head func(*gwv1.HttpResponse) error

	mu     sync.Mutex
	digest digest.Digest
	closed bool
}

func (m *outputMeter) writeHead(head *gwv1.HttpResponse) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return io.ErrClosedPipe
	}
	return m.head(head)
}

func (m *outputMeter) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return 0, io.ErrClosedPipe
	}
	n, err := m.sink.Write(p)
	m.digest.Add(p[:n])
	return n, err
}

func (m *outputMeter) close(cut func()) (uint64, []byte) {
	if !m.mu.TryLock() {
		cut()
		m.mu.Lock()
	}
	defer m.mu.Unlock()
	m.closed = true
	return m.digest.Sum()
}

// inputMeter reads either a stream or input that is held in memory. It has a lock because a channel
// may leave a Read behind when it returns.
type inputMeter struct {
	source io.Reader

	mu     sync.Mutex
	digest digest.Digest
	held   []byte
	offset int
}

func (m *inputMeter) hold(whole []byte) { m.held, m.offset = whole, 0 }

func (m *inputMeter) rewind() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.offset = 0
}

func (m *inputMeter) Read(p []byte) (n int, err error) {
	if m.source != nil {
		n, err = m.source.Read(p)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.source != nil {
		m.digest.Add(p[:n])
		return n, err
	}
	n = copy(p, m.held[m.offset:])
	m.offset += n
	if m.offset == len(m.held) {
		return n, io.EOF
	}
	return n, nil
}

func (m *inputMeter) sum() (uint64, []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.digest.Add(m.held)
	return m.digest.Sum()
}
