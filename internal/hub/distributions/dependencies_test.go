package distributions_test

import (
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func dependent(name string, dependsOn ...string) *towlinev1.ApplyDistributionRequest {
	req := hubtest.Distribution(name, "1")
	req.Spec.DependsOn = dependsOn
	return req
}

func TestACycleIsRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(dependent("a"))
		h.Apply(dependent("b", "a"))
		h.Apply(dependent("c", "b"))
		hubtest.Invalid(t, h.ApplyError(dependent("a", "c")), "spec.depends_on", "spec.dependsOn: these would wait for each other: a → c → b → a")
	})
}

func TestDependenciesDoNotShowAConfinedUserWhatTheyCannotSee(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		eve := h.NewUser(&towlinev1.User{Name: "eve", Role: hubtest.Editor, ClusterSelector: "region=north"})
		eve.Apply(dependent("a"))
		eve.Apply(dependent("c"))
		h.Apply(dependent("hidden", "a"))
		h.Apply(dependent("c", "hidden"))

		hubtest.Invalid(t, eve.ApplyError(dependent("a", "hidden")), "spec.depends_on", "there is no distribution hidden")
		hubtest.Invalid(t, eve.ApplyError(dependent("a", "c")), "spec.depends_on", "a → c → another → a")

		resp, err := eve.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "a"})
		hubtest.Check(t, err)
		hubtest.EqualList(t, resp.GetDependents())
	})
}

func TestADeletionNamesTheDependentsAndTakesNoNewOnes(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("site").SetManual(true)
		h.Apply(dependent("db"))
		h.Apply(dependent("shop", "db"))
		resp, err := h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "db"})
		hubtest.Check(t, err)
		hubtest.EqualList(t, resp.GetDependents(), "shop")
		hubtest.Invalid(t, h.ApplyError(dependent("blog", "db")), "spec.depends_on", "or it is being deleted")
	})
}
