package freezes_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/test/expect"
)

func tryThaw(t *testing.T, c *hubtest.Client, name string) error {
	_, err := c.DeleteFreeze(t.Context(), &towlinev1.DeleteFreezeRequest{Name: name})
	return err
}

func warningsOf(t *testing.T, c *hubtest.Client, name, fields string) string {
	t.Helper()
	resp, err := c.CreateFreeze(t.Context(), &towlinev1.CreateFreezeRequest{Freeze: described(t, name, fields)})
	hubtest.Check(t, err)
	return strings.Join(resp.GetWarnings(), "\n")
}

func TestALaterUserOfTheAuthorsNameIsNotTheAuthor(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a", "region=eu")
		h.Join("b", "region=us")
		first := newUser(t, h, "name: eve, role: ROLE_EDITOR")
		hubtest.Check(t, tryFreeze(t, first, described(t, "both", "targets: {clusterNames: [a, b]}")))
		hubtest.Check(t, tryFreeze(t, first, described(t, "us", "targets: {clusterNames: [b]}")))
		_, err := h.DeleteUser(t.Context(), &towlinev1.DeleteUserRequest{Name: "eve"})
		hubtest.Check(t, err)
		h.Advance(time.Second)

		second := newUser(t, h, "name: eve, role: ROLE_EDITOR, clusterSelector: region=eu")
		hubtest.Equal(t, listed(t, second, ""), "both")
		hubtest.Refused(t, tryThaw(t, second, "us"), codes.NotFound)
		hubtest.Refused(t, second.ApplyError(past(hubtest.Naming("a", "web", "v1"), "both")), codes.PermissionDenied, "an earlier user")
	})
}

func TestAnAuthorLiftsNoFreezeOutsideTheScopeThatTheyHaveNow(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a", "region=eu")
		eve := newUser(t, h, "name: eve, role: ROLE_EDITOR, clusterSelector: region=eu")
		hubtest.Check(t, tryFreeze(t, eve, described(t, "sale", onA)))
		moveTo := func(selector string) {
			_, err := h.UpdateUser(t.Context(), &towlinev1.UpdateUserRequest{Name: "eve", ClusterSelector: &selector})
			hubtest.Check(t, err)
			h.Settle()
		}
		moveTo("region=us")
		hubtest.Refused(t, tryThaw(t, eve, "sale"), codes.PermissionDenied, "wider scope")
		moveTo("region in (eu,us)")
		hubtest.Check(t, tryThaw(t, eve, "sale"))
	})
}

func TestAFreezeIsMadeUnderTheGrantThatCoversAllOfIt(t *testing.T) {
	hubtest.RunWithProvider(t, func(t *testing.T, h *hubtest.Hub) {
		a, b := h.Join("a", "region=eu"), h.Join("b", "region=us")
		h.Apply(hubtest.Distribution("web", "v1"))
		h.Grant("{name: cart, group: staff, rights: {role: ROLE_EDITOR, namespaces: [shop]}}")
		h.Grant("{name: eu, group: staff, rights: {role: ROLE_OPERATOR, clusterSelector: region=eu}}")
		h.Grant("{name: us, group: staff, rights: {role: ROLE_OPERATOR, clusterSelector: region=us}}")
		kim := h.Member("kim", "staff")
		day := ", endTime: " + in(24*time.Hour)
		hubtest.Equal(t, warningsOf(t, kim, "named", onA+day), "")
		hubtest.Equal(t, warningsOf(t, kim, "selected", "targets: {clusterSelector: region=us}"+day), "")
		expect.Contains(t, warningsOf(t, kim, "endless", onA), "only what the grant cart reaches")
		h.Apply(hubtest.Distribution("web", "v2"))
		hubtest.Equal(t, a.Content("web")+b.Content("web"), "v1v1")

		for _, name := range []string{"named", "selected", "endless"} {
			hubtest.Check(t, tryThaw(t, kim, name))
		}
	})
}

func TestAnOperatorLearnsOfNoDistributionThatIsOnlyElsewhere(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a", "region=eu")
		h.Join("b", "region=us")
		h.Apply(hubtest.Distribution("web", "v1"))
		h.Apply(hubtest.Naming("b", "merger", "v1"))
		freeze(t, h, "mixed", everywhere+", distributions: [web, merger]")
		freeze(t, h, "quiet", everywhere+", distributions: [merger]")
		freeze(t, h, "whole", everywhere)
		olga := newUser(t, h, "name: olga, role: ROLE_OPERATOR, clusterSelector: region=eu")
		hubtest.Equal(t, listed(t, olga, ""), "mixed whole")
		hubtest.Equal(t, listed(t, olga, "distribution: web"), "mixed whole")
		hubtest.Equal(t, listed(t, olga, "distribution: merger"), listed(t, olga, "distribution: absent"))
		mixed, err := olga.GetFreeze(t.Context(), &towlinev1.GetFreezeRequest{Name: "mixed"})
		hubtest.Check(t, err)
		hubtest.EqualList(t, mixed.GetDistributions(), "web")

		warnings := warningsOf(t, olga, "typo", onA+", distributions: [web, wbe], endTime: "+in(time.Hour))
		hubtest.Equal(t, warnings, "there is no distribution named wbe that you can read")
	})
}

func TestAScopedUserSeesTheEventsOfTheFreezesThatTheySee(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a", "region=eu")
		h.Join("b", "region=us")
		h.Apply(hubtest.Distribution("web", "v1"))
		times := ", startTime: " + in(time.Minute) + ", endTime: " + in(2*time.Minute)
		freeze(t, h, "both", "targets: {clusterNames: [a, b]}"+times)
		freeze(t, h, "us", "targets: {clusterSelector: region=us}"+times)
		freeze(t, h, "web", onA+", distributions: [web]"+times)
		freeze(t, h, "one", onA)
		thaw(t, h, "one")
		h.Advance(3 * time.Minute)

		eu := newUser(t, h, "name: eu, role: ROLE_VIEWER, clusterSelector: region=eu")
		seen := func(c *hubtest.Client, reason string) []string {
			return hubtest.Map(c.Events(reason), func(e *towlinev1.Event) string {
				return fmt.Sprint(e.GetFreeze().GetName(), e.GetFreeze().GetTargets().GetClusterNames(), e.GetCluster())
			})
		}
		hubtest.Equal(t, len(seen(eu, "FreezeCreated")), 2)
		hubtest.EqualList(t, seen(eu, "FreezeStarted"), "both[a]")
		hubtest.EqualList(t, seen(eu, "FreezeEnded"), "both[a]")
		hubtest.EqualList(t, seen(eu, "FreezeDeleted"), "one[a]a")
		hubtest.Equal(t, len(seen(h.Client, "FreezeEnded")), 3)
	})
}

func TestNewLabelsPinNothingOfOthersAndNameNoHiddenFreeze(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a", "region=eu", "tier=one")
		h.Apply(hubtest.Distribution("web", "v1"))
		h.Apply(hubtest.Distribution("web", "v2"))
		freeze(t, h, "old", "targets: {clusterSelector: tills=old}"+webAt+"1")
		freeze(t, h, "hidden", "targets: {clusterSelector: tier=one}, distributions: [db]")
		eve := newUser(t, h, "name: eve, role: ROLE_EDITOR, manageClusters: true, clusterSelector: region=eu")
		relabel := func(labels ...string) error {
			_, err := eve.TryApplySet(eve.Set("").With(hubtest.ClusterFile("a", labels...)))
			h.Settle()
			return err
		}
		hubtest.Refused(t, relabel("region=eu", "tier=one", "tills=old"), codes.PermissionDenied, "would pin there a distribution")
		hubtest.Refused(t, relabel("region=eu", "tier=two"), codes.PermissionDenied, "out of a freeze,")
		hubtest.Equal(t, a.Content("web"), "v2")
	})
}

func TestATeamPinsNoRevisionThatItCouldNotUndoTo(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.SetSecret("a", "db", "1")
		trusted := newUser(t, h, "name: tom, role: ROLE_EDITOR, namespaces: [shop], secrets: [db]")
		for _, req := range []*towlinev1.ApplyDistributionRequest{withSecret("v1"), hubtest.Distribution("web", "v2")} {
			req.Spec.Namespace = "shop"
			trusted.Apply(req)
		}
		other := newUser(t, h, "name: eve, role: ROLE_EDITOR, namespaces: [shop]")
		hubtest.Refused(t, tryFreeze(t, other, described(t, "old", onA+webAt+"1")), codes.PermissionDenied, "not among the secrets")
		hubtest.Check(t, tryFreeze(t, trusted, described(t, "old", onA+webAt+"1")))
	})
}

func TestADiffSaysThatFreezesWouldRefuseTheApply(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a", "env=prod")
		freeze(t, h, "sale", "targets: {clusterSelector: env=prod}")
		eve := newUser(t, h, "name: eve, role: ROLE_EDITOR, manageClusters: true")
		refusals := func(set hubtest.Set) string {
			answers, err := eve.TryDiffSet(set)
			hubtest.Check(t, err)
			return strings.Join(answers[0].GetSummary().GetRefusals(), "\n")
		}
		web := hubtest.Distribution("web", "v1")
		expect.Contains(t, refusals(eve.Set("pastFreezes: [sale]", web)), "only its author")
		expect.Contains(t, refusals(eve.Set("pastFreezes: [typo]", web)), `no freeze "typo"`)
		expect.Contains(t, refusals(eve.Set("").With(hubtest.ClusterFile("a", "env=test"))), "out of the freeze sale")

		stream, err := eve.DiffDistribution(t.Context(), &towlinev1.DiffDistributionRequest{Apply: past(web, "sale")})
		hubtest.Check(t, err)
		first, err := stream.Recv()
		hubtest.Check(t, err)
		expect.Contains(t, strings.Join(first.GetSummary().GetWarnings(), "\n"), "would be refused: only its author")
	})
}
