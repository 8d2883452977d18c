package delivery_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// stateOf returns the state and the reason of a delivery on the cluster "a", as in "DELIVERY_STATE_WAITING Sent".
func stateOf(h *hubtest.Hub, distribution string) string {
	delivery := h.Delivery(distribution, "a")
	return state(delivery.GetState(), delivery.GetReason())
}

func state(state towlinev1.DeliveryState, reason string) string {
	return fmt.Sprint(state, " ", reason)
}

func targeting(name, selector string) *towlinev1.ApplyDistributionRequest {
	req := hubtest.Distribution(name, "v1")
	req.Spec.Targets = &towlinev1.Targets{ClusterSelector: selector}
	return req
}

func TestAnAgentHearsOnlyWhatIsNewToIt(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(hubtest.Distribution("same", "v1"))
		h.Apply(hubtest.Distribution("changed", "v1"))
		agent.Received()
		agent.Connect()
		hubtest.Equal(t, len(agent.ReceivedAssignments()), 0)

		agent.Disconnect()
		h.Apply(hubtest.Distribution("changed", "v2"))
		h.Apply(hubtest.Distribution("changed", "v3"))
		hubtest.Equal(t, stateOf(h, "changed"), state(hubtest.Waiting, "ClusterOffline"))
		agent.Connect()
		hubtest.Equal(t, len(agent.ReceivedAssignments()), 1)
		hubtest.Equal(t, agent.Content("changed"), "v3")
	})
}

func TestASuspendedClusterIsSentNoAssignment(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Change("a", &towlinev1.ClusterChange{Mode: towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED})
		h.Apply(hubtest.Distribution("app", "v1"))
		hubtest.Equal(t, agent.Suspended(), true)
		hubtest.Equal(t, agent.Assignment("app"), nil)
		hubtest.Equal(t, stateOf(h, "app"), state(hubtest.Waiting, "ClusterSuspended"))

		h.Change("a", &towlinev1.ClusterChange{Mode: towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE})
		hubtest.Equal(t, agent.Suspended(), false)
		hubtest.Equal(t, agent.Content("app"), "v1")
	})
}

func TestAnAgentIsSentNoTermsThatItWouldIgnore(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		agent.Hello.Capabilities = []agentv1.Capability{agentv1.Capability_CAPABILITY_APPLY}
		agent.Connect()
		h.Apply(hubtest.Distribution("plain", "v1"))
		guarded := hubtest.Distribution("guarded", "v1")
		guarded.Spec.Rollout = &towlinev1.RolloutSpec{RevertIfCutOff: &durationpb.Duration{Seconds: 60}}
		h.Apply(guarded)
		hubtest.Equal(t, agent.Content("plain"), "v1")
		hubtest.Equal(t, agent.Assignment("guarded"), nil)
		hubtest.Equal(t, stateOf(h, "guarded"), state(hubtest.Waiting, "AgentTooOld"))

		agent.Hello.Capabilities = append(agent.Hello.Capabilities, agentv1.Capability_CAPABILITY_TERMS)
		agent.Connect()
		hubtest.Equal(t, agent.Content("guarded"), "v1")
	})
}

func TestAClusterThatIsFullIsSentNoMore(t *testing.T) {
	const most = 2000
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		for i := range most - 1 {
			agent.SetHolding(&agentv1.Holding{Distribution: fmt.Sprint("other-", i), Stamp: &agentv1.Stamp{Epoch: 7, Counter: 1}})
		}
		agent.Connect()
		h.Apply(hubtest.Distribution("last", "v1"))
		h.Apply(hubtest.Distribution("one-too-many", "v1"))
		hubtest.Equal(t, len(agent.Holdings()), most)
		hubtest.Equal(t, stateOf(h, "one-too-many"), state(hubtest.Waiting, "ClusterFull"))

		agent.SetHolding(&agentv1.Holding{Distribution: "more", Stamp: &agentv1.Stamp{Epoch: 7, Counter: 1}})
		hubtest.Refused(t, agent.TryConnect(), codes.InvalidArgument, "over 2000 distributions")
	})
}

func TestRemovalsMustBeAllowed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a, b := h.Join("a", "env=prod"), h.Join("b", "env=prod")
		h.Apply(targeting("app", "env=prod"))

		req := targeting("app", "env=prdo")
		req.MaxRemovals = 1
		_, err := h.ApplyDistribution(t.Context(), req)
		hubtest.Refused(t, err, codes.FailedPrecondition, "app off 2 clusters (a, b)", "--max-removals 2")
		hubtest.Equal(t, rpcerr.Reason(err), towlinev1.ErrorReason_ERROR_REASON_TOO_MANY_REMOVALS)
		req.MaxRemovals = -1
		_, err = h.ApplyDistribution(t.Context(), req)
		hubtest.Refused(t, err, codes.InvalidArgument, "negative")
		h.Settle()
		hubtest.Equal(t, a.Content("app")+b.Content("app"), "v1v1")

		req.MaxRemovals = 2
		hubtest.Equal(t, fmt.Sprint(h.Apply(req).GetRemovedClusters()), "[a b]")
		hubtest.Equal(t, a.Content("app")+b.Content("app"), "")
		hubtest.Equal(t, len(h.Deliveries("app", "")), 0)
	})
}

func TestWhatWasHeldIsForgottenWithItsAgent(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		old := h.Enroll("a")
		h.Apply(hubtest.Distribution("app", "v1"))
		for _, name := range []string{"app", "stranger"} {
			old.SetHolding(&agentv1.Holding{Distribution: name, Stamp: &agentv1.Stamp{Epoch: 7, Counter: 1000}})
		}
		old.Connect()
		hubtest.Equal(t, len(h.Events("Held")), 2)

		successor := h.NewAgent("a")
		hubtest.Check(t, successor.Enroll(h.JoinToken(&towlinev1.JoinToken{Cluster: "a", Replace: true})))
		successor.Connect()
		hubtest.Equal(t, successor.Content("app"), "v1")
		hubtest.Equal(t, h.Delivery("stranger", "a"), nil)
	})
}

func TestAPurgeAlsoTakesWhatNobodyAssigned(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		agent.SetHolding(&agentv1.Holding{Distribution: "stranger", Stamp: &agentv1.Stamp{Epoch: 7, Counter: 1000}})
		agent.Connect()
		resp, err := h.DeleteCluster(t.Context(), &towlinev1.DeleteClusterRequest{Name: "a", Purge: true})
		hubtest.Check(t, err)
		hubtest.Equal(t, len(resp.GetLeftDistributions()), 0)
		hubtest.Equal(t, len(agent.Holdings()), 0)
	})
}
