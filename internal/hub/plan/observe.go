package plan

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// Meet returns what an assignment becomes when a link opens, and the agent says what it holds under
// that name. Either may be nil. The result is current itself if nothing changes. It never changes
// an order: where agent and hub cannot be reconciled, the assignment is Held for a user to decide.
func Meet(cluster string, current *Assignment, holding *agentv1.Holding, now time.Time) *Assignment {
	if holding == nil && (current == nil || current.Held != nil) {
		return nil
	}
	next := &Assignment{Delivery: &towlinev1.Delivery{Distribution: holding.GetDistribution(), DistributionUid: holding.GetUid(), Cluster: cluster}}
	if current != nil {
		next = current.clone()
	}
	next.Offered, next.Held = next.Offered || holding != nil, nil

	order := next.Order
	inSync := order != nil && holding != nil &&
		proto.Equal(order.GetStamp(), holding.GetStamp()) && bytes.Equal(order.GetHold().GetContent(), holding.GetContent())
	switch {
	case inSync && current.Held == nil:
	case inSync, holding == nil, order != nil && protocol.Replaces(order.GetStamp(), order.GetSupersedes(), holding.GetStamp()):
		state := towlinev1.DeliveryState_DELIVERY_STATE_WAITING
		if order.GetRemove() != nil {
			state = towlinev1.DeliveryState_DELIVERY_STATE_REMOVING
		}
		resetState(next.Delivery, state, "", "", now)
		if holding == nil || next.Delivery.GetAppliedRevision() == next.Delivery.GetRevision() {
			next.Delivery.AppliedRevision = 0
		}
	default:
		next.Held = holding.GetStamp()
		reason, message := "UnknownHistory", "the cluster holds a version that this hub has no record of; apply or delete the distribution to overrule it"
		if order == nil {
			reason, message = "NotAssigned", "the cluster holds this, and the hub has not assigned it; apply or delete the distribution to decide"
		}
		resetState(next.Delivery, towlinev1.DeliveryState_DELIVERY_STATE_HELD, reason, message, now)
		next.Delivery.AppliedRevision = 0
	}
	return changed(current, next)
}

// Report returns what an assignment becomes with an agent's status. A status that is about any
// other stamp changes nothing.
func Report(current *Assignment, holding *agentv1.Holding, now time.Time) *Assignment {
	status := holding.GetStatus()
	if current == nil || current.Held != nil || status == nil || !proto.Equal(current.Order.GetStamp(), holding.GetStamp()) {
		return current
	}
	next := current.clone()
	state := status.GetState()
	if current.Order.GetRemove() != nil {
		state = towlinev1.DeliveryState_DELIVERY_STATE_REMOVING
	} else if !slices.Contains(reportable, state) {
		return current
	}
	setState(next.Delivery, state, status.GetReason(), status.GetMessage(), now)
	next.Delivery.Objects, next.Delivery.Problems = status.GetObjects(), status.GetProblems()
	if status.GetApplied() {
		next.Delivery.AppliedRevision = next.Delivery.GetRevision()
	}
	return changed(current, next)
}

// reportable is the states that an agent can give to what it is to hold.
var reportable = []towlinev1.DeliveryState{
	towlinev1.DeliveryState_DELIVERY_STATE_APPLYING,
	towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING,
	towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY,
	towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED,
	towlinev1.DeliveryState_DELIVERY_STATE_FAILED,
}

// Confirms reports whether an agent's word ends an assignment: it is about that very removal.
func Confirms(current *Assignment, removed *agentv1.Removed) bool {
	return current != nil && current.Order.GetRemove() != nil &&
		current.Order.GetUid() == removed.GetUid() && proto.Equal(current.Order.GetStamp(), removed.GetStamp())
}

// Due reports whether an assignment should be sent on a link, where known is the stamp that the
// agent is known to have under that name.
func Due(a *Assignment, known *agentv1.Stamp) bool {
	return a.Order != nil && a.Held == nil && !proto.Equal(a.Order.GetStamp(), known)
}

// Offer returns what an assignment that is due becomes for an agent with these capabilities, and
// whether to send it. One that the agent cannot carry out waits, and says why.
func Offer(current *Assignment, can []agentv1.Capability) (next *Assignment, send bool) {
	next = current.clone()
	need := agentv1.Capability_CAPABILITY_APPLY
	if send = slices.Contains(can, need); send {
		next.Offered = true
	} else {
		next.Delivery.Reason, next.Delivery.Message = "AgentTooOld", "the agent lacks "+need.String()+"; upgrade it"
	}
	return changed(current, next), send
}

func resetState(delivery *towlinev1.Delivery, state towlinev1.DeliveryState, reason, message string, now time.Time) {
	setState(delivery, state, reason, message, now)
	delivery.Objects, delivery.Problems = nil, nil
}

// changed returns next, or current if they say the same. Both have the same order.
func changed(current, next *Assignment) *Assignment {
	if current != nil && current.Offered == next.Offered && proto.Equal(current.Held, next.Held) && proto.Equal(current.Delivery, next.Delivery) {
		return current
	}
	return next
}
