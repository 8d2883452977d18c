package distributions_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

const twoWaves = "waves: [{name: canary, clusterSelector: canary}, {name: rest, manual: true}]"

func tryRestart(t *testing.T, h *hubtest.Hub, fields string) (*towlinev1.Rollout, error) {
	t.Helper()
	defer h.Advance(time.Second)
	return h.RestartRollout(t.Context(), hubtest.FromYAML(t, &towlinev1.RestartRolloutRequest{Distribution: "web"}, "{"+fields+"}"))
}

func restart(t *testing.T, h *hubtest.Hub, fields string) *towlinev1.Rollout {
	t.Helper()
	rollout, err := tryRestart(t, h, fields)
	hubtest.Check(t, err)
	return rollout
}

func restartsOf(agent *hubtest.Agent) int64 { return agent.Assignment("web").GetHold().GetRestarts() }

func TestARestartChangesOnlyTheCounterAndIsKept(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop := h.Join("shop")
		h.Apply(web(t, ""))
		want := proto.CloneOf(shop.Assignment("web").GetHold())
		restart(t, h, "validateOnly: true")
		hubtest.Equal(t, h.Distribution("web").GetRevision(), 1)

		hubtest.Equal(t, restart(t, h, "note: rotated").GetRestart(), true)
		want.Restarts = 2
		hubtest.Equal(t, proto.Equal(shop.Assignment("web").GetHold(), want), true)
		hubtest.Equal(t, shop.Assignment("web").GetTerms(), nil)
		hubtest.Equal(t, revisions(t, h)[0].GetRestart(), true)
		hubtest.Equal(t, revisions(t, h)[0].GetNote(), "rotated")
		hubtest.EqualList(t, h.EventMessages("RolloutRestarted"), "revision 2 restarts the workloads")

		hubtest.Equal(t, h.Apply(web(t, "")).GetNewRevision(), false)
		answer, err := h.TryApplySet(h.Set("", web(t, "")))
		hubtest.Check(t, err)
		hubtest.Equal(t, answer[0].GetSummary().GetChanged(), false)

		h.Apply(hubtest.Distribution("web", "v2"))
		hubtest.Equal(t, restartsOf(shop), 2)
		hubtest.Equal(t, h.Rollout("web").GetRestart(), false)
	})
}

func TestARestartTakesTheWavesAndWindows(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		canary, rest := h.Join("canary", "canary=yes"), h.Join("rest")
		h.Apply(web(t, ""))
		h.Apply(rolled(t, "v1", twoWaves+`, window: {from: "01:00", to: "05:00"}`))
		restart(t, h, "")
		hubtest.Equal(t, restartsOf(canary), 3)
		hubtest.Equal(t, windowsOf(canary, "web"), "01:00-05:00")
		hubtest.Equal(t, restartsOf(rest), 0)

		_, err := tryRestart(t, h, "")
		hubtest.Refused(t, err, codes.FailedPrecondition, "needs a complete rollout, and that of revision 3 is progressing")
		_, err = h.PromoteRollout(t.Context(), &towlinev1.PromoteRolloutRequest{Distribution: "web"})
		hubtest.Check(t, err)
		h.Advance(time.Second)
		hubtest.Equal(t, restartsOf(rest), 3)

		restart(t, h, "ignoreWindow: true")
		hubtest.Equal(t, restartsOf(canary), 4)
		hubtest.Equal(t, windowsOf(canary, "web"), "")
	})
}

func TestAnUndoLooksPastRestarts(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop := h.Join("shop")
		h.Apply(web(t, ""))
		restart(t, h, "")
		_, err := undo(t, h, "")
		hubtest.Refused(t, err, codes.FailedPrecondition, "no earlier revision of web has completed with other objects")
		restart(t, h, "")
		h.Apply(hubtest.Distribution("web", "v2"))
		restart(t, h, "")

		_, err = undo(t, h, "toRevision: 3")
		hubtest.Refused(t, err, codes.FailedPrecondition, "revision 3 of web is a restart; go back to revision 1")
		rollout, err := undo(t, h, "")
		hubtest.Check(t, err)
		hubtest.Equal(t, rollout.GetRestoredRevision(), 1)
		hubtest.Equal(t, shop.Content("web"), "v1")
		hubtest.Equal(t, restartsOf(shop), 5)
	})
}

func TestAnUndoDoesNotSpreadAnUnfinishedRestart(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("canary", "canary=yes")
		rest := h.Join("rest")
		h.Apply(web(t, ""))
		h.Apply(hubtest.Distribution("web", "v2"))
		h.Apply(rolled(t, "v2", twoWaves))
		restart(t, h, "")
		_, err := undo(t, h, "")
		hubtest.Check(t, err)
		hubtest.Equal(t, rest.Content("web"), "v1")
		hubtest.Equal(t, restartsOf(rest), 0)
	})
}

func TestARestartThatIsRolledBackSaysNothingAgainstTheFiles(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		const rollsBack = "onFailure: FAILURE_ACTION_ROLLBACK"
		shop := h.Join("shop")
		applySet := func(settings string) string {
			answer, err := h.TryApplySet(h.Set("", rolled(t, "v1", settings)))
			hubtest.Check(t, err)
			h.Advance(time.Second)
			return fmt.Sprint(answer)
		}
		applySet(rollsBack)
		shop.SetOutcome(hubtest.Failed, "CrashLoopBackOff")
		restart(t, h, "")
		shop.SetOutcome(hubtest.Healthy, "")
		h.Advance(20 * time.Second)
		hubtest.Equal(t, h.Rollout("web").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_ROLLED_BACK)
		hubtest.Lacks(t, applySet(rollsBack), "ROLLED_BACK")

		applySet(rollsBack + ", soak: 1s")
		hubtest.Equal(t, h.Rollout("web").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE)
		hubtest.Equal(t, restartsOf(shop), 0)
		restart(t, h, "")
		hubtest.Equal(t, restartsOf(shop), 4)
	})
}

func TestAnOlderAgentWaitsOnlyForTheRestartItself(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		old, upgraded := joinReleased(h, "old"), joinReleased(h, "upgraded")
		h.Apply(web(t, ""))
		restart(t, h, "")
		restart(t, h, "")
		h.Label("old", "size=large")
		hubtest.Equal(t, h.Delivery("web", "old").GetReason(), "AgentTooOld")
		hubtest.Contains(t, h.Delivery("web", "old").GetMessage(), "too old to restart")
		hubtest.Equal(t, len(old.ReceivedAssignments()), 1)
		upgrade(upgraded)
		hubtest.Equal(t, restartsOf(upgraded), 3)

		late := joinReleased(h, "late")
		hubtest.Equal(t, late.Content("web"), "v1")
		hubtest.Equal(t, restartsOf(late), 0)

		h.Apply(hubtest.Selecting("!other", "web", "v1"))
		hubtest.Equal(t, h.Delivery("web", "old").GetState(), hubtest.Healthy)
		restart(t, h, "")
		hubtest.Equal(t, h.Delivery("web", "old").GetReason(), "AgentTooOld")
		h.Apply(hubtest.Distribution("web", "v2"))
		hubtest.Equal(t, old.Content("web"), "v2")
		hubtest.Equal(t, restartsOf(old), 0)
		hubtest.Equal(t, old.Assignment("web").GetTerms(), nil)
	})
}

func TestRestartOnChangeNeedsANewAgent(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		const workload = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, annotations: {towline.io/restart-on-change: "true"}}}`
		joinReleased(h, "old")
		h.Join("new")
		req := web(t, "")
		req.Manifests = hubtest.Manifests(workload)
		h.Apply(req)
		hubtest.Equal(t, h.Delivery("web", "new").GetState(), hubtest.Healthy)
		hubtest.Contains(t, h.Delivery("web", "old").GetMessage(), "too old for towline.io/restart-on-change")

		req.Manifests = hubtest.Manifests(strings.Replace(workload, "true", "false", 1))
		h.Apply(req)
		hubtest.Equal(t, h.Delivery("web", "old").GetState(), hubtest.Healthy)
	})
}

func TestAgentsAreNotRestarted(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("towline-agent", "v1"))
		_, err := tryRestart(t, h, "distribution: towline-agent")
		hubtest.Refused(t, err, codes.FailedPrecondition, "has no workload to restart")
	})
}

func TestAnApplyARestartAndAnUndoEachPassAFreezeOnlyByName(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		const past = "pastFreezes: [sale]"
		shop := h.Join("shop")
		h.Apply(web(t, ""))
		freeze := &towlinev1.Freeze{Name: "sale", Reason: "the sale", Targets: &towlinev1.Targets{AllClusters: true}}
		_, err := h.CreateFreeze(t.Context(), &towlinev1.CreateFreezeRequest{Freeze: freeze})
		hubtest.Check(t, err)

		restart(t, h, "")
		hubtest.Equal(t, restartsOf(shop), 0)
		restart(t, h, past)
		hubtest.Equal(t, restartsOf(shop), 3)
		hubtest.EqualList(t, revisions(t, h)[0].GetPastFreezes(), "sale")

		hotfix := hubtest.Distribution("web", "v2")
		hubtest.Contains(t, strings.Join(h.Apply(hotfix).GetWarnings(), "\n"), "changes wait for a freeze: sale")
		hubtest.Equal(t, shop.Content("web"), "v1")
		hotfix.PastFreezes = []string{"sale"}
		hubtest.EqualList(t, h.Apply(hotfix).GetWarnings())
		hubtest.Equal(t, shop.Content("web"), "v2")

		_, err = undo(t, h, past)
		hubtest.Check(t, err)
		hubtest.Equal(t, shop.Content("web"), "v1")
	})
}

func TestARestartOverrulesNothingAfterARestore(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agrees, held, unheard := h.Join("agrees"), h.Join("held"), h.Join("unheard")
		h.Apply(web(t, ""))
		backup := h.Backup()
		agrees.Disconnect()
		h.Apply(hubtest.Distribution("web", "newer"))
		h.Restore(backup)
		agrees.Connect()
		held.Connect()

		restart(t, h, "")
		unheard.Connect()
		hubtest.Equal(t, restartsOf(agrees), 2)
		for _, agent := range []*hubtest.Agent{held, unheard} {
			hubtest.Equal(t, agent.Content("web"), "newer")
			hubtest.Equal(t, h.Delivery("web", agent.Name).GetState(), hubtest.Held)
		}
	})
}

func TestARestartThatAnOlderAgentCannotMakeHoldsUpNoDependent(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		old, current := joinReleased(h, "old"), h.Join("current")
		applyDependent := func(content string) {
			req := hubtest.Distribution("front", content)
			req.Spec.DependsOn = []string{"web"}
			h.Apply(req)
		}
		h.Apply(web(t, ""))
		applyDependent("v1")
		current.SetManual(true)
		restart(t, h, "")
		applyDependent("v2")
		hubtest.Equal(t, old.Content("front"), "v2")
		hubtest.Equal(t, h.Delivery("front", "current").GetReason(), "AwaitingDependency")
	})
}
