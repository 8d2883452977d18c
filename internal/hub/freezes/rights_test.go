package freezes_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/test/expect"
)

func past(req *towlinev1.ApplyDistributionRequest, freezes ...string) *towlinev1.ApplyDistributionRequest {
	req.PastFreezes = freezes
	return req
}

func newUser(t *testing.T, h *hubtest.Hub, fields string) *hubtest.Client {
	return h.NewUser(hubtest.FromYAML(t, &towlinev1.User{}, "{"+fields+"}"))
}

func listed(t *testing.T, c *hubtest.Client, filter string) string {
	t.Helper()
	resp, err := c.ListFreezes(t.Context(), hubtest.FromYAML(t, &towlinev1.ListFreezesRequest{}, "{"+filter+"}"))
	hubtest.Check(t, err)
	return strings.Join(hubtest.Map(resp.GetFreezes(), (*towlinev1.Freeze).GetName), " ")
}

func TestPassingIsForOneRevisionAndIsRecorded(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a, b := h.Join("a"), h.Join("b")
		h.Apply(hubtest.Distribution("web", "v1"))
		freeze(t, h, "sale", everywhere)
		freeze(t, h, "audit", onA)
		editor := newUser(t, h, "name: eve, role: ROLE_EDITOR")
		hubtest.Refused(t, editor.ApplyError(past(hubtest.Distribution("web", "fix"), "sale")), codes.PermissionDenied, "its author, admin")
		hubtest.Refused(t, h.ApplyError(past(hubtest.Distribution("web", "fix"), "typo")), codes.NotFound, `no freeze "typo"`)

		h.Apply(past(hubtest.Distribution("web", "fix"), "sale"))
		hubtest.Equal(t, a.Content("web")+" "+b.Content("web")+" "+shown(h, "web", "a"), "v1 fix waiting ChangeFreeze audit")
		hubtest.EqualList(t, h.EventMessages("FreezePassed"), "revision 2: let past the freeze sale")
		revisions, err := h.ListRevisions(t.Context(), &towlinev1.ListRevisionsRequest{Distribution: "web"})
		hubtest.Check(t, err)
		hubtest.EqualList(t, revisions.GetRevisions()[0].GetPastFreezes(), "sale")
		var trail string
		for _, record := range h.Audit(&towlinev1.ListAuditRecordsRequest{}) {
			trail += record.GetAction() + " " + record.GetResource() + " " + record.GetMessage() + "\n"
		}
		expect.Contains(t, trail, "let past the freeze sale", "CreateFreeze freeze/sale created the freeze sale")

		// A new freeze of the same name is not passed.
		thaw(t, h, "sale")
		freeze(t, h, "sale", everywhere)
		thaw(t, h, "audit")
		hubtest.Equal(t, a.Content("web"), "v1")
		h.Apply(hubtest.Distribution("web", "v3"))
		hubtest.Equal(t, b.Content("web"), "fix")
	})
}

func TestPassingLetsGoOnlyTheSecretsThatWaitThen(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.SetSecret("a", "db", "1")
		h.Apply(withSecret("v1"))
		freeze(t, h, "sale", onA)
		h.SetSecret("a", "db", "2")
		h.Apply(past(withSecret("v1"), "sale"))
		hubtest.Equal(t, shown(h, "web", "a"), "healthy")
		h.SetSecret("a", "db", "3")
		hubtest.Equal(t, shown(h, "web", "a"), "waiting ChangeFreeze sale")
	})
}

func TestAHotfixDoesNotWaitForItsDependencysFrozenChange(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		web := func(version string) *towlinev1.ApplyDistributionRequest {
			req := hubtest.Distribution("web", version)
			req.Spec.DependsOn = []string{"db"}
			return req
		}
		h.Apply(hubtest.Distribution("db", "v1"))
		h.Apply(web("v1"))
		freeze(t, h, "db", onA+", distributions: [db]")
		h.Apply(hubtest.Distribution("db", "v2"))
		h.Apply(web("v2"))
		hubtest.Equal(t, h.Delivery("web", "a").GetMessage(), "it depends on db, which waits for a freeze there")
		freeze(t, h, "sale", onA)
		h.Apply(past(web("fix"), "sale"))
		hubtest.Equal(t, a.Content("db")+" "+a.Content("web"), "v1 fix")
	})
}

func TestAnOperatorFreezesOnlyTheirClustersForAWeek(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a, b := h.Join("a", "region=eu"), h.Join("b", "region=us")
		h.Apply(hubtest.Distribution("web", "v1"))
		operator := newUser(t, h, "name: olga, role: ROLE_OPERATOR, clusterSelector: region=eu")
		week := ", endTime: " + in(7*24*time.Hour)
		try := func(fields string) error { return tryFreeze(t, operator, described(t, "stock", fields)) }
		hubtest.Refused(t, try(onA), codes.PermissionDenied, "within seven days")
		hubtest.Refused(t, try(onA+", endTime: "+in(8*24*time.Hour)), codes.PermissionDenied, "within seven days")
		hubtest.Refused(t, try(onA+week+webAt+"1"), codes.PermissionDenied, "needs the role editor")
		hubtest.Refused(t, try("targets: {clusterNames: [b]}"+week), codes.NotFound, `no cluster "b"`)
		hubtest.Check(t, try(everywhere+week))
		hubtest.Refused(t, try(everywhere+week), codes.AlreadyExists)

		h.Apply(hubtest.Distribution("web", "v2"))
		hubtest.Equal(t, a.Content("web")+b.Content("web"), "v1v2")
		request := &towlinev1.DeleteFreezeRequest{Name: "stock"}
		_, err := newUser(t, h, "name: eve, role: ROLE_EDITOR").DeleteFreeze(t.Context(), request)
		hubtest.Refused(t, err, codes.PermissionDenied, "its author, olga")
		_, err = newUser(t, h, "name: uma, role: ROLE_OPERATOR, clusterSelector: region=us").DeleteFreeze(t.Context(), request)
		hubtest.Refused(t, err, codes.NotFound)
		_, err = operator.DeleteFreeze(t.Context(), request)
		hubtest.Check(t, err)
	})
}

func TestScopesAndTeamsBoundWhatIsCoveredAndSeen(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a", "region=eu")
		h.Join("b", "region=us")
		team := newUser(t, h, "name: shop, role: ROLE_EDITOR, namespaces: [shop]")
		cart := hubtest.Distribution("cart", "v1")
		cart.Spec.Namespace = "shop"
		hubtest.Check(t, tryFreeze(t, team, described(t, "shop", everywhere)))
		team.Apply(cart)
		h.Apply(hubtest.Naming("a", "web", "v1"))
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "cart", "a"), "v1 waiting ChangeFreeze shop")
		hubtest.Refused(t, tryFreeze(t, team, described(t, "pin", onA+webAt+"1")), codes.NotFound, "no distribution")

		freeze(t, h, "both", "targets: {clusterNames: [a, b]}")
		freeze(t, h, "us", "targets: {clusterSelector: region=us}")
		freeze(t, h, "web", everywhere+", distributions: [web]")
		eu := newUser(t, h, "name: eu, role: ROLE_VIEWER, clusterSelector: region=eu")
		hubtest.Equal(t, listed(t, eu, ""), "both shop")
		hubtest.Equal(t, listed(t, eu, "cluster: b"), "")
		hubtest.Equal(t, listed(t, team, ""), "both shop us")
		hubtest.Equal(t, listed(t, team, "distribution: web"), listed(t, team, "distribution: absent"))
		hubtest.Equal(t, listed(t, newUser(t, h, "name: bank, role: ROLE_VIEWER, namespaces: [bank]"), ""), "both us")
		hubtest.Equal(t, listed(t, h.Client, "distribution: web"), "both web")
		hubtest.Equal(t, listed(t, h.Client, "cluster: a, pageSize: 2"), "both shop")

		both, err := eu.GetFreeze(t.Context(), &towlinev1.GetFreezeRequest{Name: "both"})
		hubtest.Check(t, err)
		hubtest.EqualList(t, both.GetTargets().GetClusterNames(), "a")
		hubtest.Equal(t, both.GetClusterCount(), 1)
		_, err = eu.GetFreeze(t.Context(), &towlinev1.GetFreezeRequest{Name: "us"})
		hubtest.Refused(t, err, codes.NotFound)
	})
}

func TestAnEditorCannotRelabelAClusterOutOfAnothersFreeze(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a", "env=prod")
		freeze(t, h, "sale", "targets: {clusterSelector: env=prod}")
		editor := newUser(t, h, "name: eve, role: ROLE_EDITOR, manageClusters: true")
		_, err := editor.TryApplySet(editor.Set("").With(hubtest.ClusterFile("a", "env=test")))
		hubtest.Refused(t, err, codes.PermissionDenied, "out of the freeze sale")
		_, err = editor.TryApplySet(editor.Set("").With(hubtest.ClusterFile("a", "env=prod", "size=large")))
		hubtest.Check(t, err)
	})
}
