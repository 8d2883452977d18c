package distributions_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/window"
)

const (
	oneWindow  = `windows: {windows: [{from: "01:00", to: "05:00"}]}`
	twoWindows = `windows: {windows: [{from: "01:00", to: "05:00"}, {days: [WEEKDAY_SUNDAY], from: "00:00", to: "24:00"}]}`
)

// rolled returns the distribution web, with rollout settings that are written in YAML.
func rolled(t *testing.T, content, rollout string) *towlinev1.ApplyDistributionRequest {
	t.Helper()
	req := hubtest.Distribution("web", content)
	req.Spec.Rollout = hubtest.FromYAML(t, &towlinev1.RolloutSpec{}, "{"+rollout+"}")
	return req
}

// joinReleased connects an agent that has only the capabilities of the first release.
func joinReleased(h *hubtest.Hub, name string) *hubtest.Agent {
	agent := h.Enroll(name)
	agent.Hello.Capabilities = []agentv1.Capability{agentv1.Capability_CAPABILITY_APPLY, agentv1.Capability_CAPABILITY_TERMS}
	agent.Connect()
	return agent
}

func upgrade(agent *hubtest.Agent) {
	agent.Disconnect()
	agent.Hello.Capabilities = protocol.Capabilities()
	agent.Connect()
}

// windowsOf returns the windows and the zone of an agent's newest order.
func windowsOf(agent *hubtest.Agent, distribution string) string {
	terms := agent.Assignment(distribution).GetTerms()
	return strings.TrimSpace(window.FormatAll(window.OfTerms(terms)) + " " + terms.GetTimeZone())
}

// reportPull reports on the newest order as an agent does that has not taken it.
func reportPull(agent *hubtest.Agent, state towlinev1.DeliveryState, reason string, pulled, total int32) {
	order := agent.Assignment("web")
	agent.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: &agentv1.Holding{
		Distribution: "web", Uid: order.GetUid(), Stamp: order.GetStamp(),
		Status: &agentv1.HoldingStatus{State: state, Reason: reason, Pull: &towlinev1.PullProgress{Pulled: pulled, Total: total}},
	}}})
}

func TestEachClusterIsGivenItsOwnWindows(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop, lab := h.Join("shop"), h.Join("lab")
		shop.SetManual(true)
		h.ChangeYAML("shop", "{timeZone: Europe/Oslo, "+twoWindows+"}")
		warnings := h.Apply(rolled(t, "v1", "clusterWindows: true")).GetWarnings()
		hubtest.Contains(t, strings.Join(warnings, "\n"), "no window is set for lab, so", "--window 'Mon-Sat 23:00-05:00'")
		hubtest.Equal(t, windowsOf(shop, "web"), "01:00-05:00; Sun 00:00-24:00 Europe/Oslo")
		hubtest.Equal(t, windowsOf(lab, "web"), "")

		h.ChangeYAML("shop", "{timeZone: Asia/Tokyo, "+oneWindow+"}")
		hubtest.Equal(t, windowsOf(shop, "web"), "01:00-05:00 Asia/Tokyo")
		h.ChangeYAML("shop", "{windows: {}}")
		hubtest.Equal(t, windowsOf(shop, "web"), "")

		stamp := lab.Assignment("web").GetStamp().GetCounter()
		h.ChangeYAML("lab", "{"+oneWindow+"}") // It has started, so it need not hear of that.
		hubtest.Equal(t, lab.Assignment("web").GetStamp().GetCounter(), stamp)

		err := h.ApplyError(rolled(t, "v1", `clusterWindows: true, window: {from: "01:00", to: "02:00"}`))
		hubtest.Invalid(t, err, "spec.rollout.window", "not both")
	})
}

func TestIgnoringAClustersWindowsFreesOnlyWhatWaitsThen(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop, other := h.Join("shop"), h.Join("other")
		for _, agent := range []*hubtest.Agent{shop, other} {
			agent.SetManual(true)
			h.ChangeYAML(agent.Name, "{"+oneWindow+"}")
		}
		h.Apply(rolled(t, "v1", "clusterWindows: true"))
		now := func() int32 {
			req := &towlinev1.BatchUpdateClustersRequest{Name: "shop", Change: &towlinev1.ClusterChange{IgnoreWindows: true}}
			resp, err := h.BatchUpdateClusters(t.Context(), req)
			hubtest.Check(t, err)
			h.Settle()
			return resp.GetHastenedCount()
		}
		hubtest.Equal(t, now(), 1)
		hubtest.Equal(t, shop.Assignment("web").GetTerms(), nil)
		hubtest.Equal(t, windowsOf(other, "web"), "01:00-05:00")
		hubtest.Equal(t, now(), 0)
		hubtest.EqualList(t, h.EventMessages("WindowsIgnored"), "1 distribution let go without waiting for a window")
		audited := hubtest.Map(h.Audit(&towlinev1.ListAuditRecordsRequest{}), (*towlinev1.AuditRecord).String)
		hubtest.Contains(t, strings.Join(audited, "\n"), "without waiting for a window")

		h.Label("shop", "size=large")
		hubtest.Equal(t, windowsOf(shop, "web"), "")
		h.Apply(rolled(t, "v2", "clusterWindows: true"))
		hubtest.Equal(t, windowsOf(shop, "web"), "01:00-05:00")
	})
}

func TestIgnoringWindowsCoversTheChangeThatItComesWith(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop := h.Join("shop")
		h.ChangeYAML("shop", "{"+oneWindow+"}")
		req := rolled(t, "${cluster.labels.size:-small}", "clusterWindows: true")
		req.Spec.Substitute = true
		h.Apply(req)
		shop.SetManual(true)

		h.ChangeYAML("shop", "{setLabels: {size: large}, ignoreWindows: true}")
		hubtest.Equal(t, h.Delivery("web", "shop").GetState(), hubtest.Waiting)
		hubtest.Equal(t, windowsOf(shop, "web"), "")
		h.ChangeYAML("shop", "{setLabels: {size: huge}}")
		hubtest.Equal(t, windowsOf(shop, "web"), "01:00-05:00")
	})
}

func TestAnOlderAgentGetsOneWindowAndWaitsWithSeveral(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		old := joinReleased(h, "old")
		old.SetManual(true)
		h.ChangeYAML("old", "{"+oneWindow+"}")
		h.Apply(rolled(t, "v1", "clusterWindows: true"))
		hubtest.Equal(t, windowsOf(old, "web"), "01:00-05:00")

		h.ChangeYAML("old", "{"+twoWindows+"}")
		hubtest.Equal(t, h.Delivery("web", "old").GetReason(), "AgentTooOld")
		hubtest.Contains(t, h.Delivery("web", "old").GetMessage(), "too old for several windows")
		_, err := old.Fetch(&agentv1.FetchContentRequest{Distribution: "web", Content: old.Assignment("web").GetHold().GetContent()})
		hubtest.Refused(t, err, codes.PermissionDenied) // It must not start in the window that it was told before.

		agents := rolled(t, "v1", "clusterWindows: true")
		agents.Name = "towline-agent"
		h.Apply(agents)
		hubtest.Equal(t, windowsOf(old, "towline-agent"), "01:00-05:00")
		agents.Spec.Rollout.PrePull = true
		hubtest.Invalid(t, h.ApplyError(agents), "spec.rollout.pre_pull", "spec.rollout.prePull")

		upgrade(old)
		hubtest.Equal(t, windowsOf(old, "web"), "01:00-05:00; Sun 00:00-24:00")
	})
}

func TestAPullIsShownAndDoesNotTimeOut(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop, old := h.Join("shop"), joinReleased(h, "old")
		shop.SetManual(true)
		h.Apply(rolled(t, "v1", "prePull: true, timeout: 10s"))
		hubtest.Equal(t, shop.Assignment("web").GetTerms().GetPrePull(), true)
		hubtest.Equal(t, old.Assignment("web"), nil)
		hubtest.Contains(t, h.Delivery("web", "old").GetMessage(), "too old to pull images")

		reportPull(shop, hubtest.Waiting, protocol.ReasonPulling, 9, 4)
		hubtest.EqualMessage(t, h.Delivery("web", "shop").GetPull(), "{pulled: 4, total: 4}")
		reportPull(shop, hubtest.Waiting, protocol.ReasonPulling, -1, 4)
		hubtest.EqualMessage(t, h.Delivery("web", "shop").GetPull(), "{total: 4}")
		h.Advance(time.Minute)
		hubtest.Equal(t, h.Rollout("web").GetReason(), protocol.ReasonDeferred)
		hubtest.Equal(t, h.Rollout("web").GetWaves()[0].GetDeferred(), 1)

		shop.Report("web", hubtest.Healthy, "")
		h.Advance(time.Second)
		hubtest.Equal(t, h.Delivery("web", "shop").GetPull(), nil)
		hubtest.Equal(t, h.Rollout("web").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE)
	})
}

func TestOnlyAClusterThatHasStartedRollsBackAtOnce(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		const settings = `prePull: true, onFailure: FAILURE_ACTION_ROLLBACK, window: {from: "01:00", to: "05:00"}`
		untouched, started := h.Join("untouched"), h.Join("started")
		h.Apply(rolled(t, "v1", settings))
		h.Advance(time.Second)
		untouched.SetManual(true)
		h.Apply(rolled(t, "v2", settings))
		reportPull(untouched, hubtest.Failed, protocol.ReasonPullFailed, 0, 1)
		h.Advance(20 * time.Second)

		hubtest.Contains(t, strings.Join(h.EventMessages("RolloutFailed"), ""), "rolling back to revision 1", "untouched")
		hubtest.EqualMessage(t, started.Assignment("web").GetTerms(), "{rollback: true, releaseAdopted: true}")
		hubtest.Equal(t, h.Delivery("web", "untouched").GetRevision(), 1)
		hubtest.Equal(t, untouched.Assignment("web").GetTerms().GetRollback(), false)
		hubtest.Equal(t, windowsOf(untouched, "web"), "01:00-05:00")

		untouched.Report("web", hubtest.Healthy, "")
		h.Advance(time.Second)
		hubtest.Equal(t, h.Rollout("web").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_ROLLED_BACK)
	})
}

func TestTurningPrePullOffReachesAClusterWhosePullHasFailed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop := h.Join("shop")
		shop.SetManual(true)
		h.Apply(rolled(t, "v1", "prePull: true"))
		reportPull(shop, hubtest.Failed, protocol.ReasonPullFailed, 0, 1)
		h.Apply(hubtest.Distribution("web", "v1"))
		pulls := hubtest.Map(shop.ReceivedAssignments(), func(a *agentv1.Assignment) bool { return a.GetTerms().GetPrePull() })
		hubtest.EqualList(t, slices.Compact(pulls), true, false)
	})
}

func TestWhatIsFrozenKeepsItsWindow(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop := h.Join("shop")
		h.ChangeYAML("shop", "{"+oneWindow+"}")
		req := rolled(t, "${cluster.labels.size:-small}", "clusterWindows: true")
		req.Spec.Substitute = true
		h.Apply(req)
		freeze := &towlinev1.Freeze{Name: "sale", Reason: "the sale", Targets: &towlinev1.Targets{AllClusters: true}}
		_, err := h.CreateFreeze(t.Context(), &towlinev1.CreateFreezeRequest{Freeze: freeze})
		hubtest.Check(t, err)

		h.ChangeYAML("shop", "{setLabels: {size: large}, ignoreWindows: true}")
		hubtest.EqualList(t, h.EventMessages("WindowsIgnored"))
		_, err = h.DeleteFreeze(t.Context(), &towlinev1.DeleteFreezeRequest{Name: "sale"})
		hubtest.Check(t, err)
		h.Advance(time.Second)
		hubtest.Equal(t, len(shop.ReceivedAssignments()), 2)
		hubtest.Equal(t, windowsOf(shop, "web"), "01:00-05:00")
	})
}

// An older agent starts on a change of values without asking the hub.
func TestAnOlderAgentIsToldToDropWhatWaitsOnOutdatedTerms(t *testing.T) {
	substituting := func(t *testing.T, settings string) *towlinev1.ApplyDistributionRequest {
		req := rolled(t, "${cluster.labels.size:-small}", "clusterWindows: true"+settings)
		req.Spec.Substitute = true
		return req
	}
	for name, outdate := range map[string]func(*testing.T, *hubtest.Hub){
		"several windows": func(_ *testing.T, h *hubtest.Hub) { h.ChangeYAML("old", "{"+twoWindows+"}") },
		"a pre-pull":      func(t *testing.T, h *hubtest.Hub) { h.Apply(substituting(t, ", prePull: true")) },
	} {
		t.Run(name, func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				old := joinReleased(h, "old")
				h.Apply(substituting(t, ""))
				h.Advance(time.Second)
				old.SetManual(true)
				h.ChangeYAML("old", "{setLabels: {size: large}, "+oneWindow+"}")
				outdate(t, h)
				hubtest.EqualMessage(t, old.Assignment("web").GetTerms(), "{withheld: true}")
				reportPull(old, hubtest.Waiting, protocol.ReasonWave, 0, 0)
				hubtest.Equal(t, h.Delivery("web", "old").GetReason(), "AgentTooOld")
				hubtest.Equal(t, len(old.ReceivedAssignments()), 3)

				upgrade(old)
				hubtest.Contains(t, windowsOf(old, "web"), "01:00-05:00")
			})
		})
	}
}
