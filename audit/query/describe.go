package query

import (
	"encoding/hex"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"gw/channels/printable"
	gwv1 "gw/proto/gw/v1"
)

// Describe returns a record as a JSON object for people: text as text, hashes in hex, times in RFC 3339.
func Describe(record *gwv1.Record) map[string]any { return describeMessage(record.ProtoReflect()) }

func describeMessage(message protoreflect.Message) map[string]any {
	object := map[string]any{}
	for field, value := range message.Range {
		switch name := string(field.Name()); {
		case field.IsMap():
			labels := map[string]string{}
			for key, label := range value.Map().Range {
				labels[key.String()] = label.String()
			}
			object[name] = labels
		case field.IsList():
			items := make([]any, value.List().Len())
			for i := range items {
				items[i] = describeValue(field, value.List().Get(i))
			}
			object[name] = items
		default:
			object[name] = describeValue(field, value)
		}
	}
	return object
}

func describeValue(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch name := string(field.Name()); field.Kind() {
	case protoreflect.MessageKind:
		return describeMessage(value.Message())
	case protoreflect.EnumKind:
		return gwv1.Word(dynamicpb.NewEnumType(field.Enum()).New(value.Enum()))
	case protoreflect.Sfixed64Kind:
		return time.Unix(0, value.Int()).UTC()
	case protoreflect.BytesKind:
		if id, err := uuid.FromBytes(value.Bytes()); err == nil && name == "action_id" {
			return id
		}
		if strings.HasSuffix(name, "hash") || strings.HasSuffix(name, "digest") {
			return hex.EncodeToString(value.Bytes())
		}
		return printable.UTF8(value.Bytes())
	default:
		return value.Interface()
	}
}
