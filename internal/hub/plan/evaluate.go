package plan

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

const (
	// DefaultTimeout is the timeout of a rollout that names none.
	DefaultTimeout = 10 * time.Minute
	// failureGrace is how long a cluster may be Failed before that counts. An agent tries again several
	// times meanwhile, which gets it past a webhook that is still starting, say.
	failureGrace = 15 * time.Second
	// reconnectGrace lets a cluster that was silent say how it is now, before its old report is believed.
	reconnectGrace = time.Second
)

// evaluator finds the status of clusters that have a turn. On the way it keeps the times in their turns.
type evaluator struct {
	now time.Time
	// clockStart is the earliest time that a timeout runs from.
	clockStart time.Time
	// resumed is when a user last resumed the rollout, which forgives the failures before.
	resumed       time.Time
	soak, timeout time.Duration
	// nextDeadline is the first time at which some status changes by itself, or zero.
	nextDeadline time.Time
	// failed has the clusters that it has found to have failed, and that had not before.
	failed []Target
}

func newEvaluator(spec *towlinev1.RolloutSpec, progress *storev1.Progress, now time.Time) *evaluator {
	return &evaluator{
		now:        now,
		clockStart: progress.GetClockStart().AsTime(),
		resumed:    progress.GetResumed().AsTime(),
		soak:       spec.GetSoak().AsDuration(),
		timeout:    cmp.Or(spec.GetTimeout().AsDuration(), DefaultTimeout),
	}
}

// evaluate returns the status of a cluster that has a turn. It remembers a failure in the turn, so that
// the cluster does not escape it by going silent, or by being given more time when the hub restarts.
func (e *evaluator) evaluate(p *participant) clusterStatus {
	status := e.currentStatus(p)
	failedAt := p.turn.GetFailed()
	failedBefore := failedAt != nil && failedAt.AsTime().After(e.resumed)
	stillTrying := status == statusDeploying && !p.Assignment.waiting()
	switch {
	case failedBefore && (status == statusSilent || stillTrying):
		return statusFailed
	case status == statusFailed && !failedBefore:
		p.editTurn().Failed = timestamppb.New(e.now)
		e.failed = append(e.failed, p.Target)
	case status != statusFailed && failedAt != nil:
		p.editTurn().Failed = nil
	}
	return status
}

// currentStatus is evaluate without the memory of an earlier failure.
func (e *evaluator) currentStatus(p *participant) clusterStatus {
	a := p.Assignment
	if a == nil || a.Delivery.GetRevision() != p.turn.GetRevision() || a.withheld() {
		return statusDeploying // It has only just been given its turn, and has yet to be assigned the revision.
	}
	reportsFailure := p.Presence == Connected && a.failed()
	if p.turn.GetPassed() && !reportsFailure {
		return statusPassed
	}
	if p.Presence == Inactive || a.isHeld() || a.waiting() {
		p.stopClock()
		return p.idleStatus()
	}
	if pullFailed(a.Delivery) { // Its agent has touched nothing, so the turn may still be recalled once it waits again.
		p.stopClock()
		if e.failureCounts(a.Delivery) {
			return statusFailed
		}
		return statusDeploying
	}
	p.startClock(e.now)
	if p.Presence != Connected {
		return e.silentStatus(p)
	}
	return e.reportedStatus(p)
}

// startClock starts the cluster's timeout, unless it is running.
func (p *participant) startClock(now time.Time) {
	if p.turn.GetTaken() == nil {
		turn := p.editTurn()
		turn.Taken = timestamppb.New(now)
		turn.Started = true
	}
}

// stopClock stops the cluster's timeout, which then starts afresh.
func (p *participant) stopClock() {
	if p.turn.GetTaken() != nil {
		turn := p.editTurn()
		turn.Taken = nil
		turn.Silent = nil
	}
}

// idleStatus is the status of a cluster that is not at work on its revision.
func (p *participant) idleStatus() clusterStatus {
	switch {
	case p.awaited() && !p.Assignment.isHeld():
		return statusDeploying
	case !p.eligible() || p.Assignment.stalled():
		return statusOffline
	case p.Assignment.deferred():
		return statusDeferred
	default:
		return statusDeploying
	}
}

// silentStatus is the status of a cluster that has started on its revision, and cannot be heard from.
func (e *evaluator) silentStatus(p *participant) clusterStatus {
	if p.turn.GetSilent() == nil {
		p.editTurn().Silent = timestamppb.New(e.now)
	}
	if p.Presence != Silent {
		return statusSilent // It is awaited: the hub broke the link, so the cluster is not to blame.
	}
	// A soak can outlast the timeout. A link that then drops for a moment is no failure.
	silentTooLong := p.turn.GetSilent().AsTime().Add(e.timeout / 2)
	if e.reached(later(e.timeoutOf(p), silentTooLong)) {
		return statusFailed
	}
	return statusSilent
}

// reportedStatus is the status of a connected cluster that has started on its revision.
func (e *evaluator) reportedStatus(p *participant) clusterStatus {
	soakEnd := e.updateSoak(p)
	d := p.Assignment.Delivery
	if e.failureCounts(d) {
		return statusFailed
	}
	if p.turn.GetPassed() {
		return statusPassed
	}
	if d.GetState() != deliveryHealthy {
		if e.reached(e.timeoutOf(p)) {
			return statusFailed
		}
		return statusDeploying
	}
	if !e.reached(soakEnd) {
		return statusSoaking
	}
	p.editTurn().Passed = true
	return statusPassed
}

// updateSoak returns when a connected cluster's soak ends, if it stays healthy. If the cluster has just
// come back, the soak is made longer by the time that it was silent.
func (e *evaluator) updateSoak(p *participant) time.Time {
	inStateSince := p.Assignment.Delivery.GetLastTransitionTime().AsTime()
	start := later(inStateSince, p.turn.GetTaken().AsTime())
	end := later(start.Add(e.soak), p.turn.GetSoakFloor().AsTime())
	if p.turn.GetSilent() == nil {
		return end
	}
	if silentSince := p.turn.GetSilent().AsTime(); inStateSince.Before(silentSince) {
		silence := e.now.Sub(silentSince)
		end = later(end.Add(silence), e.now.Add(reconnectGrace))
	}
	turn := p.editTurn()
	turn.Silent = nil
	turn.SoakFloor = timestamppb.New(end)
	return end
}

// failureCounts reports whether a delivery has failed, and its agent is not about to get over that.
func (e *evaluator) failureCounts(d *towlinev1.Delivery) bool {
	if d.GetState() != deliveryFailed {
		return false
	}
	if d.GetReason() == protocol.ReasonReverted {
		return true // The agent has gone back, and does not try again.
	}
	since := later(d.GetLastTransitionTime().AsTime(), e.clockStart)
	return e.reached(since.Add(failureGrace))
}

// timeoutOf returns the time by which a cluster whose clock is running must be healthy.
func (e *evaluator) timeoutOf(p *participant) time.Time {
	return later(p.turn.GetTaken().AsTime(), e.clockStart).Add(e.timeout)
}

// reached reports whether a deadline has come. If not, it sees to it that the rollout is advanced again by then.
func (e *evaluator) reached(deadline time.Time) bool {
	if !deadline.After(e.now) {
		return true
	}
	if e.nextDeadline.IsZero() || deadline.Before(e.nextDeadline) {
		e.nextDeadline = deadline
	}
	return false
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
