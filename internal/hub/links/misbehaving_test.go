package links_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func nodesNamed(count int, name string) *agentv1.AgentMessage {
	report := &agentv1.NodeReport{Updated: slices.Repeat([]*towlinev1.Node{{Name: name}}, count)}
	return &agentv1.AgentMessage{Message: &agentv1.AgentMessage_Nodes{Nodes: report}}
}

func TestABadReportEndsOnlyItsOwnLink(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		bystander, rogue := h.Join("bystander"), h.Enroll("rogue")
		for want, message := range map[string]*agentv1.AgentMessage{
			"larger than max":        {Message: &agentv1.AgentMessage_Facts{Facts: &agentv1.Facts{Vendor: strings.Repeat("x", 5<<20)}}},
			"over 65536 fields":      nodesNamed(70_000, ""),
			"a node has no valid":    nodesNamed(1, "a\x00"),
			"a status has no valid":  {Message: &agentv1.AgentMessage_Holding{Holding: &agentv1.Holding{Distribution: "\x00"}}},
			"a removal has no valid": {Message: &agentv1.AgentMessage_Removed{Removed: &agentv1.Removed{}}},
		} {
			rogue.Connect()
			rogue.Send(message)
			hubtest.Contains(t, status.Convert(rogue.LinkError()).Message(), want)
		}
		hubtest.Equal(t, h.Metric(`towline_links_closed_total{cause="invalid"}`), 5)

		h.Apply(hubtest.Distribution("app", "v1"))
		hubtest.Equal(t, bystander.Content("app"), "v1")
		for _, event := range h.Events("Disconnected") {
			hubtest.Equal(t, event.GetCluster(), "rogue")
		}
	})
}

func TestALinkOpensOnlyWithAValidHello(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		link, err := agent.Service().Connect(t.Context())
		hubtest.Check(t, err)
		hubtest.Check(t, link.Send(nodesNamed(1, "node")))
		_, err = link.Recv()
		hubtest.Refused(t, err, codes.InvalidArgument, "must open with Hello")

		agent.SetHolding(&agentv1.Holding{Distribution: "no-stamp"})
		hubtest.Refused(t, agent.TryConnect(), codes.InvalidArgument, "a holding has no valid")
		hubtest.Equal(t, len(h.Events("Connected")), 0)
	})
}

func TestAFloodIsSlowedDown(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		bystander, rogue := h.Join("bystander"), h.Join("rogue")
		h.Apply(hubtest.Distribution("app", "v1"))
		started := time.Now()
		repairs := &agentv1.Repairs{Repairs: slices.Repeat([]*agentv1.Repair{{Distribution: "app"}}, 100)}
		for range 100 {
			rogue.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Repairs{Repairs: repairs}})
		}
		hubtest.Equal(t, h.Metric("towline_agent_throttled_total") > 1, true)

		h.Apply(hubtest.Distribution("other", "v1"))
		hubtest.Equal(t, h.Delivery("other", bystander.Name).GetState(), hubtest.Healthy)
		stored, allowed := len(h.Events("DriftRepaired")), 5000+100*time.Since(started).Seconds()
		if stored < 4000 || float64(stored) > allowed || allowed >= 100*100 {
			t.Errorf("%d repairs were stored, and the allowance covers %.0f", stored, allowed)
		}
	})
}

func TestStreamsThatSayNothingAreBoundedInNumber(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		conn := h.Join("rogue").Dial()
		firstToEnd := func(method string) error {
			ended := make(chan error, 100)
			for range cap(ended) {
				stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
				hubtest.Check(t, err)
				go func() { ended <- stream.RecvMsg(&emptypb.Empty{}) }()
			}
			return <-ended
		}
		hubtest.Refused(t, firstToEnd(agentv1.AgentService_Tunnel_FullMethodName), codes.NotFound)
		hubtest.Refused(t, firstToEnd(agentv1.AgentService_Connect_FullMethodName), codes.ResourceExhausted)
		hubtest.Equal(t, h.Metric(`towline_link_calls_total{code="ResourceExhausted"}`) > 0, true)
	})
}
