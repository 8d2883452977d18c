package web_test

import (
	"net/http"
	"net/url"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
)

func visitAs(t *testing.T, h *hubtest.Hub, user *towlinev1.User) visitor {
	return visitor{t, h, h.SignIn(h.NewUser(user).Token)}
}

func TestAnOperatorFreezesTheirStoreAndEndsTheFreeze(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		store := h.Join("oslo", "country=no")
		h.ChangeYAML("oslo", "{timeZone: Europe/Oslo}")
		h.Apply(hubtest.Distribution("app", "v1"))
		v := visitAs(t, h, &towlinev1.User{Name: "kim", Role: towlinev1.Role_ROLE_OPERATOR, ClusterSelector: "country=no"})
		hubtest.Contains(t, v.page("/fleet/oslo"), "Freeze…")
		hubtest.Contains(t, v.page("/freeze?cluster=oslo"), "Freeze oslo", "a time in Europe/Oslo")

		form := url.Values{"cluster": {"oslo"}, "name": {"count"}, "reason": {"<b>Counting"}, "until": {"soon"}}
		refused := h.BrowseWith(v.cookie, "/freezes", form)
		hubtest.Equal(t, refused.Code, http.StatusBadRequest)
		hubtest.Contains(t, refused.Body, "write it as in 4h", `value="&lt;b&gt;Counting"`)
		form.Set("until", "30d")
		hubtest.Contains(t, h.BrowseWith(v.cookie, "/freezes", form).Body, `role="alert"`, `value="30d"`)
		form.Set("until", "2000-01-02 18:00") // The test's clock starts with that year.
		hubtest.Equal(t, v.post("/freezes", form), http.StatusSeeOther)
		hubtest.Equal(t, v.post("/freezes", form), http.StatusSeeOther)
		form.Set("until", "3d")
		hubtest.Equal(t, v.post("/freezes", form), http.StatusConflict)

		h.Apply(hubtest.Distribution("app", "v2"))
		hubtest.Equal(t, store.Content("app"), "v1")
		hubtest.Contains(t, v.page("/fleet/oslo"), "until Sun 2000-01-02 18:00 CET", "/freezes/count/delete")
		hubtest.Contains(t, v.page("/freezes"), "until Sun 2000-01-02 17:00 UTC", "by kim")
		hubtest.Contains(t, visit(t, h).page("/distributions/app"), "Freezes and pins", "/freezes/count/delete")
		hubtest.Lacks(t, h.BrowseWith(v.cookie, "/freezes", nil).Body, "<b>Counting")

		viewer := visitAs(t, h, &towlinev1.User{Name: "lee", Role: towlinev1.Role_ROLE_VIEWER})
		hubtest.Lacks(t, viewer.page("/freezes"), "New freeze…", "End…")
		hubtest.Equal(t, viewer.post("/freezes/count/delete", url.Values{"next": {"/"}}), http.StatusForbidden)

		hubtest.Contains(t, v.page("/freezes/count/delete"), "1 waiting delivery is let go")
		hubtest.Equal(t, v.post("/freezes/count/delete", url.Values{"next": {"/"}}), http.StatusSeeOther)
		hubtest.Equal(t, v.post("/freezes/count/delete", url.Values{"next": {"/"}}), http.StatusSeeOther)
		hubtest.Equal(t, store.Content("app"), "v2")
		hubtest.Contains(t, v.page("/freezes"), "No freezes")
	})
}

func TestTheFormFreezesClustersByNameByLabelOrAll(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a", "env=prod")
		h.Join("b")
		h.Join("c")
		v := visit(t, h)
		create := func(name, which, clusters string) int {
			return v.post("/freezes", url.Values{"name": {name}, "reason": {"why"}, "which": {which}, "clusters": {clusters}})
		}
		hubtest.Equal(t, create("none", "selector", ""), http.StatusBadRequest)
		hubtest.Equal(t, create("both", "all", "a"), http.StatusBadRequest)
		hubtest.Equal(t, create("one", "selector", "env=prod"), http.StatusSeeOther)
		hubtest.Equal(t, create("two", "names", "a, b"), http.StatusSeeOther)
		hubtest.Equal(t, create("three", "all", ""), http.StatusSeeOther)
		hubtest.Contains(t, v.page("/freezes"), "(1 cluster)", "(2 clusters)", "(3 clusters)", "until it is deleted")
		hubtest.Lacks(t, v.page("/fleet/c"), "freeze-one", "freeze-two")
	})
}

func TestAClustersPageShowsItsWindowsItsFreezeOnSiteAndAPull(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.ChangeYAML("a", "{timeZone: Europe/Oslo, windows: {windows: [{days: [WEEKDAY_MONDAY], from: '23:00', to: '05:00'}]}}")
		agent.SetManual(true)
		h.Apply(withSpec(t, "v1", "{rollout: {clusterWindows: true, prePull: true}}"))
		pulling := hubtest.Status(towlinev1.DeliveryState_DELIVERY_STATE_WAITING, protocol.ReasonPulling)
		pulling.Pull = &towlinev1.PullProgress{Total: 4, Pulled: 3}
		order := agent.Assignment("app")
		holding := &agentv1.Holding{Distribution: "app", Uid: order.GetUid(), Stamp: order.GetStamp(), Status: pulling}
		agent.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: holding}})
		v := visit(t, h)
		hubtest.Contains(t, v.page("/distributions/app"), "3/4 images pulled", "each cluster's own", "Pre-pull")

		end := timestamppb.New(time.Date(2000, time.January, 2, 17, 0, 0, 0, time.UTC))
		agent.SetFacts(&agentv1.Facts{SiteFreeze: &towlinev1.SiteFreeze{EndTime: end, Reason: "New tills"}})
		hubtest.Contains(t, v.page("/fleet/a"),
			"Mon 23:00-05:00", "Mon 2000-01-03 23:00 CET", "frozen on site until Sun 2000-01-02 18:00 CET", "New tills")
	})
}

func TestARestartIsConfirmedAndHappensOnce(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.Apply(hubtest.Distribution("app", "v1"))
		v := visit(t, h)
		hubtest.Contains(t, v.page("/distributions/app"), `href="/distributions/app/restart"`)
		hubtest.Contains(t, v.page("/distributions/app/restart"), "Restart app?", "on 1 cluster")
		v.confirmTwice("/distributions/app/restart", "/distributions/app/restart", "app", "RolloutRestarted")
		hubtest.Contains(t, v.page("/distributions/app"), `<span class="tag">restart</span>`, `<td class="wide">restart`)
	})
}
