package rollouts_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// gated returns a request for the distribution "app" whose second wave waits to be promoted.
func gated(content string) *towlinev1.ApplyDistributionRequest {
	req := hubtest.Distribution("app", content)
	req.Spec.Rollout = &towlinev1.RolloutSpec{
		Waves: []*towlinev1.Wave{{Name: "canary", ClusterSelector: "ring=canary"}, {Name: "prod", Manual: true}},
	}
	return req
}

// atTheGate brings revision 2 of "app" as far as its gate, and returns the cluster behind that.
func atTheGate(t *testing.T, h *hubtest.Hub) (later *hubtest.Agent) {
	t.Helper()
	h.Join("canary", "ring=canary")
	later = h.Join("later")
	h.Apply(hubtest.Distribution("app", "v1"))
	h.Apply(gated("v2"))
	hubtest.Equal(t, h.Rollout("app").GetReason(), "Promotion")
	return later
}

// history returns the state of each revision's rollout, newest first.
func history(t *testing.T, h *hubtest.Hub) (states []towlinev1.RolloutState) {
	t.Helper()
	resp, err := h.ListRevisions(t.Context(), &towlinev1.ListRevisionsRequest{Distribution: "app"})
	hubtest.Check(t, err)
	for _, revision := range resp.GetRevisions() {
		states = append(states, revision.GetRolloutState())
	}
	return states
}

func equalHistory(t *testing.T, h *hubtest.Hub, want ...towlinev1.RolloutState) {
	t.Helper()
	hubtest.Equal(t, fmt.Sprint(history(t, h)), fmt.Sprint(want))
}

func TestAPromotionNamesItsGate(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		later := atTheGate(t, h)
		for want, req := range map[string]*towlinev1.PromoteRolloutRequest{
			"the newest revision of app is 2": {Distribution: "app", Revision: 1},
			"has moved on from that gate":     {Distribution: "app", Wave: "canary"},
			"moved on":                        {Distribution: "app", Wave: "prod", Reason: "Offline"},
		} {
			_, err := h.PromoteRollout(t.Context(), req)
			hubtest.Refused(t, err, codes.Aborted, want)
		}
		h.Settle()
		hubtest.Equal(t, later.Content("app"), "v1")

		req := &towlinev1.PromoteRolloutRequest{Distribution: "app", Revision: 2, Wave: "prod", Reason: "Promotion"}
		_, err := h.PromoteRollout(t.Context(), req)
		hubtest.Check(t, err)
		h.Settle()
		hubtest.Equal(t, later.Content("app"), "v2")
		_, err = h.PromoteRollout(t.Context(), req)
		hubtest.Refused(t, err, codes.Aborted, "moved on")
	})
}

func TestSteeringIsRecordedOnceWithItsUser(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		atTheGate(t, h)
		ann := h.NewUser(&towlinev1.User{Name: "ann", Role: towlinev1.Role_ROLE_EDITOR})
		for range 2 {
			rollout, err := ann.PauseRollout(t.Context(), &towlinev1.PauseRolloutRequest{Distribution: "app"})
			hubtest.Check(t, err)
			hubtest.Equal(t, rollout.GetMessage(), "ann has paused it")
		}
		for range 2 {
			rollout, err := ann.ResumeRollout(t.Context(), &towlinev1.ResumeRolloutRequest{Distribution: "app"})
			hubtest.Check(t, err)
			hubtest.Equal(t, rollout.GetState(), progressing)
		}
		_, err := ann.PromoteRollout(t.Context(), &towlinev1.PromoteRolloutRequest{Distribution: "app", Force: true})
		hubtest.Check(t, err)
		h.Settle()

		for reason, want := range map[string]string{
			"RolloutPaused":   "ann: revision 2: paused",
			"RolloutResumed":  "ann: revision 2: resumed",
			"RolloutPromoted": "ann: revision 2: promoted at wave prod, by force",
			"RolloutComplete": ": revision 2: every wave has passed",
		} {
			events := h.Events(reason)
			hubtest.Equal(t, len(events), 1)
			hubtest.Equal(t, events[0].GetUser()+": "+events[0].GetMessage(), want)
		}
	})
}

// steeringErrors returns the error of each call that steers one distribution's rollout, by the command's verb for it.
func steeringErrors(t *testing.T, c *hubtest.Client, distribution string) map[string]error {
	ctx, errs := t.Context(), map[string]error{}
	_, errs["pause"] = c.PauseRollout(ctx, &towlinev1.PauseRolloutRequest{Distribution: distribution})
	_, errs["resume"] = c.ResumeRollout(ctx, &towlinev1.ResumeRolloutRequest{Distribution: distribution})
	_, errs["promote"] = c.PromoteRollout(ctx, &towlinev1.PromoteRolloutRequest{Distribution: distribution})
	_, errs["undo"] = c.UndoRollout(ctx, &towlinev1.UndoRolloutRequest{Distribution: distribution})
	return errs
}

func TestAConfinedUserKnowsNoOtherRollout(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("theirs", "v1"))
		ann := h.NewUser(&towlinev1.User{Name: "ann", Role: towlinev1.Role_ROLE_EDITOR, ClusterSelector: "env=test"})
		errs := steeringErrors(t, ann, "theirs")
		_, errs["status"] = ann.GetRollout(t.Context(), &towlinev1.GetRolloutRequest{Distribution: "theirs"})
		_, errs["history"] = ann.ListRevisions(t.Context(), &towlinev1.ListRevisionsRequest{Distribution: "theirs"})
		for verb, err := range errs {
			t.Log(verb)
			hubtest.Refused(t, err, codes.NotFound, `there is no distribution "theirs"`)
		}

		req := hubtest.Distribution("app", "v1")
		req.Spec.DependsOn = []string{"theirs"}
		_, err := ann.ApplyDistribution(t.Context(), req)
		hubtest.Refused(t, err, codes.InvalidArgument, "there is no distribution theirs")
	})
}

func TestADeletionEndsARollout(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		atTheGate(t, h).Disconnect()
		h.Delete("app")
		for verb, err := range steeringErrors(t, h.Client, "app") {
			t.Log(verb)
			hubtest.Refused(t, err, codes.FailedPrecondition, "app is being deleted")
		}
		hubtest.Equal(t, h.Rollout("app"), nil)
	})
}

func TestHistorySaysHowEachRolloutEnded(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		canary := h.Join("canary", "ring=canary")
		h.Join("later")
		h.Apply(hubtest.Distribution("app", "v1"))
		h.Apply(gated("v2"))
		canary.SetOutcome(hubtest.Failed, "Invalid")
		h.Apply(gated("v3"))
		h.Advance(time.Minute)
		hubtest.Equal(t, h.Events("RolloutFailed")[0].GetSeverity(), towlinev1.Severity_SEVERITY_WARNING)

		req := gated("v4")
		req.Spec.Rollout.OnFailure = towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK
		h.Apply(req)
		canary.SetOutcome(hubtest.Healthy, "")
		h.Advance(time.Minute)
		equalHistory(t, h, rolledBack, failed, superseded, complete)
		hubtest.Equal(t, canary.Content("app"), "v1")

		hubtest.Contains(t, fmt.Sprint(h.Apply(req).GetWarnings()), "revision 4 was rolled back, and stays so")
		hubtest.Equal(t, canary.Content("app"), "v1")

		canary.SetOutcome(hubtest.Failed, "Invalid")
		_, err := h.ResumeRollout(t.Context(), &towlinev1.ResumeRolloutRequest{Distribution: "app"})
		hubtest.Check(t, err)
		h.Advance(time.Minute)
		equalHistory(t, h, rollbackFailed, failed, superseded, complete)
	})
}

func TestObjectsThatHaveCompletedGoThroughNoWave(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		canary := h.Join("canary", "ring=canary")
		h.Apply(hubtest.Distribution("app", "v1"))
		canary.Received()
		h.Apply(gated("v1"))
		hubtest.Equal(t, h.Rollout("app").GetCompletedRevision(), 2)
		hubtest.Equal(t, len(canary.Received()), 0)

		h.Join("later")
		h.Apply(gated("v3"))
		h.Apply(gated("v1"))
		hubtest.Equal(t, h.Rollout("app").GetCompletedRevision(), 4)
		hubtest.Equal(t, canary.Assignment("app").GetTerms().GetRollback(), true)
	})
}

func TestTheSameRevisionCanBeToldToIgnoreItsWindow(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		agent.SetManual(true)
		h.Change("a", &towlinev1.ClusterChange{TimeZone: new("Europe/Oslo")})
		req := hubtest.Distribution("app", "v1")
		req.Spec.Rollout = &towlinev1.RolloutSpec{Window: &towlinev1.Window{From: "01:00", To: "05:00"}}
		h.Apply(req)
		terms := agent.Assignment("app").GetTerms()
		hubtest.Equal(t, terms.GetWindow().GetFrom()+" "+terms.GetTimeZone(), "01:00 Europe/Oslo")

		req.IgnoreWindow = true
		hubtest.Equal(t, h.Apply(req).GetNewRevision(), false)
		hubtest.Equal(t, agent.Assignment("app").GetTerms().GetWindow(), nil)
	})
}

func TestARolloutGoesOnAfterACrash(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		canary, later := h.Join("canary", "ring=canary"), h.Join("later")
		req := gated("v1")
		req.Spec.Rollout.Waves[1].Manual = false
		req.Spec.Rollout.Soak = durationpb.New(10 * time.Minute)
		h.Apply(req)
		h.Advance(5 * time.Minute)
		h.Crash()
		h.Start()
		canary.Connect()
		later.Connect()
		h.Advance(4 * time.Minute)
		hubtest.Equal(t, later.Content("app"), "")
		h.Advance(2 * time.Minute)
		hubtest.Equal(t, later.Content("app"), "v1")
	})
}

func TestAClusterWhoseAnswerIsLostKeepsItsRevision(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		apply := func(content string) {
			req := hubtest.Distribution("app", content)
			one := &towlinev1.Share{Amount: &towlinev1.Share_Count{Count: 1}}
			req.Spec.Rollout = &towlinev1.RolloutSpec{Waves: []*towlinev1.Wave{{Name: "first", Size: one}}}
			h.Apply(req)
		}
		apply("v1")
		hubtest.Equal(t, agent.Content("app"), "v1")
		agent.SetManual(true)
		apply("v2")
		agent.Take("app")
		hubtest.Equal(t, agent.Content("app"), "v2")

		_, err := h.PauseRollout(t.Context(), &towlinev1.PauseRolloutRequest{Distribution: "app"})
		hubtest.Check(t, err)
		agent.Disconnect()
		hubtest.Equal(t, h.Delivery("app", "a").GetRevision(), 1)

		agent.SetManual(false)
		agent.Received()
		agent.Connect()
		hubtest.Equal(t, agent.Content("app"), "v2")
		hubtest.Equal(t, h.Delivery("app", "a").GetAppliedRevision(), 2)
		hubtest.Equal(t, len(agent.ReceivedAssignments()), 1) // It was not sent back on the way.
	})
}

func TestAWatchFollowsARollout(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		atTheGate(t, h)
		watch, err := h.WatchRollout(t.Context(), &towlinev1.WatchRolloutRequest{Distribution: "app"})
		hubtest.Check(t, err)
		next := func(want towlinev1.WatchEventType) *towlinev1.Rollout {
			t.Helper()
			event, err := watch.Recv()
			hubtest.Check(t, err)
			hubtest.Equal(t, event.GetType(), want)
			return event.GetRollout()
		}
		hubtest.Equal(t, next(towlinev1.WatchEventType_WATCH_EVENT_TYPE_PUT).GetState(), progressing)
		next(towlinev1.WatchEventType_WATCH_EVENT_TYPE_SYNCED)

		_, err = h.PauseRollout(t.Context(), &towlinev1.PauseRolloutRequest{Distribution: "app"})
		hubtest.Check(t, err)
		hubtest.Equal(t, next(towlinev1.WatchEventType_WATCH_EVENT_TYPE_PUT).GetState(), paused)
		h.Delete("app")
		next(towlinev1.WatchEventType_WATCH_EVENT_TYPE_DELETED)
	})
}
