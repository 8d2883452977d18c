package plan

import (
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Report returns what an assignment becomes with an agent's status. A status that is about any
// other stamp changes nothing, unless a freeze keeps the cluster on that one.
func Report(current *Assignment, holding *agentv1.Holding, now time.Time) *Assignment {
	status := holding.GetStatus()
	if current == nil || current.isHeld() || status == nil {
		return current
	}
	if !proto.Equal(current.Order.GetStamp(), holding.GetStamp()) {
		return reportPrevious(current, holding)
	}
	state := status.GetState()
	if current.Order.GetRemove() != nil {
		state = deliveryRemoving
	} else if !agentMayReport(state) {
		return current
	}

	next := current.clone()
	next.setState(state, status.GetReason(), status.GetMessage(), now)
	next.Delivery.Objects = status.GetObjects()
	next.Delivery.Problems = status.GetProblems()
	next.Delivery.Pull = pullOf(next.Delivery, status)
	if status.GetApplied() {
		next.Delivery.AppliedRevision = next.Delivery.GetRevision()
	}
	if !next.Taken() && (current.Blocked() || current.HasOutdatedTerms()) {
		return current // The agent cannot know why it waits.
	}
	if !next.Taken() {
		next.explainFreeze()
		return nextIfChanged(current, next)
	}
	next.noteStart(current.startedRevision())
	next.explainFreeze()
	next.Had = nil
	if status.GetApplied() && current.Order.GetRecordLost() && current.Order.GetHold() != nil {
		next.Order = proto.CloneOf(next.Order)
		next.Order.RecordLost = false // The agent has taken every object back.
		next.Order.TakeBack = false
	}
	// The agent has released the objects of any earlier removal that left them running, and need not be told to again.
	if current.Order.GetReleaseThrough() != nil {
		next.Order = proto.CloneOf(next.Order)
		next.Order.ReleaseThrough = nil
	}
	if next.Order != current.Order {
		return next
	}
	return nextIfChanged(current, next)
}

// agentMayReport reports whether an agent can give a state to what it is told to hold.
func agentMayReport(state towlinev1.DeliveryState) bool {
	switch state {
	case deliveryWaiting, deliveryApplying, deliveryProgressing, deliveryHealthy, deliveryDrifted, deliveryFailed:
		return true
	default:
		return false
	}
}

// Confirms reports whether an agent's message ends an assignment, because it is about that very removal.
func Confirms(current *Assignment, removed *agentv1.Removed) bool {
	if current == nil || current.Order.GetRemove() == nil {
		return false
	}
	return current.Order.GetUid() == removed.GetUid() && proto.Equal(current.Order.GetStamp(), removed.GetStamp())
}
