package plan

import (
	"bytes"
	"cmp"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// A freeze keeps a cluster on what it has. So an assignment remembers the last order that its agent has started on,
// until the agent starts on the next. That tells an order that changes something from one that does not.

// pending reports whether the agent has yet to start on the order, and would do so by itself.
func (a *Assignment) pending() bool {
	if a.failed() {
		return a.Delivery.GetReason() == protocol.ReasonPullFailed
	}
	switch a.Delivery.GetState() {
	case deliveryWaiting, deliveryApplying, deliveryRemoving:
		return !a.Taken()
	default:
		return false
	}
}

// asPrevious returns what is to be remembered of the assignment, when its agent is to start on an order anew.
func (a *Assignment) asPrevious() *storev1.Previous {
	d := a.Delivery
	reverted := d.GetReason() == protocol.ReasonReverted
	switch {
	case a.isHeld():
		return nil
	case !a.Taken() && !reverted:
		return a.Previous
	case a.Order.GetHold() == nil:
		return nil
	}
	previous := &storev1.Previous{
		Uid:      a.Order.GetUid(),
		Stamp:    a.Order.GetStamp(),
		Revision: d.GetRevision(),
		Applied:  a.hasAppliedHold(),
		Healthy:  d.GetState() == deliveryHealthy,
		Failed:   atWork(d.GetState()),
		Trouble:  troubleOf(d.GetState(), d.GetReason(), d.GetMessage()),
	}
	if !reverted {
		previous.Hold = a.Order.GetHold()
	}
	return previous
}

// troubleOf says what is wrong with a revision in some state, if anything is. The words follow the revision's number.
func troubleOf(state towlinev1.DeliveryState, reason, message string) string {
	switch {
	case state == deliveryFailed:
		return "has failed: " + cmp.Or(message, reason)
	case state == deliveryDrifted:
		return "has drifted: " + cmp.Or(message, reason)
	case atWork(state) && !protocol.IsRoutine(reason):
		return "is not healthy: " + cmp.Or(message, reason)
	}
	return ""
}

// previous returns Previous, unless that is of an earlier distribution of the same name.
func (a *Assignment) previous() *storev1.Previous {
	if a.Previous.GetUid() != a.Order.GetUid() {
		return nil
	}
	return a.Previous
}

// changesNothing reports whether the order tells the agent to hold just what it has started on before.
func (a *Assignment) changesNothing() bool {
	hold, previous := a.Order.GetHold(), a.previous()
	if hold == nil || previous == nil || a.Order.GetReleaseThrough() != nil {
		return false
	}
	if previous.GetReinstated() {
		return previous.GetRevision() == a.Delivery.GetRevision()
	}
	return proto.Equal(hold, previous.GetHold())
}

// ChangesOnlyValues reports whether the agent has yet to start on an order for the revision and the content that it has.
func (a *Assignment) ChangesOnlyValues() bool {
	if !a.Pending() || a.changesNothing() || a.previous().GetRevision() != a.Delivery.GetRevision() {
		return false
	}
	return bytes.Equal(a.Order.GetHold().GetContent(), a.Previous.GetHold().GetContent())
}

// startedRevision returns the last revision that the cluster has started on, or zero.
func (a *Assignment) startedRevision() int64 {
	if !a.pending() || a.changesNothing() {
		return a.Delivery.GetRevision()
	}
	return cmp.Or(a.previous().GetRevision(), a.Delivery.GetAppliedRevision())
}

// goesBack reports whether the order is a rollback to an earlier revision than the cluster has started on.
func (a *Assignment) goesBack() bool {
	return a.Order.GetTerms().GetRollback() && a.previous().GetRevision() > a.Delivery.GetRevision()
}

// editPrevious replaces Previous with a copy, and returns that to be changed. There must be one.
func (a *Assignment) editPrevious() *storev1.Previous {
	a.Previous = proto.CloneOf(a.Previous)
	return a.Previous
}

// noteLoss notes that the agent holds nothing under the name.
func (a *Assignment) noteLoss() {
	if a.Previous != nil {
		a.editPrevious().Lost = true
	}
}

// noteHeldStamp notes which order the agent holds. It may have started on one without the hub hearing of it.
func (a *Assignment) noteHeldStamp(stamp *agentv1.Stamp) {
	if a.Previous.GetHold() != nil && stamp.GetCounter() > a.Previous.GetStamp().GetCounter() {
		previous := a.editPrevious()
		previous.Stamp = stamp
		previous.Hold = nil
	}
}

// reportPrevious is [Report] for a status that is not about the order. While the order is blocked, users still
// hear what is wrong with the revision that the cluster has.
func reportPrevious(current *Assignment, holding *agentv1.Holding) *Assignment {
	status := holding.GetStatus()
	if !current.Blocked() || current.Previous == nil || status.GetObjects() == nil || status.GetState() == deliveryWaiting {
		return current
	}
	next := current.clone()
	next.noteHeldStamp(holding.GetStamp())
	if !proto.Equal(next.Previous.GetStamp(), holding.GetStamp()) {
		return current
	}
	previous := next.editPrevious()
	previous.Healthy = status.GetState() == deliveryHealthy
	previous.Failed = status.GetState() == deliveryFailed || previous.GetFailed() && atWork(status.GetState())
	previous.Trouble = troubleOf(status.GetState(), status.GetReason(), status.GetMessage())
	if status.GetReason() == protocol.ReasonReverted {
		previous.Hold = nil
	}
	next.Delivery.Problems = status.GetProblems()
	next.explainFreeze()
	return nextIfChanged(current, next)
}
