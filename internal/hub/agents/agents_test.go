package agents_test

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol/condition"
)

func TestDeletingAClusterEndsItsLinkAndRevokesItsKey(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		_, err := h.DeleteCluster(t.Context(), &towlinev1.DeleteClusterRequest{Name: "a"})
		hubtest.Check(t, err)
		h.Settle()

		ended := agent.LinkError()
		_, checkErr := agent.Service().CheckKey(t.Context(), &agentv1.CheckKeyRequest{})
		for _, err := range []error{ended, checkErr, agent.TryConnect(), agent.Renew()} {
			hubtest.RefusedFor(t, err, codes.Unauthenticated, "KEY_REVOKED", "the cluster a was deleted", "towline join")
		}
		hubtest.EqualList(t, h.ClusterNames())
	})
}

func TestANewLinkDisplacesOneThatHasGoneSilent(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		old := h.Join("a")
		old.SetSilent(true)
		fresh := old.Clone()
		fresh.Connect()
		hubtest.Refused(t, old.LinkError(), codes.Aborted, "a newer link of this cluster has taken over")

		// The end of the old link says nothing about the cluster.
		hubtest.Equal(t, h.Condition("a", condition.Connected).GetStatus(), condition.True)
		hubtest.EqualList(t, h.EventMessages("Disconnected"))
		h.Apply(hubtest.Distribution("web", "v1"))
		hubtest.Equal(t, fresh.Content("web"), "v1")
	})
}

func TestAMalformedHelloIsRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		stamp := &agentv1.Stamp{Counter: 1}
		for _, holding := range []*agentv1.Holding{
			{Distribution: "Web", Stamp: stamp},
			{Distribution: "web"},
			{Distribution: "web", Stamp: stamp, Uid: strings.Repeat("x", 257)},
			{Distribution: "web", Stamp: stamp, Content: make([]byte, 65)},
		} {
			agent.Hello.Holdings = []*agentv1.Holding{holding}
			hubtest.Invalid(t, agent.TryConnect(), "holdings", "a holding has no valid name, UID, stamp and content")
		}
		agent.Hello.Holdings = slices.Repeat([]*agentv1.Holding{{Distribution: "web", Stamp: stamp}}, 2001)
		hubtest.Invalid(t, agent.TryConnect(), "holdings", "over 2000 distributions")

		hubtest.Equal(t, h.Condition("a", condition.Connected).GetReason(), "NeverConnected")
	})
}

func TestWhatAnAgentReportsIsClipped(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		long := strings.Repeat("x", 2000)
		problem := &towlinev1.ObjectStatus{ApiVersion: long, Kind: long, Namespace: long, Name: long, Reason: long, Message: long}
		holding := agent.Holding("web")
		holding.Status = hubtest.Status(hubtest.Failed, long)
		holding.Status.Problems = slices.Repeat([]*towlinev1.ObjectStatus{problem}, 10)
		agent.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: holding}})

		delivery := h.Delivery("web", "a")
		hubtest.Equal(t, len(delivery.GetProblems()), 5)
		stored := delivery.GetProblems()[0]
		for _, field := range []string{
			delivery.GetReason(), stored.GetApiVersion(), stored.GetKind(), stored.GetNamespace(), stored.GetName(), stored.GetReason(),
		} {
			hubtest.Equal(t, len(field), 256)
		}
		hubtest.Equal(t, len(delivery.GetMessage()), 512)
		hubtest.Equal(t, len(stored.GetMessage()), 512)
	})
}
