package plan

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// Assignment is the hub's record of one distribution name on one cluster.
type Assignment struct {
	// Order is what the agent is told. It is nil where the agent holds something that was never assigned.
	Order *agentv1.Assignment
	// Offered says that the agent may have heard of this name, and so must confirm its removal.
	Offered bool
	// Held is the agent's stamp that keeps Order from being sent, if one does.
	Held *agentv1.Stamp
	// Restored says that Order comes from a backup, and the agent has not been seen to agree with it.
	// Users may have changed their minds since, so any difference is Held.
	Restored bool
	// Renewed goes with Restored. A set has applied the distribution since, when the other clusters had shown that the
	// hub has forgotten nothing of it. An agent that holds a stamp of this hub's is then only behind.
	Renewed bool
	// Delivery is the state that users see, without the fields that come from the cluster.
	Delivery *towlinev1.Delivery
	// Turn is the cluster's part in a rollout, if it has one.
	Turn *storev1.Turn
	// DependsOn names the distributions that this one needs. It stays through a removal, so that they
	// are not removed first.
	DependsOn []string
	// Had is the content and the namespace of what the cluster has, if Order prunes some of that and the agent has yet to take it.
	Had *agentv1.Hold
	// Previous is the last order that the agent has started on, until it starts on Order.
	Previous *storev1.Previous
	// Freeze is what freezes mean for the assignment, if anything.
	Freeze *storev1.FreezeMark
	// Running is what the cluster may run. The store sets it at each write. Read it through RunningOf.
	Running *storev1.Running
}

// GetTurn returns Turn, or nil if there is no assignment.
func (a *Assignment) GetTurn() *storev1.Turn {
	if a == nil {
		return nil
	}
	return a.Turn
}

// WithTurn returns the assignment with another turn for the same revision.
func (a *Assignment) WithTurn(turn *storev1.Turn) *Assignment {
	next := *a
	next.Turn = turn
	return &next
}

// Present reports whether the cluster has the distribution, or is meant to.
func (a *Assignment) Present() bool {
	return a != nil && (a.Held != nil || a.Order.GetHold() != nil)
}

// Synced reports whether the cluster has applied what it was assigned.
func (a *Assignment) Synced() bool {
	d := a.Delivery
	if a.Held != nil || d.GetRevision() == 0 || d.GetState() == deliveryDrifted {
		return false
	}
	return a.revisionApplied() && d.GetObjects().GetApplied() == d.GetObjects().GetTotal()
}

// delivery returns Delivery, or nil if there is no assignment.
func (a *Assignment) delivery() *towlinev1.Delivery {
	if a == nil {
		return nil
	}
	return a.Delivery
}

// isHeld reports whether the assignment is in the Held state, and waits for a user to decide.
func (a *Assignment) isHeld() bool { return a != nil && a.Held != nil }

// waiting reports whether the agent has yet to start on the order.
func (a *Assignment) waiting() bool { return a.delivery().GetState() == deliveryWaiting }

// failed reports whether the agent's last report was a failure.
func (a *Assignment) failed() bool { return a.delivery().GetState() == deliveryFailed }

// withheld reports whether the order waits for the cluster's wave.
func (a *Assignment) withheld() bool { return a.waiting() && a.Order.GetTerms().GetWithheld() }

// revisionApplied reports whether the revision that the cluster has applied is the assigned one.
func (a *Assignment) revisionApplied() bool {
	return a.Delivery.GetAppliedRevision() == a.Delivery.GetRevision()
}

// ordersHold reports whether the agent is told to hold some revision of the distribution with this UID.
func (a *Assignment) ordersHold(uid string) bool {
	return a != nil && a.Held == nil && a.Order.GetHold() != nil && a.Order.GetUid() == uid
}

// hasUnknownContent reports whether the cluster has something under the name that this hub did not give it.
// That is so while it is Held, and afterwards until the agent starts on the order that overrules it.
func (a *Assignment) hasUnknownContent() bool {
	if a.isHeld() {
		return true
	}
	return a.waiting() && a.Order.GetSupersedes() != nil && a.Delivery.GetAppliedRevision() == 0
}

// clone returns a copy whose fields and Delivery may be changed. It shares Order and Turn.
func (a *Assignment) clone() *Assignment {
	next := *a
	next.Delivery = proto.CloneOf(a.Delivery)
	return &next
}

// setState sets the state of the delivery, and notes the time if that is a transition.
func (a *Assignment) setState(state towlinev1.DeliveryState, reason, message string, now time.Time) {
	if a.Delivery.GetState() != state {
		a.Delivery.State = state
		a.Delivery.LastTransitionTime = timestamppb.New(now)
	}
	a.setReason(reason, message)
}

// resetState is setState that also forgets what the agent has reported of its objects.
func (a *Assignment) resetState(state towlinev1.DeliveryState, reason, message string, now time.Time) {
	a.setState(state, reason, message, now)
	a.Delivery.Objects = nil
	a.Delivery.Problems = nil
	a.Delivery.Pull = nil
}

func (a *Assignment) setReason(reason, message string) {
	a.Delivery.Reason = reason
	a.Delivery.Message = message
}

// explainIfWithheld tells users why a withheld order waits.
func (a *Assignment) explainIfWithheld() {
	if a.withheld() {
		a.setReason(protocol.ReasonWave, protocol.MessageWave)
	}
}

// nextIfChanged returns next, or current if they say the same. Both have the same order.
func nextIfChanged(current, next *Assignment) *Assignment {
	same := current != nil &&
		current.Offered == next.Offered &&
		current.Restored == next.Restored &&
		current.Had == next.Had &&
		proto.Equal(current.Held, next.Held) &&
		proto.Equal(current.Previous, next.Previous) &&
		proto.Equal(current.Freeze, next.Freeze) &&
		proto.Equal(current.Delivery, next.Delivery)
	if same {
		return current
	}
	return next
}
