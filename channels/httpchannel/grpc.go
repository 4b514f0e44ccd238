package httpchannel

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/genproto/googleapis/rpc/code"

	"gw/channels/pump"
	"gw/channels/redact"
)

const (
	// A message begins with a byte of flags and four of length.
	prefixSize     = 5
	compressedFlag = 0x01
	// knownFlags adds those that mark the last frame of Connect and of gRPC-Web.
	knownFlags = compressedFlag | 0x02 | 0x80
	// A compressed message is held in memory, and may unpack to maxUnpackedMessage.
	maxCompressedMessage = 32 << 20
	maxUnpackedMessage   = 256 << 20
)

var errFraming = errors.New("the reply is not the series of messages that its Content-Type promises")

// isFramed tells a body of gRPC's length-prefixed messages, which gRPC-Web and Connect's streams share.
func isFramed(header http.Header) bool {
	kind := mediaType(header)
	return kind == "application/grpc" || kind == "application/grpc-web" || kind == "application/connect"
}

// mediaType leaves out a suffix such as +proto.
func mediaType(header http.Header) string {
	kind := header.Get("Content-Type")
	if end := strings.IndexAny(kind, "+;"); end >= 0 {
		return kind[:end]
	}
	return kind
}

// messages redacts a framed body. Replacements keep their length, so that the frames stay right, and so
// do the lengths inside a protobuf message.
type messages struct {
	*delivery
	// packing is the coding of those messages that are compressed.
	packing []string
	*messageBuffers
	redacted *redact.Writer
	packed   bytes.Buffer
	reserved int
	// failure is the caller's, and not the reply's.
	failure error
}

// messageBuffers are too large to be made for each call.
type messageBuffers struct {
	source  *bufio.Reader
	out     *bufio.Writer
	copying []byte
}

const messageBufferSize = 32 << 10

var spareMessageBuffers = sync.Pool{New: func() any {
	return &messageBuffers{bufio.NewReaderSize(nil, messageBufferSize), bufio.NewWriterSize(nil, messageBufferSize), make([]byte, messageBufferSize)}
}}

func (b *messageBuffers) release() {
	b.source.Reset(nil)
	b.out.Reset(nil)
	spareMessageBuffers.Put(b)
}

func (d *delivery) sendMessages() error {
	header, length := d.response.Header, d.response.ContentLength
	body, release, err := decode(d.response.Body, d.codings)
	defer release()
	if err != nil {
		return d.explain(err)
	}
	if len(d.codings) > 0 {
		d.markDecoded()
	}
	m := &messages{delivery: d, messageBuffers: spareMessageBuffers.Get().(*messageBuffers)}
	defer m.release()
	// An unknown coding fails only a message that uses it.
	m.packing, _ = contentCodings([]string{cmp.Or(header.Get("Grpc-Encoding"), header.Get("Connect-Content-Encoding"))})
	if d.changed || len(m.packing) > 0 {
		length = -1
	}
	if err := d.sendHead(length); err != nil {
		return err
	}
	body = d.watched(body)
	m.out.Reset(writerFunc(func(p []byte) (n int, _ error) {
		n, m.failure = d.streams.Output.Write(p)
		return n, m.failure
	}))
	m.redacted = m.redacting(m.out)
	m.redacted.KeepLength = true
	m.source.Reset(readerFunc(func(p []byte) (int, error) {
		if err := m.out.Flush(); err != nil {
			return 0, err
		}
		return body.Read(p)
	}))
	if err := m.copyAll(); err != nil {
		return cmp.Or(m.failure, d.explain(err))
	}
	d.result.GRPCStatus = callStatus(d.response)
	return nil
}

// callStatus is nil for gRPC's relatives, which put their status in the body.
func callStatus(response *http.Response) *uint32 {
	// A call that fails at once has its status in the head.
	text := cmp.Or(response.Trailer.Get("Grpc-Status"), response.Header.Get("Grpc-Status"))
	if status, err := strconv.ParseUint(text, 10, 16); err == nil {
		return new(uint32(status))
	}
	if mediaType(response.Header) == "application/grpc" {
		return new(uint32(code.Code_UNKNOWN))
	}
	return nil
}

func (m *messages) copyAll() error {
	for {
		var prefix [prefixSize]byte
		if _, err := io.ReadFull(m.source, prefix[:]); err != nil {
			return cmp.Or(pump.UnlessEOF(err), m.out.Flush())
		}
		if prefix[0]&^knownFlags != 0 {
			return errFraming
		}
		size := int64(binary.BigEndian.Uint32(prefix[1:]))
		var err error
		if prefix[0]&compressedFlag != 0 {
			err = m.copyCompressed(prefix[0], size)
		} else {
			err = m.write(prefix[0], size, m.source)
		}
		if err != nil {
			return err
		}
	}
}

// write sends a message. Its prefix is searched too, in case the body only poses as messages.
func (m *messages) write(flags byte, size int64, content io.Reader) error {
	if _, err := m.redacted.Write(binary.BigEndian.AppendUint32([]byte{flags}, uint32(size))); err != nil {
		return err
	}
	if n, err := io.CopyBuffer(m.redacted, io.LimitReader(content, size), m.copying); err != nil || n < size {
		return cmp.Or(err, io.EOF)
	}
	return m.redacted.EndMessage() // The peer may wait for this message before it sends the next.
}

// copyCompressed sends a message as it is, or uncompressed if it holds a secret. Each message says for
// itself whether it is compressed.
func (m *messages) copyCompressed(flags byte, size int64) error {
	if len(m.packing) != 1 {
		return errCoding
	}
	if size > maxCompressedMessage {
		return fmt.Errorf("a compressed message is over the %d MiB that gw holds in order to redact it; turn compression off", maxCompressedMessage>>20)
	}
	if more := 2*int(size) + decoderMemory(m.packing) - m.reserved; more > 0 {
		m.reserved += more
		if m.failure = m.streams.Reserve(more); m.failure != nil {
			return m.failure
		}
	}
	m.packed.Reset()
	if _, err := io.CopyN(&m.packed, m.source, size); err != nil {
		return err
	}
	search := m.redacting(io.Discard)
	var unpacked int64
	err := m.unpack(func(content io.Reader) (err error) {
		unpacked, err = io.Copy(search, io.LimitReader(content, maxUnpackedMessage+1))
		return cmp.Or(err, search.CloseUnsure(), context.Cause(m.response.Request.Context()))
	})
	switch {
	case err != nil:
		return err
	case unpacked > maxUnpackedMessage:
		return fmt.Errorf("a compressed message unpacks to over %d MiB; turn compression off", maxUnpackedMessage>>20)
	case search.Changed():
		return m.unpack(func(content io.Reader) error { return m.write(flags&^compressedFlag, unpacked, content) })
	}
	return m.write(flags, size, &m.packed)
}

func (m *messages) unpack(use func(io.Reader) error) error {
	content, release, err := decode(bytes.NewReader(m.packed.Bytes()), m.packing)
	defer release()
	if err != nil {
		return err
	}
	return use(content)
}
