package plan

import (
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// To recall a turn is to take it away from a cluster that has not started on it. The agent's report that
// it had started may have been lost with its link. So the hub remembers each recalled turn with the
// stamp of its order, and Reinstate gives it back to an agent that turns up with that stamp.

// maxRecalls is how many recalled turns are remembered for one cluster.
const maxRecalls = 8

// recallTurns takes away the turns that should not go ahead. A cluster that has started on a revision
// which was since replaced keeps it until its next wave, unless it has failed there.
func (a *advance) recallTurns() {
	for _, p := range a.participants {
		if !a.hasTurn(p) && p.turn.GetRevision() <= a.rollout.GetCompletedRevision() {
			continue
		}
		replacedByOtherObjects := !a.hasTurn(p) && !a.progress.GetSameObjects()
		switch {
		case a.shouldRecall(p):
			p.recallTurn()
		case replacedByOtherObjects && p.Assignment.failed():
			p.turn = nil
		}
	}
}

// shouldRecall reports whether a cluster has not started on its turn, and might do so later with no rollout watching.
func (a *advance) shouldRecall(p *participant) bool {
	if p.started() {
		return false
	}
	away := p.Presence == Silent || p.Presence == Inactive || p.Assignment.skipped()
	replaced := !a.hasTurn(p) && !p.mayBeStarting()
	deferredWhileHalted := halted(a.progress) && p.Assignment.deferred()
	return away || replaced || deferredWhileHalted
}

// mayBeStarting reports whether a cluster that has not started may be doing so right now. A recall would
// reach its agent just afterwards, and send it back.
func (p *participant) mayBeStarting() bool {
	a := p.Assignment
	return p.Presence == Connected && a.Offered && !a.deferred() && !a.stalled()
}

// recallTurn takes a cluster's turn away, and leaves it with the revision that it had before.
func (p *participant) recallTurn() {
	recalled := proto.CloneOf(p.turn)
	next := &storev1.Turn{Revision: recalled.GetKept(), Started: recalled.GetKept() != 0, Recalls: recalled.GetRecalls()}
	recalled.Recalls = nil

	a := p.Assignment
	if a.Offered && a.Delivery.GetRevision() == recalled.GetRevision() { // The agent may have the order.
		next.Recalls = append(next.Recalls, &storev1.Recall{Stamp: a.Order.GetStamp().GetCounter(), Turn: recalled})
		if excess := len(next.Recalls) - maxRecalls; excess > 0 {
			next.Recalls = next.Recalls[excess:]
		}
	}
	if proto.Size(next) == 0 {
		next = nil
	}
	p.turn = next
}

// rollBackRecalls makes a cluster go back to a revision if it turns out to have started on any recalled turn.
func (p *participant) rollBackRecalls(revision int64) {
	if len(p.turn.GetRecalls()) == 0 {
		return
	}
	for _, recall := range p.editTurn().GetRecalls() {
		recall.Turn = rollbackTurn(recall.GetTurn(), revision)
	}
}

// Reinstate returns an assignment with a turn given back, if the agent turns out to have started on it
// before it was recalled. It must then be assigned again. Otherwise the result is current itself.
func Reinstate(current *Assignment, holding *agentv1.Holding) *Assignment {
	recalls := current.GetTurn().GetRecalls()
	i := slices.IndexFunc(recalls, func(r *storev1.Recall) bool { return r.GetStamp() == holding.GetStamp().GetCounter() })
	if i < 0 || !startedOnEarlierOrder(current, holding) {
		return current
	}
	recalled := recalls[i].GetTurn()
	next := current.WithTurn(proto.CloneOf(recalled))
	switch {
	case current.Turn.GetRevision() > recalled.GetRevision():
		// The cluster has since been given a newer turn, which only needs to know what it has.
		next.Turn = proto.CloneOf(current.Turn)
		next.Turn.Kept = recalled.GetRevision()
	case recalled.GetWave() == rollbackWave:
		// The order that the agent has yet to start on is a rollback after all.
		next.Order = asRollback(current.Order)
	default:
		next.Turn.Started = true
	}
	next.Turn.Recalls = recalls[i+1:]
	if current.Freeze != nil && recalled.GetWave() != rollbackWave { // A freeze has come too late to stop it.
		next.Previous = &storev1.Previous{
			Uid: current.Order.GetUid(), Stamp: holding.GetStamp(), Revision: recalled.GetRevision(), Reinstated: true,
		}
	}
	return next
}

// startedOnEarlierOrder reports whether an agent has not started on its current order, and is at work on another.
func startedOnEarlierOrder(current *Assignment, holding *agentv1.Holding) bool {
	if current.isHeld() || !current.waiting() || proto.Equal(current.Order.GetStamp(), holding.GetStamp()) {
		return false
	}
	status := holding.GetStatus()
	return status.GetState() != deliveryWaiting && status.GetReason() != protocol.ReasonReverted
}

func asRollback(order *agentv1.Assignment) *agentv1.Assignment {
	order = proto.CloneOf(order)
	if order.GetTerms() == nil {
		order.Terms = &agentv1.Terms{}
	}
	order.Terms.Rollback = true
	return order
}
