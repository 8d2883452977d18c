package plan

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

const (
	// DefaultTimeout is that of a rollout that names none.
	DefaultTimeout = 10 * time.Minute
	// failureGrace is how long a cluster may be Failed before that counts. An agent tries again several
	// times meanwhile, which gets it past a webhook that is still starting, say.
	failureGrace = 15 * time.Second
	// returnGrace lets a cluster that was silent say how it is now, before its old word is believed.
	returnGrace = time.Second
)

// verdict is what a cluster means for its wave.
type verdict int

const (
	verdictWaiting verdict = iota
	verdictOffline
	verdictDeferred
	verdictDeploying
	verdictSilent
	verdictSoaking
	verdictPassed
	verdictFailed
)

// judge decides what clusters that have been given a revision have made of it.
type judge struct {
	now, clockStart, resumed time.Time
	soak, timeout            time.Duration
	// next is the first time at which some verdict changes by itself, or zero.
	next time.Time
}

func newJudge(spec *towlinev1.RolloutSpec, progress *storev1.Progress, now time.Time) *judge {
	return &judge{
		now: now, clockStart: progress.GetClockStart().AsTime(), resumed: progress.GetResumed().AsTime(),
		soak: spec.GetSoak().AsDuration(), timeout: cmp.Or(spec.GetTimeout().AsDuration(), DefaultTimeout),
	}
}

// reached reports whether a time has come, and otherwise asks to be called again when it has.
func (j *judge) reached(at time.Time) bool {
	if at.After(j.now) && (j.next.IsZero() || at.Before(j.next)) {
		j.next = at
	}
	return !at.After(j.now)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// note changes a copy of a seat's turn.
func (s *seat) note(change func(*storev1.Turn)) {
	s.turn = proto.CloneOf(s.turn)
	change(s.turn)
}

// judge returns the verdict on a seat that has a turn, and keeps the turn's times.
func (j *judge) judge(s *seat) verdict {
	v, stands := j.weigh(s), s.turn.GetFailed() != nil && s.turn.GetFailed().AsTime().After(j.resumed)
	switch {
	case stands && (v == verdictSilent || v == verdictDeploying && !s.Assignment.waiting()):
		return verdictFailed
	case v == verdictFailed && !stands:
		s.note(func(t *storev1.Turn) { t.Failed = timestamppb.New(j.now) })
	case v != verdictFailed && s.turn.GetFailed() != nil:
		s.note(func(t *storev1.Turn) { t.Failed = nil })
	}
	return v
}

// weigh is judge without the memory of a failure.
func (j *judge) weigh(s *seat) verdict {
	a, stamp := s.Assignment, timestamppb.New(j.now)
	if a == nil || a.Delivery.GetRevision() != s.turn.GetRevision() || a.Order.GetTerms().GetWithheld() && a.waiting() {
		return verdictDeploying // It has only just been given its turn.
	}
	d := a.Delivery
	switch {
	case s.turn.GetPassed() && (s.Presence != Present || d.GetState() != towlinev1.DeliveryState_DELIVERY_STATE_FAILED):
		return verdictPassed
	case s.Presence == Frozen || a.Held != nil || a.waiting():
		if s.turn.GetTaken() != nil {
			s.note(func(t *storev1.Turn) { t.Taken, t.Silent = nil, nil })
		}
		return s.untaken()
	case s.turn.GetTaken() == nil:
		s.note(func(t *storev1.Turn) { t.Taken, t.Started = stamp, true })
	}

	since, taken := d.GetLastTransitionTime().AsTime(), s.turn.GetTaken().AsTime()
	deadline := later(taken, j.clockStart).Add(j.timeout)
	if s.Presence != Present {
		if s.turn.GetSilent() == nil {
			s.note(func(t *storev1.Turn) { t.Silent = stamp })
		}
		// In a soak that outlasts the timeout, a link that drops for a moment is no failure.
		if s.Presence == Silent && j.reached(later(deadline, s.turn.GetSilent().AsTime().Add(j.timeout/2))) {
			return verdictFailed
		}
		return verdictSilent
	}
	soaked := later(later(since, taken).Add(j.soak), s.turn.GetSoakFloor().AsTime())
	if silent := s.turn.GetSilent(); silent != nil {
		if since.Before(silent.AsTime()) {
			soaked = later(soaked.Add(j.now.Sub(silent.AsTime())), j.now.Add(returnGrace))
		}
		s.note(func(t *storev1.Turn) { t.Silent, t.SoakFloor = nil, timestamppb.New(soaked) })
	}

	switch state := d.GetState(); {
	case state == towlinev1.DeliveryState_DELIVERY_STATE_FAILED && (d.GetReason() == protocol.ReasonReverted || j.reached(later(since, j.clockStart).Add(failureGrace))):
		return verdictFailed
	case s.turn.GetPassed():
		return verdictPassed
	case state != towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY && j.reached(deadline):
		return verdictFailed
	case state != towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY:
		return verdictDeploying
	case !j.reached(soaked):
		return verdictSoaking
	}
	s.note(func(t *storev1.Turn) { t.Passed = true })
	return verdictPassed
}

// untaken is the verdict on a cluster whose clock is not running.
func (s *seat) untaken() verdict {
	switch a := s.Assignment; {
	case s.Presence == Awaited && a.Held == nil:
		return verdictDeploying
	case !s.eligible() || a.turnedAway():
		return verdictOffline
	case a.deferred():
		return verdictDeferred
	}
	return verdictDeploying
}

// account says how a seat is doing, in words that do not change as time passes.
func (j *judge) account(s *seat) string {
	var d *towlinev1.Delivery
	if s.Assignment != nil && s.Assignment.Delivery.GetRevision() == s.turn.GetRevision() {
		d = s.Assignment.Delivery
	}
	said := d.GetMessage()
	switch {
	case s.verdict == verdictFailed && s.Presence != Present:
		return fmt.Sprintf("%s took the revision, and was silent at the timeout of %s", s.Name, j.timeout)
	case s.verdict == verdictFailed && d.GetState() != towlinev1.DeliveryState_DELIVERY_STATE_FAILED:
		return fmt.Sprintf("%s was not healthy at the timeout of %s (%s)", s.Name, j.timeout, said)
	case said == "":
		said = text.Word(cmp.Or(d.GetState(), towlinev1.DeliveryState_DELIVERY_STATE_WAITING))
	}
	return fmt.Sprintf("%s (%s)", s.Name, said)
}
