package wire

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gwv1 "gw/proto/gw/v1"
)

func TestChunksAreTheSchemasOwnMessages(t *testing.T) {
	for _, size := range []int{1, 127, 128, 5000, ChunkSize} {
		data := bytes.Repeat([]byte{7}, size)
		for _, c := range []struct {
			field   protowire.Number
			message proto.Message
		}{
			{InputField, &gwv1.ExecuteStreamRequest{Part: &gwv1.ExecuteStreamRequest_Input{Input: data}}},
			{OutputField, &gwv1.ExecuteStreamResponse{Part: &gwv1.ExecuteStreamResponse_Output{Output: data}}},
			{StderrField, &gwv1.ExecuteStreamResponse{Part: &gwv1.ExecuteStreamResponse_Stderr{Stderr: data}}},
		} {
			want, _ := proto.Marshal(c.message)
			encoded, err := Codec{}.Marshal(NewChunk(c.field, data))
			if err != nil || !bytes.Equal(encoded.Materialize(), want) {
				t.Errorf("%T of %d bytes is encoded differently: %v", c.message, size, err)
			}
			var part Part
			if err := (Codec{}).Unmarshal(encoded, &part); err != nil || part.Field != c.field || !bytes.Equal(part.Data, data) {
				t.Errorf("%T of %d bytes is decoded as field %d: %v", c.message, size, part.Field, err)
			}
		}
	}
}

func TestAPartLeavesOtherMessagesToGeneratedCode(t *testing.T) {
	twoFields, _ := proto.Marshal(&gwv1.ExecuteStreamRequest{Part: &gwv1.ExecuteStreamRequest_Input{Input: []byte("x")}, InputSize: new(int64(1))})
	part := Part{Field: InputField}
	for _, whole := range [][]byte{twoFields, {}, {0x12}, {0x12, 0x05, 'x'}} {
		if err := (Codec{}).Unmarshal(mem.BufferSlice{mem.SliceBuffer(whole)}, &part); err != nil || part.Field != 0 || !bytes.Equal(part.Whole, whole) {
			t.Errorf("%x gave %+v, %v", whole, part, err)
		}
	}
}

func TestAnActionsTextNeedNotBeUTF8(t *testing.T) {
	http := &gwv1.HttpRequest{Service: "api", Path: "/caf\xe9", Body: []byte("b"), Headers: []*gwv1.Header{{Name: "a", Value: "\xff"}, {Name: "b"}}}
	start := &gwv1.ExecuteRequest{RequestId: "\xfe", Timeout: durationpb.New(1500), Action: &gwv1.Action{Kind: &gwv1.Action_Http{Http: http}}}
	for _, sent := range []proto.Message{start, &gwv1.ExecuteStreamRequest{Part: &gwv1.ExecuteStreamRequest_Start{Start: start}, InputSize: new(int64(-1))}} {
		encoded, err := Codec{}.Marshal(sent)
		if err != nil {
			t.Fatal(err)
		}
		whole, got := encoded.Materialize(), sent.ProtoReflect().New().Interface()
		if err := (Codec{}).Unmarshal(encoded, got); err != nil || !proto.Equal(got, sent) {
			t.Errorf("%v arrived as %v: %v", sent, got, err)
		}
		if err := (Codec{}).Unmarshal(mem.BufferSlice{mem.SliceBuffer(whole[:len(whole)-1])}, got); err == nil {
			t.Errorf("a truncated %T was accepted", sent)
		}
	}
}
