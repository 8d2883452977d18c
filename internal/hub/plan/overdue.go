package plan

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// reasonSuspended is the reason of a delivery that its cluster's mode has stopped.
const reasonSuspended = "Frozen"

// atWork reports whether an agent has started on a revision, and has yet to make it healthy.
func atWork(state towlinev1.DeliveryState) bool {
	return state == deliveryApplying || state == deliveryProgressing || state == deliveryFailed
}

// HasFailed reports whether a delivery had failed when its cluster was last heard from.
func HasFailed(d *towlinev1.Delivery) bool { return d.GetState() == deliveryFailed || d.GetOverdue() }

// Stuck reports whether a delivery has met an obstacle, such as ImagePullBackOff, and has not failed yet.
func Stuck(d *towlinev1.Delivery) bool {
	return atWork(d.GetState()) && !HasFailed(d) && !protocol.IsRoutine(d.GetReason())
}

// Track sets the fields of a delivery that follow from what it was before, which may be nil.
func Track(before, d *towlinev1.Delivery, now time.Time) {
	switch {
	case !atWork(d.GetState()):
		d.UnhealthyTime = nil
		d.Overdue = false
	case !atWork(before.GetState()) || before.GetReason() == reasonSuspended:
		d.UnhealthyTime = timestamppb.New(now)
	}
	d.PreviousRevision = previousRevision(before, d)
}

// previousRevision returns the last other revision that the cluster had started on, or zero if it has been healthy since.
func previousRevision(before, d *towlinev1.Delivery) int64 {
	if before.GetDistributionUid() != d.GetDistributionUid() || d.GetRevision() == 0 || d.GetState() == deliveryHealthy {
		return 0
	}
	previous := before.GetPreviousRevision()
	if before.GetRevision() != d.GetRevision() {
		previous = before.GetRevision()
		if before.GetState() == deliveryWaiting || pullFailed(before) {
			previous = cmp.Or(before.GetPreviousRevision(), before.GetAppliedRevision())
		}
	}
	if previous == d.GetRevision() {
		return 0
	}
	return previous
}

// OverdueAt returns when a delivery that no rollout watches is overdue, if it is stuck by then.
func OverdueAt(d *towlinev1.Delivery, spec *towlinev1.RolloutSpec) time.Time {
	since := cmp.Or(d.GetUnhealthyTime(), d.GetLastTransitionTime()) // An older hub stored only the second.
	return since.AsTime().Add(cmp.Or(spec.GetTimeout().AsDuration(), DefaultTimeout))
}

// WithOverdue returns the assignment with its delivery marked as overdue or not. The result is a itself if nothing changes.
func (a *Assignment) WithOverdue(overdue bool) *Assignment {
	if a == nil || a.Delivery.GetOverdue() == overdue || !atWork(a.Delivery.GetState()) {
		return a
	}
	next := a.clone()
	next.Delivery.Overdue = overdue
	return next
}

// FailureOf returns the record of a delivery's failure.
func FailureOf(d *towlinev1.Delivery, reach Reach, now time.Time) *towlinev1.Failure {
	failure := &towlinev1.Failure{
		Revision: d.GetRevision(),
		Cluster:  d.GetCluster(),
		Reason:   d.GetReason(),
		Message:  d.GetMessage(),
		Time:     timestamppb.New(now),
	}
	switch {
	case d.GetState() == deliveryFailed:
	case !reach.Current():
		failure.Reason = "Silent"
		failure.Message = "it took the revision, and was not heard from by the timeout"
	case protocol.IsRoutine(d.GetReason()):
		failure.Reason = "TimedOut"
		failure.Message = cmp.Or(d.GetMessage(), "it was not healthy by the timeout")
	}
	return failure
}
