package wire

import (
	"fmt"

	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"gw/channels/buffers"
	gwv1 "gw/proto/gw/v1"
)

// What is sent has been redacted, and what is received has not, so they never share a buffer.
var outgoing, incoming buffers.Pool

// Codec is protobuf for gRPC, with buffers that fit: gRPC's own pool clears a whole MiB for any
// message over 32 KiB. It also carries Chunk and Part, and requests whose text is not UTF-8.
type Codec struct{}

// Name is the content subtype.
func (Codec) Name() string { return grpcproto.Name }

// Watched is a message to send. Done is called when gRPC has written it or dropped it, but not if the
// connection closes first, or if the stream is reset while SendMsg runs.
type Watched struct {
	Message any
	Done    func()
}

// Get implements mem.BufferPool.
func (*Watched) Get(size int) *[]byte { return outgoing.Get(size) }

// Put implements mem.BufferPool.
func (w *Watched) Put(buffer *[]byte) {
	outgoing.Put(buffer)
	w.Done()
}

// outgoingBuffer is large enough to be given back: gRPC leaves one of 1 KiB or less to the collector.
func outgoingBuffer(size int) *[]byte {
	buffer := outgoing.Get(max(size, 2<<10))
	*buffer = (*buffer)[:size]
	return buffer
}

// Marshal encodes a protobuf message or a Chunk, which may be in a *Watched.
func (Codec) Marshal(value any) (mem.BufferSlice, error) {
	var pool mem.BufferPool = &outgoing
	if watched, ok := value.(*Watched); ok {
		value, pool = watched.Message, watched
	}
	if chunk, ok := value.(Chunk); ok {
		return chunk.encoded(pool), nil
	}
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", value)
	}
	buffer := outgoingBuffer(proto.Size(message))
	_, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buffer)[:0], message)
	if err != nil && isAction(message) {
		data, err := marshalOddText(message.ProtoReflect())
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, pool)}, err
}

// Unmarshal decodes into a protobuf message or a *Part.
func (Codec) Unmarshal(data mem.BufferSlice, value any) error {
	return Receive(value, data.Len(), func(whole []byte) error {
		data.CopyTo(whole)
		return nil
	})
}

// Receive is Unmarshal for a message of the given size, which fill copies into a buffer.
func Receive(value any, size int, fill func([]byte) error) error {
	if part, ok := value.(*Part); ok {
		return part.receive(size, fill)
	}
	message, ok := value.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a protobuf message", value)
	}
	whole := incoming.Get(size)
	defer incoming.Put(whole)
	if err := fill(*whole); err != nil {
		return err
	}
	err := proto.Unmarshal(*whole, message)
	if err != nil && isAction(message) {
		proto.Reset(message)
		return unmarshalOddText(*whole, message.ProtoReflect())
	}
	return err
}

func isAction(message proto.Message) bool {
	switch message.(type) {
	case *gwv1.ExecuteRequest, *gwv1.ExecuteStreamRequest:
		return true
	}
	return false
}
