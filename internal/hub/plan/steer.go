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

// BeginOptions is how a new revision is to go out.
type BeginOptions struct {
	Distribution, UID string
	Revision          int64
	// AtOnce says that there are no waves to go through.
	AtOnce, IgnoreWindow, Undo bool
	// Restart says that the revision is a restart.
	Restart bool
	// SameObjects says that only settings differ from the revision before.
	SameObjects bool
	// ReleasedTo is what [ReleasedTo] has returned.
	ReleasedTo *storev1.Audience
	// Adds says that some targets are outside that audience. They take their waves, also with AtOnce.
	Adds bool
	// ContinuesThaw says that thawed clusters are taking the waves with the same objects. They go on, also with AtOnce.
	ContinuesThaw bool
}

// Begin returns the progress of a new revision. before is the progress of the revision before, or nil.
func Begin(before *storev1.Progress, l BeginOptions, now time.Time) *storev1.Progress {
	previous := before.GetRollout()
	rollout := &towlinev1.Rollout{
		Distribution:      l.Distribution,
		DistributionUid:   l.UID,
		Revision:          l.Revision,
		CompletedRevision: previous.GetCompletedRevision(),
		State:             rolloutProgressing,
		StartTime:         timestamppb.New(now),
		IgnoreWindow:      l.IgnoreWindow,
		Restart:           l.Restart,
	}
	if l.AtOnce {
		rollout.CompletedRevision = l.Revision
	}
	if l.AtOnce && !l.Adds {
		l.ReleasedTo = nil
	}
	// A change of settings alone does not send out objects that were given up or stopped.
	switch {
	case l.AtOnce && !l.Adds && !l.ContinuesThaw:
		rollout.State = rolloutComplete
		rollout.Message = "it went to every target at once"
	case l.SameObjects && GivenUp(before):
		next := proto.CloneOf(before)
		next.Rollout.Revision = l.Revision
		next.ReleasedTo = l.ReleasedTo
		next.PastFreezes = nil
		return next
	case l.SameObjects && halted(before):
		rollout.State = previous.GetState()
		rollout.Reason = previous.GetReason()
		rollout.Message = previous.GetMessage()
		rollout.NamedClusters = previous.GetNamedClusters()
	}
	next := &storev1.Progress{Rollout: rollout, Undo: l.Undo, SameObjects: l.SameObjects, ReleasedTo: l.ReleasedTo}
	next.Round = before.GetRound() // Rounds count on, so that no old turn seems to be of a later one.
	if l.ContinuesThaw {
		next.ReopenedRound = before.GetReopenedRound()
	}
	return next
}

// RestartClocks gives every cluster a whole timeout from now. What the hub did not see, or a user has
// seen and accepted, is no failure.
func RestartClocks(progress *storev1.Progress, now time.Time) *storev1.Progress {
	next := proto.CloneOf(progress)
	next.ClockStart = timestamppb.New(now)
	return next
}

// Pause stops a rollout where it is. The result is progress itself if it has stopped already.
func Pause(progress *storev1.Progress, why string) (*storev1.Progress, error) {
	if halted(progress) {
		return progress, nil
	}
	if progress.GetRollout().GetState() != rolloutProgressing {
		return nil, errNothingTo("pause", progress)
	}
	next := proto.CloneOf(progress)
	next.Rollout.State = rolloutPaused
	next.Rollout.Reason = "Paused"
	next.Rollout.Message = why
	return next, nil
}

// Resume goes on with a rollout, or starts one again that was given up. The result is progress
// itself if it is going on already.
func Resume(progress *storev1.Progress, now time.Time) (*storev1.Progress, error) {
	rollout := progress.GetRollout()
	switch {
	case rollout.GetState() == rolloutProgressing:
		return progress, nil
	case GivenUp(progress):
		again := BeginOptions{Distribution: rollout.GetDistribution(), UID: rollout.GetDistributionUid(), Revision: rollout.GetRevision()}
		again.Restart = rollout.GetRestart()
		again.ReleasedTo = progress.GetReleasedTo()
		next := Begin(progress, again, now)
		next.PastFreezes = progress.GetPastFreezes()
		return next, nil
	case !halted(progress):
		return nil, errNothingTo("resume", progress)
	}
	next := RestartClocks(progress, now)
	next.Rollout.State = rolloutProgressing
	next.Resumed = next.GetClockStart()
	return next, nil
}

// Promote lets a manual wave start, or passes a wave whose clusters are all offline or frozen. With force
// it passes the current wave whatever that waits for, and excuses the clusters that have not passed.
func Promote(progress *storev1.Progress, targets []Target, force bool) (Outcome, error) {
	outcome := Outcome{Progress: proto.CloneOf(progress), Turns: map[string]*storev1.Turn{}}
	rollout := outcome.Progress.GetRollout()
	switch {
	case GivenUp(progress) || !Active(progress):
		return outcome, errNothingTo("promote", progress)
	case rollout.GetReason() == protocol.ReasonPromotion:
		outcome.Progress.Promoted = true
		return outcome, nil
	case !force && rollout.GetReason() != protocol.ReasonOffline && rollout.GetReason() != protocol.ReasonFreeze:
		return outcome, errors.New("the rollout is at no gate: " + rollout.GetMessage() + "; --force passes the wave all the same")
	}

	if promotionPassesWave(progress) {
		rollout.CurrentWave++
		outcome.Progress.Promoted = false
	}
	rollout.State = rolloutProgressing
	rollout.Reason = ""
	if force {
		outcome.Turns = excusedTurns(rollout, targets)
	}
	return outcome, nil
}

// promotionPassesWave reports whether Promote passes the current wave. It does not pass a manual wave that
// has yet to start, nor one that was stopped by failures in an earlier wave.
func promotionPassesWave(progress *storev1.Progress) bool {
	rollout := progress.GetRollout()
	current := rollout.GetWaves()[rollout.GetCurrentWave()]
	notStarted := current.GetManual() && !progress.GetPromoted()
	failedEarlier := rollout.GetState() == rolloutFailed && current.GetFailed() == 0
	return !notStarted && !failedEarlier
}

// excusedTurns returns new turns for the clusters before the current wave that have not passed, or have
// failed since. Their failures then count for nothing.
func excusedTurns(rollout *towlinev1.Rollout, targets []Target) map[string]*storev1.Turn {
	turns := map[string]*storev1.Turn{}
	for _, target := range targets {
		turn := target.Assignment.GetTurn()
		inEarlierWave := turn.GetRevision() == rollout.GetRevision() && turn.GetWave() < rollout.GetCurrentWave()
		succeeded := turn.GetPassed() && turn.GetFailed() == nil
		if inEarlierWave && !succeeded {
			excused := proto.CloneOf(turn)
			excused.Excused = true
			turns[target.Name] = excused
		}
	}
	return turns
}

func errNothingTo(verb string, progress *storev1.Progress) error {
	rollout := progress.GetRollout()
	state := text.Words(rollout.GetState())
	return fmt.Errorf("the rollout of revision %d is %s, so there is nothing to %s", rollout.GetRevision(), state, verb)
}
