// Package validtext mends the strings of protobuf messages that are not UTF-8, which protobuf neither reads nor writes.
package validtext

import (
	"bytes"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Encoded makes the strings in an encoded message UTF-8, down to a depth. It copies whatever it cannot parse.
func Encoded(stored []byte, schema protoreflect.MessageDescriptor, depth int) (valid []byte) {
	for depth > 0 {
		number, kind, size := protowire.ConsumeField(stored)
		if size < 0 {
			break
		}
		if field := schema.Fields().ByNumber(number); field == nil || kind != protowire.BytesType {
			valid = append(valid, stored[:size]...)
		} else {
			_, _, tagSize := protowire.ConsumeTag(stored)
			value, _ := protowire.ConsumeBytes(stored[tagSize:])
			if field.Kind() == protoreflect.StringKind {
				value = bytes.ToValidUTF8(value, []byte("\uFFFD"))
			} else if field.Message() != nil {
				value = Encoded(value, field.Message(), depth-1)
			}
			valid = protowire.AppendBytes(append(valid, stored[:tagSize]...), value)
		}
		stored = stored[size:]
	}
	return append(valid, stored...)
}

// Copy returns a copy of a message in whose strings U+FFFD stands for the bytes that are not UTF-8.
func Copy[M proto.Message](message M) M {
	valid := func(value protoreflect.Value) protoreflect.Value {
		if text, ok := value.Interface().(string); ok {
			return protoreflect.ValueOfString(strings.ToValidUTF8(text, "\uFFFD"))
		}
		return value
	}
	message = proto.CloneOf(message)
	_ = protorange.Range(message.ProtoReflect(), func(path protopath.Values) error { // It returns only our errors.
		switch last := path.Index(-1); last.Step.Kind() {
		case protopath.FieldAccessStep:
			if field := last.Step.FieldDescriptor(); field.Kind() == protoreflect.StringKind && !field.IsList() {
				path.Index(-2).Value.Message().Set(field, valid(last.Value))
			}
		case protopath.MapIndexStep:
			entries, key := path.Index(-2).Value.Map(), last.Step.MapIndex()
			entries.Clear(key)
			entries.Set(valid(key.Value()).MapKey(), valid(last.Value))
		}
		return nil
	})
	return message
}
