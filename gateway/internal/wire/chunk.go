package wire

import (
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// The fields of a stream's messages that hold bytes. Codec passes those without the copies and
// garbage that generated code makes.
const (
	InputField  protowire.Number = 2
	OutputField protowire.Number = 2
	StderrField protowire.Number = 3
)

// Chunk is a message of a stream that holds one such field. It can be sent once.
type Chunk struct {
	field protowire.Number
	data  *[]byte
}

// NewChunk copies data, since a message waits in gRPC after it has been sent.
func NewChunk(field protowire.Number, data []byte) Chunk {
	chunk := Chunk{field, outgoingBuffer(len(data))}
	copy(*chunk.data, data)
	return chunk
}

func (c Chunk) encoded(pool mem.BufferPool) mem.BufferSlice {
	head := protowire.AppendVarint(protowire.AppendTag(nil, c.field, protowire.BytesType), uint64(len(*c.data)))
	return mem.BufferSlice{mem.SliceBuffer(head), mem.NewBuffer(c.data, pool)}
}

// Part receives the messages of a stream. What it holds lasts until it receives the next.
type Part struct {
	// Field and Data are set for a message that is one length-delimited field, and Whole for any.
	Field       protowire.Number
	Data, Whole []byte
}

func (p *Part) receive(size int, fill func([]byte) error) error {
	whole := slices.Grow(p.Whole[:0], size)[:size]
	if err := fill(whole); err != nil {
		return err
	}
	*p = Part{Whole: whole}
	if field, kind, tag := protowire.ConsumeTag(whole); tag > 0 && kind == protowire.BytesType {
		if value, size := protowire.ConsumeBytes(whole[tag:]); tag+size == len(whole) {
			p.Field, p.Data = field, value
		}
	}
	return nil
}
