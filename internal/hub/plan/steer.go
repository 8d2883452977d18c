package plan

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// Launch is how a new revision is to go out.
type Launch struct {
	Distribution, UID string
	Revision          int64
	// AtOnce says that there are no waves to go through.
	AtOnce, IgnoreWindow, Undo bool
	// SameObjects says that only settings differ from the revision before.
	SameObjects bool
}

// Begin returns the progress of a new revision. before is that of the one before, or nil.
func Begin(before *storev1.Progress, l Launch, now time.Time) *storev1.Progress {
	rollout := &towlinev1.Rollout{
		Distribution: l.Distribution, DistributionUid: l.UID, Revision: l.Revision, CompletedRevision: before.GetRollout().GetCompletedRevision(),
		State: towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING, StartTime: timestamppb.New(now), IgnoreWindow: l.IgnoreWindow,
	}
	switch {
	case l.AtOnce:
		rollout.State, rollout.CompletedRevision, rollout.Message = towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE, l.Revision, "it went to every target at once"
	case l.SameObjects && GivenUp(before): // New settings are no leave to send the same objects out again.
		next := proto.CloneOf(before)
		next.Rollout.Revision = l.Revision
		return next
	case l.SameObjects && halted(before):
		rollout.State, rollout.Reason, rollout.Message = before.GetRollout().GetState(), before.GetRollout().GetReason(), before.GetRollout().GetMessage()
	}
	return &storev1.Progress{Rollout: rollout, Undo: l.Undo, SameObjects: l.SameObjects}
}

// RestartClocks gives every cluster a whole timeout from now. What the hub did not see, or a user has
// seen and let pass, is no failure.
func RestartClocks(progress *storev1.Progress, now time.Time) *storev1.Progress {
	next := proto.CloneOf(progress)
	next.ClockStart = timestamppb.New(now)
	return next
}

func notNow(progress *storev1.Progress, what string) error {
	rollout := progress.GetRollout()
	return fmt.Errorf("the rollout of revision %d is %s, so there is nothing to %s", rollout.GetRevision(), text.Words(rollout.GetState()), what)
}

// Pause stops a rollout where it is. The result is progress itself if it has stopped already.
func Pause(progress *storev1.Progress, why string) (*storev1.Progress, error) {
	if halted(progress) {
		return progress, nil
	} else if progress.GetRollout().GetState() != towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING {
		return nil, notNow(progress, "pause")
	}
	next := proto.CloneOf(progress)
	next.Rollout.State, next.Rollout.Reason, next.Rollout.Message = towlinev1.RolloutState_ROLLOUT_STATE_PAUSED, "Paused", why
	return next, nil
}

// Resume goes on with a rollout, or starts one again that was given up. The result is progress
// itself if it is going on already.
func Resume(progress *storev1.Progress, now time.Time) (*storev1.Progress, error) {
	switch rollout := progress.GetRollout(); {
	case rollout.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING:
		return progress, nil
	case GivenUp(progress):
		return Begin(progress, Launch{Distribution: rollout.GetDistribution(), UID: rollout.GetDistributionUid(), Revision: rollout.GetRevision()}, now), nil
	case !halted(progress):
		return nil, notNow(progress, "resume")
	}
	next := RestartClocks(progress, now)
	next.Rollout.State, next.Resumed = towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING, next.GetClockStart()
	return next, nil
}

// Promote opens a gate, or passes a wave that has nobody to hear from. Force excuses the clusters that
// have not passed, and passes the current wave too, unless it is not that wave that has stopped the rollout.
func Promote(progress *storev1.Progress, members []Member, force bool) (Outcome, error) {
	next := Outcome{Progress: proto.CloneOf(progress), Turns: map[string]*storev1.Turn{}}
	rollout := next.Progress.GetRollout()
	switch reason := rollout.GetReason(); {
	case GivenUp(progress) || !Active(progress):
		return next, notNow(progress, "promote")
	case reason == protocol.ReasonPromotion:
		next.Progress.Promoted = true
		return next, nil
	case !force && reason != protocol.ReasonOffline:
		return next, errors.New("the rollout is at no gate: " + rollout.GetMessage() + "; --force passes the wave all the same")
	}
	wave := rollout.GetWaves()[rollout.GetCurrentWave()]
	gated, blameless := wave.GetManual() && !progress.GetPromoted(), rollout.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_FAILED && wave.GetFailed() == 0
	if rollout.State, rollout.Reason = towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING, ""; !gated && !blameless {
		rollout.CurrentWave, next.Progress.Promoted = rollout.GetCurrentWave()+1, false
	}
	for _, m := range members {
		turn := m.Assignment.GetTurn()
		if force && turn.GetRevision() == rollout.GetRevision() && turn.GetWave() < rollout.GetCurrentWave() && (!turn.GetPassed() || turn.GetFailed() != nil) {
			next.Turns[m.Name] = proto.CloneOf(turn)
			next.Turns[m.Name].Excused = true
		}
	}
	return next, nil
}
