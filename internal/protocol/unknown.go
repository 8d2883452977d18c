package protocol

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// DiscardUnknown drops the fields of a message that this program does not know, at any depth, and
// reports whether there were any. They can be neither checked nor bounded, so they are not stored.
func DiscardUnknown(message proto.Message) (found bool) {
	_ = protorange.Range(message.ProtoReflect(), func(path protopath.Values) error {
		if m, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok && len(m.GetUnknown()) > 0 {
			m.SetUnknown(nil)
			found = true
		}
		return nil
	})
	return found
}
