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

// heldCause is why an assignment is Held.
type heldCause struct{ reason, message string }

var (
	heldNotAssigned = heldCause{
		"NotAssigned", "the cluster holds this, and the hub has not assigned it",
	}
	heldUnknownVersion = heldCause{
		"UnknownHistory", "the cluster holds a version that this hub has no record of",
	}
	heldUnknownRemoval = heldCause{
		"UnknownHistory", "the cluster no longer holds this, and this hub has no record of why",
	}
	heldDiffersFromBackup = heldCause{
		"Restored", "the cluster holds a version that the hub has no record of, since it runs on a backup or an older copy",
	}
	heldOnlyInBackup = heldCause{
		"Restored", "the cluster does not hold this, which may have been deleted since the backup that the hub was restored from",
	}
)

// AgentState is what an agent holds when its link opens.
type AgentState struct {
	// Holdings is by distribution name.
	Holdings map[string]*agentv1.Holding
	// Foreign has the stamps that this hub did not make, or has lost the record of: those of holdings
	// by name, and that of the agent's last removal under "".
	Foreign map[string]*agentv1.Stamp
	// LastRemoval is the stamp of the last removal that it has carried out.
	LastRemoval *agentv1.Stamp
}

// anyForeign returns one of the foreign stamps, and always the same one. There must be some.
func (g AgentState) anyForeign() *agentv1.Stamp {
	names := slices.Collect(maps.Keys(g.Foreign))
	return g.Foreign[slices.Min(names)]
}

// Resync returns what the assignment under a distribution name becomes when a link opens. Nil stands
// for none, and the result is current itself if nothing changes. It never changes an order: where
// agent and hub cannot be reconciled, the assignment is Held for a user to decide.
func Resync(cluster, name string, current *Assignment, agent AgentState, now time.Time) *Assignment {
	holding := agent.Holdings[name]
	if holding == nil {
		return resyncAbsence(current, agent, now)
	}
	next := &Assignment{
		Delivery: &towlinev1.Delivery{Distribution: name, DistributionUid: holding.GetUid(), Cluster: cluster},
	}
	if current != nil {
		next = current.clone()
	}
	next.Offered = true
	next.resyncHolding(holding, agent.Foreign[name] != nil, now)
	if !proto.Equal(next.Order.GetStamp(), holding.GetStamp()) {
		next.noteHeldStamp(holding.GetStamp())
	}
	return nextIfChanged(current, next)
}

// resyncHolding compares the order with what the agent holds. foreign says that this hub did not make the agent's stamp.
func (a *Assignment) resyncHolding(holding *agentv1.Holding, foreign bool, now time.Time) {
	order, stamp := a.Order, holding.GetStamp()
	inSync := proto.Equal(order.GetStamp(), stamp) && bytes.Equal(order.GetHold().GetContent(), holding.GetContent())
	behindSinceRestore := a.Renewed && !foreign && order.GetHold() != nil
	switch {
	case order == nil:
		a.markHeld(stamp, heldNotAssigned, now)
	case inSync && a.isHeld():
		a.restart(now)
	case inSync:
		a.Restored = false
	case a.Restored && !behindSinceRestore:
		a.markHeld(stamp, heldDiffersFromBackup, now)
	case protocol.Supersedes(order, stamp): // A user has overruled this very stamp.
		a.restart(now)
	case !foreign && protocol.Replaces(order, stamp): // The agent is only behind.
		a.restart(now)
	default:
		a.markHeld(stamp, heldUnknownVersion, now)
	}
}

// resyncAbsence is Resync for an agent that holds nothing under the name.
func resyncAbsence(current *Assignment, agent AgentState, now time.Time) *Assignment {
	if current == nil {
		return nil
	}
	shouldHaveIt := current.Order.GetHold() != nil
	hadIt := current.Delivery.GetObjects() != nil || current.Delivery.GetAppliedRevision() != 0
	next := current.clone()
	next.Had = nil
	switch {
	case current.isHeld() && !shouldHaveIt:
		return nil // What was in dispute is gone, and the hub does not want it back.
	case current.isHeld() && proto.Equal(current.Held, current.Order.GetStamp()):
		return current // It is Held for its absence already.
	case current.isHeld():
		next.markHeld(current.Held, heldUnknownRemoval, now)
	case shouldHaveIt && current.Restored:
		next.markHeld(current.Order.GetStamp(), heldOnlyInBackup, now)
	case shouldHaveIt && hadIt && len(agent.Foreign) > 0:
		// The agent has heard from another hub since, which may have removed it on purpose.
		next.markHeld(agent.anyForeign(), heldUnknownRemoval, now)
	default:
		next.restart(now)
		next.noteLoss()
		next.Delivery.AppliedRevision = 0
		if agent.hasLostRecordOf(current) && !current.Order.GetRecordLost() {
			next.Order = proto.CloneOf(current.Order)
			next.Order.RecordLost = true
			next.Order.TakeBack = current.hasAppliedHold()
			return next
		}
	}
	return nextIfChanged(current, next)
}

// ForNewAgent returns an assignment for an agent that replaces another. That agent has lost no record,
// so it takes no object without adopting it.
func ForNewAgent(current *Assignment, now time.Time) *Assignment {
	next := current.clone()
	next.restart(now)
	next.noteLoss()
	next.Delivery.AppliedRevision = 0
	if current.Order.GetRecordLost() || current.Order.GetHasWritten() {
		next.Order = proto.CloneOf(current.Order)
		next.Order.RecordLost = false
		next.Order.TakeBack = false
		next.Order.HasWritten = false
		return next
	}
	return nextIfChanged(current, next)
}

// hasLostRecordOf reports whether an agent that holds nothing under an assignment's name has written objects for it,
// and has not removed them.
func (g AgentState) hasLostRecordOf(a *Assignment) bool {
	hasRemoved := a.Order.GetRemove() != nil && g.LastRemoval.GetCounter() >= a.Order.GetStamp().GetCounter()
	return a.hasWritten() && !hasRemoved
}

// hasWritten reports whether the agent has written any object, for this order or an earlier one.
func (a *Assignment) hasWritten() bool {
	return a.Order.GetHasWritten() || a.Delivery.GetAppliedRevision() != 0 || a.Delivery.GetObjects().GetApplied() > 0
}

// hasAppliedHold reports whether the agent has applied every object of the order, so that none is another distribution's.
func (a *Assignment) hasAppliedHold() bool {
	onlyDrifted := a.Delivery.GetState() == deliveryDrifted && a.revisionApplied()
	return a.Order.GetHold() != nil && a.Taken() && (a.Synced() || onlyDrifted)
}

// restart puts an assignment back to before its agent started on it.
func (a *Assignment) restart(now time.Time) {
	a.Previous = a.asPrevious()
	a.Held = nil
	a.Restored = false
	state := deliveryWaiting
	if a.Order.GetRemove() != nil {
		state = deliveryRemoving
	}
	a.resetState(state, "", "", now)
	a.explainIfWithheld()
	a.explainFreeze()
	if a.revisionApplied() {
		a.Delivery.AppliedRevision = 0
	}
}

// markHeld keeps the order from being sent until a user overrules the stamp.
func (a *Assignment) markHeld(stamp *agentv1.Stamp, cause heldCause, now time.Time) {
	a.Held = stamp
	a.Delivery.Freezes = nil
	a.Delivery.AppliedRevision = 0
	a.resetState(deliveryHeld, cause.reason, cause.message+"; apply or delete the distribution to decide", now)
}
