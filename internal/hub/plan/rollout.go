package plan

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// Presence says whether a cluster can take part in a rollout.
type Presence int

// The presences.
const (
	// Connected is online and active, with an API that answers.
	Connected Presence = iota
	// Awaited was connected to a hub that has stopped, and has not had time to come back.
	Awaited
	// Silent is offline, or its API does not answer.
	Silent
	// Inactive is in a mode other than active.
	Inactive
)

// Target is a cluster that is to have a distribution, with its assignment if it has one.
type Target struct {
	Cluster
	Presence   Presence
	Reach      Reach
	Assignment *Assignment
}

// Event is a step of a rollout that is worth a record.
type Event struct {
	Reason, Message string
	Warning         bool
}

// Outcome is what Advance has decided.
type Outcome struct {
	Progress *storev1.Progress
	// Turns has the turns that have changed, by cluster. Nil is one that was taken away.
	Turns  map[string]*storev1.Turn
	Events []Event
	// Failed has the clusters that have just been found to have failed, each as it was then.
	Failed []Target
	// Next is when to advance again if nothing happens before, or zero.
	Next time.Time
}

// Active reports whether a rollout has yet to end.
func Active(progress *storev1.Progress) bool {
	state := progress.GetRollout().GetState()
	return state == rolloutProgressing || state == rolloutRollingBack || halted(progress)
}

// halted reports whether a rollout stays where it is until a user acts, because it was paused or has failed.
func halted(progress *storev1.Progress) bool {
	state := progress.GetRollout().GetState()
	return state == rolloutPaused || state == rolloutFailed
}

// GivenUp reports whether a rollout has been rolled back, or is being.
func GivenUp(progress *storev1.Progress) bool { return progress.GetFailure() != "" }

// Advance takes a rollout as far as it can go now. The clusters whose turns it changes must then be
// assigned again, and so must all of them if it completes or is given up.
func Advance(spec *towlinev1.RolloutSpec, progress *storev1.Progress, targets []Target, now time.Time) Outcome {
	reopened := reopen(spec, progress, targets)
	if !Active(reopened) {
		return Outcome{Progress: progress}
	}
	a := newAdvance(spec, reopened, targets, now)
	a.admitThawed(reopened != progress)
	if !GivenUp(a.progress) {
		a.rollForward()
	}
	if GivenUp(a.progress) { // It may have been given up just now.
		a.rollBack()
	}
	return a.outcome()
}

// advance is the working state of one call of Advance.
type advance struct {
	spec *towlinev1.RolloutSpec
	// progress is a copy that may be changed, and rollout is the part of it that users see.
	progress     *storev1.Progress
	rollout      *towlinev1.Rollout
	participants []*participant
	released     Audience
	evaluator    *evaluator
	events       []Event
}

func newAdvance(spec *towlinev1.RolloutSpec, progress *storev1.Progress, targets []Target, now time.Time) *advance {
	progress = proto.CloneOf(progress)
	a := &advance{
		spec:      spec,
		progress:  progress,
		rollout:   progress.GetRollout(),
		released:  AudienceOf(progress),
		evaluator: newEvaluator(spec, progress, now),
	}
	for _, target := range targets {
		p := &participant{Target: target, turn: target.Assignment.GetTurn()}
		if a.takesPart(p) {
			a.participants = append(a.participants, p)
		}
	}
	return a
}

// takesPart reports whether a target is in some wave. One that got the revision at once is in none.
func (a *advance) takesPart(p *participant) bool {
	if Reopened(a.progress) {
		return a.takesPartAfterThaw(p) || a.isAdded(p)
	}
	return !onlyAdds(a.progress) || a.hasTurn(p) || p.Assignment.thawed() || a.isAdded(p)
}

// isAdded reports whether a target is new to the distribution, and has yet to get a turn.
func (a *advance) isAdded(p *participant) bool {
	return p.turn.GetRevision() == 0 && a.released.Adds(p.Cluster, p.Assignment, a.rollout.GetDistributionUid())
}

func (a *advance) outcome() Outcome {
	outcome := Outcome{Progress: a.progress, Turns: map[string]*storev1.Turn{}, Events: a.events, Failed: a.evaluator.failed}
	for _, p := range a.participants {
		if !proto.Equal(p.turn, p.Assignment.GetTurn()) {
			outcome.Turns[p.Name] = p.turn
		}
	}
	if Active(a.progress) {
		outcome.Next = a.evaluator.nextDeadline
	}
	return outcome
}

// hasTurn reports whether a cluster has been given the rollout's revision.
func (a *advance) hasTurn(p *participant) bool {
	return p.turn.GetRevision() == a.rollout.GetRevision()
}

// setMessage sets the reason and the message that users see on the rollout.
func (a *advance) setMessage(reason, format string, args ...any) {
	a.rollout.Reason = reason
	a.rollout.Message = text.Clip(fmt.Sprintf(format, args...), (maxDescribed+1)*protocol.MaxMessage)
}

func (a *advance) addEvent(reason, message string) {
	a.events = append(a.events, Event{Reason: reason, Message: a.withRevision(message)})
}

func (a *advance) addWarning(reason, message string) {
	a.events = append(a.events, Event{Reason: reason, Message: a.withRevision(message), Warning: true})
}

func (a *advance) withRevision(message string) string {
	return fmt.Sprintf("revision %d: %s", a.rollout.GetRevision(), message)
}
