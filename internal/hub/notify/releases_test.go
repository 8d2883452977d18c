package notify_test

import (
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
)

const gated = "{waves: [{name: canary, clusterSelector: env=test}, {name: prod, manual: true}]}"

func TestAReleaseWithoutWavesFailsAndIsMended(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		h.Join("good")
		bad := broken(h, "bad")
		release(t, h, "shop", "1", "")
		failed := r.getsSoon("release.failed")[0].Data
		hubtest.Equal(t, failed.Summary, "Revision 1 of shop has failed on bad.")
		hubtest.Equal(t, failed.URL, dashboard+"/distributions/shop")
		hubtest.EqualList(t, failed.Clusters, "bad")
		hubtest.EqualList(t, failed.Details, "Broken on 1 cluster: Broken", "Applied by admin")

		h.Restart()
		h.Advance(time.Minute)
		r.gets()

		bad.SetOutcome(hubtest.Healthy, "")
		release(t, h, "shop", "2", "")
		hubtest.Equal(t, r.getsSoon("release.recovered")[0].Data.Revision, 2)
		release(t, h, "shop", "3", "")
		r.getsSoon()
	})
}

func TestARollbackIsToldStepByStep(t *testing.T) {
	for outcome, want := range map[towlinev1.DeliveryState]string{
		hubtest.Healthy: "release.rolled_back", hubtest.Failed: "release.rollback_failed",
	} {
		run(t, func(t *testing.T, h *hubtest.Hub) {
			const rollout = "{onFailure: FAILURE_ACTION_ROLLBACK, timeout: 60s}"
			r := listen(t, h, "ops", "{}")
			agent := h.Join("a")
			release(t, h, "shop", "1", rollout)
			agent.SetManual(true)
			release(t, h, "shop", "2", rollout)
			agent.Report("shop", hubtest.Failed, "Broken")
			h.Advance(time.Minute)
			hubtest.Contains(t, r.getsSoon("release.failed")[0].Data.Summary, "is being rolled back")

			agent.Report("shop", outcome, "")
			h.Advance(time.Hour)
			hubtest.Equal(t, r.gets(want)[0].Data.Revision, 2)
		})
	}
}

func TestAFailureJustBeforeACrashIsStillTold(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		broken(h, "a")
		h.Advance(soon)
		r := listen(t, h, "ops", "{}") // The scanner now rests for a second.
		release(t, h, "shop", "1", "")
		hubtest.Equal(t, r.status().GetQueued(), 0)
		r.gets()
		h.Crash()
		h.Start()
		r.getsSoon("release.failed")
	})
}

func TestAFailureThatIsReplacedBetweenTwoScansIsStillTold(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		release(t, h, "shop", "1", "")
		h.Advance(soon)
		r := listen(t, h, "ops", "{}") // The scanner now rests for a second.
		agent.Report("shop", hubtest.Failed, "Broken")
		r.gets()
		release(t, h, "shop", "2", "")
		hubtest.Equal(t, r.getsSoon("release.failed", "release.recovered")[0].Data.Revision, 1)
	})
}

func TestAResumedRolloutThatFailsAgainIsToldAgain(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		h.Join("a").SetOutcome(hubtest.Progressing, "Starting")
		release(t, h, "shop", "1", "{timeout: 60s}")
		h.Advance(time.Minute)
		r.getsSoon("release.failed")
		_, err := h.ResumeRollout(t.Context(), &towlinev1.ResumeRolloutRequest{Distribution: "shop"})
		hubtest.Check(t, err)
		r.getsSoon()
		h.Advance(time.Minute)
		r.getsSoon("release.failed")
	})
}

func TestARevisionThatFlapsMakesFewMessages(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		agent := h.Join("a")
		release(t, h, "shop", "1", "")
		for range 10 {
			agent.Report("shop", hubtest.Failed, "Broken")
			h.Advance(soon)
			agent.Report("shop", hubtest.Healthy, "")
			h.Advance(soon)
		}
		r.gets("release.failed")
		h.Advance(5 * time.Minute)
		r.gets("release.recovered")
		agent.Report("shop", hubtest.Failed, "Broken")
		r.getsSoon("release.failed")
	})
}

func TestANewNotifierTellsOfWhatWaitsAndNotOfOldFailures(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("prod")
		canary := h.Join("canary", "env=test")
		release(t, h, "till", "1", gated)
		release(t, h, "shop", "1", "")
		canary.Report("shop", hubtest.Failed, "Broken")
		r := listen(t, h, "ops", "{}")
		r.getsSoon("gate.waiting")

		canary.Report("shop", hubtest.Healthy, "")
		r.getsSoon()
		canary.Report("shop", hubtest.Failed, "Broken")
		r.getsSoon("release.failed")
	})
}

func TestAGateIsToldOnceAndSoIsItsOpening(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		other := listen(t, h, "other", "{reasons: [NOTIFIER_REASON_RELEASE_FAILED]}")
		h.Join("canary", "env=test")
		h.Join("prod")
		release(t, h, "shop", "1", gated)
		waiting := r.getsSoon("gate.waiting")[0].Data
		hubtest.Equal(t, waiting.Summary, "The wave prod of shop, revision 1, waits to be promoted.")
		hubtest.Equal(t, waiting.URL, dashboard+"/distributions/shop")

		_, err := h.PauseRollout(t.Context(), &towlinev1.PauseRolloutRequest{Distribution: "shop"})
		hubtest.Check(t, err)
		r.getsSoon()
		_, err = h.ResumeRollout(t.Context(), &towlinev1.ResumeRolloutRequest{Distribution: "shop"})
		hubtest.Check(t, err)
		h.Restart()
		r.getsSoon()

		release(t, h, "shop", "2", gated)
		hubtest.Equal(t, r.getsSoon("gate.waiting")[0].Data.Revision, 2)
		_, err = h.PromoteRollout(t.Context(), &towlinev1.PromoteRolloutRequest{Distribution: "shop"})
		hubtest.Check(t, err)
		r.getsSoon("gate.opened")
		other.gets()
	})
}

func TestASelectorKeepsOtherClustersOut(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "north", "{clusterSelector: region=north}")
		mine := h.Join("oslo", "region=north")
		theirs := h.Join("rome", "region=south")
		theirs.SetOutcome(hubtest.Failed, "BrokenInRome")
		release(t, h, "shop", "1", "")
		southern := hubtest.Selecting("region=south", "till", "1")
		southern.Spec.Rollout = hubtest.FromYAML(t, &towlinev1.RolloutSpec{}, "{waves: [{manual: true}]}")
		h.Apply(southern)
		r.getsSoon()

		mine.Report("shop", hubtest.Failed, "Broken")
		hubtest.Equal(t, r.getsSoon("release.failed")[0].Data.Count, 1)
		release(t, h, "menu", "1", "{waves: [{manual: true}]}")
		r.getsSoon("gate.waiting")

		mine.Disconnect()
		theirs.Disconnect()
		h.Advance(time.Hour)
		hubtest.EqualList(t, r.gets("cluster.offline")[0].Data.Clusters, "oslo")
		hubtest.Lacks(t, r.bodies(), "rome", "Rome")
	})
}

func TestAFailureThatComesAndGoesBetweenTwoScansIsStillTold(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		agent := h.Join("a")
		release(t, h, "shop", "1", "")
		startRest(t, h)
		agent.Report("shop", hubtest.Failed, "Broken")
		agent.Report("shop", hubtest.Healthy, "")
		r.gets()
		h.Crash()
		h.Start()
		h.Advance(10 * time.Minute)
		hubtest.EqualList(t, r.gets("release.failed", "release.recovered")[0].Data.Clusters, "a")
	})
}

func TestARolloutThatIsResumedAndFailsBetweenTwoScansIsToldAgain(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		agent := h.Join("a")
		agent.SetManual(true)
		release(t, h, "shop", "1", "{timeout: 60s}")
		agent.Report("shop", hubtest.Failed, protocol.ReasonReverted)
		h.Advance(time.Minute)
		r.getsSoon("release.failed")

		startRest(t, h)
		_, err := h.ResumeRollout(t.Context(), &towlinev1.ResumeRolloutRequest{Distribution: "shop"})
		hubtest.Check(t, err)
		h.Settle()
		agent.Report("shop", hubtest.Failed, protocol.ReasonReverted)
		hubtest.Equal(t, h.Rollout("shop").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_FAILED)
		r.gets()
		h.Advance(time.Minute)
		r.gets("release.failed")
	})
}

func TestALaterFailureNamesNoClusterThatHasRecovered(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		first, second := h.Join("first"), h.Join("second")
		release(t, h, "shop", "1", "")
		first.Report("shop", hubtest.Failed, "OldTrouble")
		r.getsSoon("release.failed")
		first.Report("shop", hubtest.Healthy, "")
		h.Advance(time.Hour)
		r.gets("release.recovered")

		second.Report("shop", hubtest.Failed, "NewTrouble")
		failed := r.getsSoon("release.failed")[0].Data
		hubtest.Equal(t, failed.Summary, "Revision 1 of shop has failed on second.")
		hubtest.EqualList(t, failed.Details, "NewTrouble on 1 cluster: NewTrouble", "Applied by admin")
	})
}
