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
}

// Begin returns the progress of a new revision. before is that of the one before, or nil.
func Begin(before *storev1.Progress, l Launch, now time.Time) *storev1.Progress {
	rollout := &towlinev1.Rollout{
		Distribution: l.Distribution, DistributionUid: l.UID, Revision: l.Revision, CompletedRevision: before.GetRollout().GetCompletedRevision(),
		State: towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING, StartTime: timestamppb.New(now), IgnoreWindow: l.IgnoreWindow,
	}
	if l.AtOnce {
		rollout.State, rollout.CompletedRevision, rollout.Message = towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE, l.Revision, "it went to every target at once"
	}
	return &storev1.Progress{Rollout: rollout, Undo: l.Undo}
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
	next.Rollout.State = towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING
	return next, nil
}

// Promote opens a gate, or passes a wave that has nobody to hear from, or with force, any wave. If it
// passes a wave, those of the members that have not passed are excused.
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
	for _, m := range members {
		if turn := m.Assignment.GetTurn(); turn.GetRevision() == rollout.GetRevision() && (!turn.GetPassed() || m.Assignment.Delivery.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_FAILED) {
			next.Turns[m.Name] = proto.CloneOf(turn)
			next.Turns[m.Name].Excused = true
		}
	}
	rollout.State, rollout.Reason, rollout.CurrentWave, next.Progress.Promoted = towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING, "", rollout.GetCurrentWave()+1, false
	return next, nil
}
