package wire

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Protobuf refuses a string that is not UTF-8. But a command may name a file in Latin-1, and a
// malformed action must reach the log. So these two functions handle an action's strings themselves,
// and leave every other field to the library. An action has no map, no list of strings and no
// message that contains itself.

func marshalOddText(message protoreflect.Message) (data []byte, err error) {
	add := func(field protoreflect.FieldDescriptor, value []byte) {
		data = protowire.AppendBytes(protowire.AppendTag(data, field.Number(), protowire.BytesType), value)
	}
	addMessage := func(field protoreflect.FieldDescriptor, value protoreflect.Value) {
		var inner []byte
		inner, err = marshalOddText(value.Message())
		add(field, inner)
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Kind() == protoreflect.StringKind:
			add(field, []byte(value.String()))
		case field.Message() == nil:
			alone := message.New()
			alone.Set(field, value)
			data, err = proto.MarshalOptions{}.MarshalAppend(data, alone.Interface())
		case field.IsList():
			for i := 0; i < value.List().Len() && err == nil; i++ {
				addMessage(field, value.List().Get(i))
			}
		default:
			addMessage(field, value)
		}
		return err == nil
	})
	return data, err
}

func unmarshalOddText(data []byte, message protoreflect.Message) (err error) {
	for len(data) > 0 && err == nil {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		_, _, tagSize := protowire.ConsumeTag(data)
		value, _ := protowire.ConsumeBytes(data[tagSize:size])
		field := message.Descriptor().Fields().ByNumber(number)
		known := field != nil && kind == protowire.BytesType
		switch {
		case known && field.Kind() == protoreflect.StringKind:
			message.Set(field, protoreflect.ValueOfString(string(value)))
		case !known || field.Message() == nil:
			err = proto.UnmarshalOptions{Merge: true}.Unmarshal(data[:size], message.Interface())
		case field.IsList():
			err = unmarshalOddText(value, message.Mutable(field).List().AppendMutable().Message())
		default:
			err = unmarshalOddText(value, message.Mutable(field).Message())
		}
		data = data[size:]
	}
	return err
}
