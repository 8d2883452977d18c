package delivery_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func depending(name string, dependsOn ...string) *towlinev1.ApplyDistributionRequest {
	req := hubtest.Distribution(name, "v1")
	req.Spec.DependsOn = dependsOn
	return req
}

func TestADistributionWaitsUntilItsDependencyIsHealthy(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		agent.SetOutcome(hubtest.Progressing, "ImagePullBackOff")
		h.Apply(targeting("base", "env=prod"))
		h.Apply(depending("app", "base"))
		hubtest.Equal(t, h.Delivery("app", "a").GetMessage(), "it depends on base, which the cluster is no target of")

		h.Label("a", "env=prod")
		hubtest.Equal(t, h.Delivery("app", "a").GetMessage(), "it depends on base, which is not healthy there")
		hubtest.Equal(t, agent.Assignment("app"), nil)

		agent.Report("base", hubtest.Healthy, "")
		hubtest.Equal(t, agent.Content("app"), "v1")
	})
}

func TestADependencyLeavesLast(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(hubtest.Distribution("base", "v1"))
		h.Apply(depending("app", "base"))
		resp, err := h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "base"})
		hubtest.Check(t, err)
		hubtest.Equal(t, fmt.Sprint(resp.GetDependents()), "[app]")

		agent.SetManual(true)
		h.Delete("app")
		hubtest.Equal(t, stateOf(h, "base"), state(hubtest.Removing, "AwaitingDependents"))
		hubtest.Equal(t, agent.Assignment("base").GetRemove(), nil)

		agent.SetManual(false)
		agent.ConfirmRemoval("app")
		hubtest.Equal(t, len(agent.Holdings()), 0)
		hubtest.Equal(t, h.Distribution("base"), nil)
	})
}

func TestAnOrphaningWaitsForNoDependent(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.Apply(hubtest.Distribution("base", "v1"))
		h.Apply(depending("app", "base"))
		_, err := h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "base", Orphan: true})
		hubtest.Check(t, err)
		h.Settle()
		hubtest.Equal(t, h.Distribution("base"), nil)
		hubtest.Equal(t, len(h.Events("Orphaned")), 1)
	})
}

func TestADependencyMustExistAndFormNoCycle(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		_, err := h.ApplyDistribution(t.Context(), depending("app", "base"))
		hubtest.Refused(t, err, codes.InvalidArgument, "no distribution base")

		ann := h.NewUser(&towlinev1.User{Name: "ann", Role: towlinev1.Role_ROLE_EDITOR, ClusterSelector: "env=test"})
		ann.Apply(hubtest.Distribution("base", "v1"))
		h.Apply(depending("hidden", "base"))
		ann.Apply(hubtest.Distribution("app", "v1"))
		h.Apply(depending("app", "hidden"))
		_, err = h.ApplyDistribution(t.Context(), depending("base", "app"))
		hubtest.Refused(t, err, codes.InvalidArgument, "base → app → hidden → base")
		_, err = ann.ApplyDistribution(t.Context(), depending("base", "app"))
		hubtest.Refused(t, err, codes.InvalidArgument, "base → app → another → base")
	})
}
