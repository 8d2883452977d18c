package wire

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func TestAMessageIsBoundedByItsFields(t *testing.T) {
	nested := &towlinev1.Node{Capacity: &towlinev1.Resources{Pods: 1}}
	for name, c := range map[string]struct {
		report  *agentv1.NodeReport
		refused bool
	}{
		"the largest cluster": {&agentv1.NodeReport{Names: slices.Repeat([]string{strings.Repeat("n", 63)}, 20_000)}, false},
		"empty nodes":         {&agentv1.NodeReport{Updated: slices.Repeat([]*towlinev1.Node{{}}, 70_000)}, true},
		"nested fields":       {&agentv1.NodeReport{Updated: slices.Repeat([]*towlinev1.Node{nested}, 30_000)}, true},
	} {
		sent := &agentv1.AgentMessage{Message: &agentv1.AgentMessage_Nodes{Nodes: c.report}}
		data, err := proto.Marshal(sent)
		if err != nil {
			t.Fatal(err)
		}
		got := &Metered{Message: &agentv1.AgentMessage{}}
		err = Codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(data[:9]), mem.SliceBuffer(data[9:])}, got)
		if (err != nil) != c.refused || proto.Equal(got.Message, sent) == c.refused || got.Bytes != len(data) {
			t.Errorf("%s: %d of %d bytes, and %v", name, got.Bytes, len(data), err)
		}
	}
}
