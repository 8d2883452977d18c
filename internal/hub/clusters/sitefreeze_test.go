package clusters_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestAFreezeOnSiteIsShownUntilItsEnd(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		end := time.Now().Add(time.Minute).UTC()
		facts := &agentv1.Facts{SiteFreeze: &towlinev1.SiteFreeze{EndTime: timestamppb.New(end), Reason: "stock\ntaking"}}
		agent.SetFacts(facts)
		agent.SetFacts(facts)
		hubtest.Equal(t, h.Cluster("a").GetStatus().GetSiteFreeze().GetReason(), `stock\ntaking`)
		hubtest.EqualList(t, h.EventMessages("SiteFreezeStarted"), "frozen on site until "+end.Format(time.RFC3339)+`: stock\ntaking`)

		agent.Disconnect()
		hubtest.Equal(t, h.Cluster("a").GetStatus().GetSiteFreeze().GetEndTime().AsTime(), end)
		h.Advance(time.Minute)
		hubtest.Equal(t, h.Cluster("a").GetStatus().GetSiteFreeze(), nil)
		agent.Hello.Facts = &agentv1.Facts{}
		agent.Connect()
		hubtest.EqualList(t, h.EventMessages("SiteFreezeEnded"), "the freeze on site has ended")
	})
}

func TestAFreezeOnSiteWithNoValidEndIsAProblem(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		long := strings.Repeat("\x1b", 10_000)
		agent.SetFacts(&agentv1.Facts{SiteFreeze: &towlinev1.SiteFreeze{Reason: long, Problem: long, EndTime: timestamppb.Now()}})
		got := h.Cluster("a").GetStatus().GetSiteFreeze()
		hubtest.Equal(t, len(got.GetReason()), 256)
		hubtest.Equal(t, len(got.GetProblem()), 512)
		hubtest.Lacks(t, got.GetReason()+got.GetProblem(), "\x1b")

		agent.SetFacts(&agentv1.Facts{SiteFreeze: &towlinev1.SiteFreeze{EndTime: &timestamppb.Timestamp{Seconds: 1 << 60}}})
		hubtest.EqualMessage(t, h.Cluster("a").GetStatus().GetSiteFreeze(), "{problem: the agent has reported no valid end}")
		hubtest.Equal(t, h.Events("SiteFreezeStarted")[0].GetSeverity(), towlinev1.Severity_SEVERITY_WARNING)
	})
}

func TestAClusterThatIsFrozenOnSiteGetsItsRevisionAfterwards(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Join("b")
		apply := func(content string) {
			req := hubtest.Distribution("web", content)
			req.Spec.Rollout = &towlinev1.RolloutSpec{}
			h.Apply(req)
			h.Advance(time.Second)
		}
		apply("v1")
		agent.SetFacts(&agentv1.Facts{SiteFreeze: &towlinev1.SiteFreeze{EndTime: timestamppb.New(time.Now().Add(time.Hour))}})
		apply("v2")
		hubtest.Equal(t, h.Rollout("web").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE)
		hubtest.Equal(t, h.Delivery("web", "a").GetReason(), "SiteFreeze")
		hubtest.Equal(t, agent.Content("web"), "v1")

		agent.SetFacts(&agentv1.Facts{})
		h.Advance(time.Second)
		hubtest.Equal(t, agent.Content("web"), "v2")
	})
}

func TestAFreezeOnSiteEndsByTheClockOfAnAgentThatIsOnline(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		end := time.Now().Add(-time.Hour).UTC()
		h.Join("a").SetFacts(&agentv1.Facts{SiteFreeze: &towlinev1.SiteFreeze{EndTime: timestamppb.New(end)}})
		hubtest.Equal(t, h.Cluster("a").GetStatus().GetSiteFreeze().GetEndTime().AsTime(), end)
	})
}
