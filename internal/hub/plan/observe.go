package plan

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// Greeting is what an agent holds when its link opens.
type Greeting struct {
	// Holdings is by distribution name.
	Holdings map[string]*agentv1.Holding
	// Foreign has the stamps that this hub did not make, or has lost the record of: those of holdings
	// by name, and that of the agent's last removal under "".
	Foreign map[string]*agentv1.Stamp
}

// Meet returns what the assignment under a distribution name becomes when a link opens. Nil stands
// for none, and the result is current itself if nothing changes. It never changes an order: where
// agent and hub cannot be reconciled, the assignment is Held for a user to decide.
func Meet(cluster, name string, current *Assignment, greeting Greeting, now time.Time) *Assignment {
	holding := greeting.Holdings[name]
	if holding == nil {
		return meetAbsence(current, greeting, now)
	}
	next := &Assignment{Delivery: &towlinev1.Delivery{Distribution: name, DistributionUid: holding.GetUid(), Cluster: cluster}}
	if current != nil {
		next = current.clone()
	}
	next.Offered = true
	order, stamp := next.Order, holding.GetStamp()
	inSync := proto.Equal(order.GetStamp(), stamp) && bytes.Equal(order.GetHold().GetContent(), holding.GetContent())
	switch {
	case order == nil:
		next.hold(stamp, "NotAssigned", "the cluster holds this, and the hub has not assigned it", now)
	case !inSync && next.Restored:
		next.hold(stamp, "Restored", "the cluster holds a version that the hub has no record of, since it runs on a backup or an older copy", now)
	case inSync && next.Held == nil:
		next.Restored = false
	case inSync, protocol.Supersedes(order, stamp), greeting.Foreign[name] == nil && protocol.Replaces(order, stamp):
		next.restart(now)
	default:
		next.hold(stamp, "UnknownHistory", "the cluster holds a version that this hub has no record of", now)
	}
	return changed(current, next)
}

func meetAbsence(current *Assignment, greeting Greeting, now time.Time) *Assignment {
	if current == nil {
		return nil
	}
	next := current.clone()
	const vanished = "the cluster no longer holds this, and this hub has no record of why"
	hadIt := current.Delivery.GetObjects() != nil || current.Delivery.GetAppliedRevision() != 0
	switch {
	case current.Held != nil && current.Order.GetHold() != nil:
		if !proto.Equal(current.Held, current.Order.GetStamp()) { // Or else it is held for its absence already.
			next.hold(current.Held, "UnknownHistory", vanished, now)
		}
	case current.Held != nil:
		return nil
	case current.Restored && current.Order.GetHold() != nil:
		next.hold(current.Order.GetStamp(), "Restored", "the cluster does not hold this, which may have been deleted since the backup that the hub was restored from", now)
	case hadIt && current.Order.GetHold() != nil && len(greeting.Foreign) > 0:
		// Whoever the agent has heard from since may have removed it on purpose.
		next.hold(greeting.Foreign[slices.Min(slices.Collect(maps.Keys(greeting.Foreign)))], "UnknownHistory", vanished, now)
	default:
		next.restart(now)
		next.Delivery.AppliedRevision = 0
	}
	return changed(current, next)
}

// restart puts an assignment back to before its agent took it.
func (a *Assignment) restart(now time.Time) {
	state := towlinev1.DeliveryState_DELIVERY_STATE_WAITING
	if a.Order.GetRemove() != nil {
		state = towlinev1.DeliveryState_DELIVERY_STATE_REMOVING
	}
	a.Held, a.Restored = nil, false
	if resetState(a.Delivery, state, "", "", now); a.withheld() {
		a.Delivery.Reason, a.Delivery.Message = protocol.ReasonWave, protocol.MessageWave
	}
	if a.Delivery.GetAppliedRevision() == a.Delivery.GetRevision() {
		a.Delivery.AppliedRevision = 0
	}
}

func (a *Assignment) hold(stamp *agentv1.Stamp, reason, message string, now time.Time) {
	a.Held, a.Delivery.AppliedRevision = stamp, 0
	resetState(a.Delivery, towlinev1.DeliveryState_DELIVERY_STATE_HELD, reason, message+"; apply or delete the distribution to decide", now)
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
	// Only an agent that has stored the order counts its objects, and then it has done the releasing.
	if status.GetObjects() != nil && current.Order.GetReleaseThrough() != nil {
		next.Order = proto.CloneOf(current.Order)
		next.Order.ReleaseThrough = nil
		return next
	}
	return changed(current, next)
}

// reportable is the states that an agent can give to what it is to hold.
var reportable = []towlinev1.DeliveryState{
	towlinev1.DeliveryState_DELIVERY_STATE_WAITING,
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

func resetState(delivery *towlinev1.Delivery, state towlinev1.DeliveryState, reason, message string, now time.Time) {
	setState(delivery, state, reason, message, now)
	delivery.Objects, delivery.Problems = nil, nil
}

// changed returns next, or current if they say the same. Both have the same order.
func changed(current, next *Assignment) *Assignment {
	if current != nil && current.Offered == next.Offered && current.Restored == next.Restored && proto.Equal(current.Held, next.Held) && proto.Equal(current.Delivery, next.Delivery) {
		return current
	}
	return next
}
