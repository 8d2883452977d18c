package plan

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// maxRecalls is how many revisions in a row an agent may have left unanswered.
const maxRecalls = 8

// recall takes the turn from clusters that have not started on their revision, where they might later
// do so unwatched: they are away, or it has been stopped or replaced. A cluster that has a revision
// which was replaced keeps it until its next wave, unless it has failed there.
func (a *advance) recall() {
	for _, s := range a.seats {
		if s.turn.GetRevision() <= a.rollout.GetCompletedRevision() {
			continue
		}
		replaced := s.turn.GetRevision() != a.rollout.GetRevision()
		if !s.started() && (replaced && !s.answerDue() || s.Presence == Silent || s.Presence == Frozen || halted(a.Progress) && s.Assignment.deferred()) {
			s.withdraw()
		} else if replaced && !a.Progress.GetSameObjects() && s.Assignment.delivery().GetState() == towlinev1.DeliveryState_DELIVERY_STATE_FAILED {
			s.turn = nil
		}
	}
}

// started reports whether a cluster is known to have any of its turn's revision.
func (s *seat) started() bool {
	return s.turn.GetStarted() || !s.Assignment.waiting() || s.Assignment.Delivery.GetAppliedRevision() == s.turn.GetRevision()
}

// answerDue reports whether a cluster that has not started may be doing so right now. A recall would
// reach its agent just afterwards, and send it back.
func (s *seat) answerDue() bool {
	return s.Presence == Present && s.Assignment.Offered && !s.Assignment.deferred() && !s.Assignment.turnedAway()
}

// withdraw takes a cluster's turn away, and leaves it with what it had.
func (s *seat) withdraw() {
	was := proto.CloneOf(s.turn)
	next := &storev1.Turn{Revision: was.GetKept(), Started: was.GetKept() != 0, Recalls: was.GetRecalls()}
	if was.Recalls = nil; s.Assignment.Offered && s.Assignment.Delivery.GetRevision() == was.GetRevision() {
		next.Recalls = append(next.Recalls[max(0, len(next.Recalls)+1-maxRecalls):], &storev1.Recall{Stamp: s.Assignment.Order.GetStamp().GetCounter(), Turn: was})
	}
	if s.turn = next; proto.Size(next) == 0 {
		s.turn = nil
	}
}

// giveUpRecalls makes a cluster that turns out to have started on any of them go back to the base revision.
func (s *seat) giveUpRecalls(base int64) {
	if len(s.turn.GetRecalls()) > 0 {
		s.note(func(t *storev1.Turn) {
			for _, r := range t.Recalls {
				r.Turn = &storev1.Turn{Revision: base, Wave: returningWave}
			}
		})
	}
}

// Reinstate returns an assignment with a turn given back, if the agent turns out to have started on it
// before it was taken away. It must then be assigned again. Otherwise the result is current itself.
func Reinstate(current *Assignment, holding *agentv1.Holding) *Assignment {
	recalls := current.GetTurn().GetRecalls()
	at := slices.IndexFunc(recalls, func(r *storev1.Recall) bool { return r.GetStamp() == holding.GetStamp().GetCounter() })
	status := holding.GetStatus()
	if at < 0 || current.Held != nil || !current.waiting() || proto.Equal(current.Order.GetStamp(), holding.GetStamp()) ||
		status.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_WAITING || status.GetReason() == protocol.ReasonReverted {
		return current
	}
	next := current.WithTurn(proto.CloneOf(recalls[at].GetTurn()))
	switch taken := next.Turn.GetRevision(); {
	case current.Turn.GetRevision() > taken:
		next.Turn = proto.CloneOf(current.Turn)
		next.Turn.Kept = taken
	case next.Turn.GetWave() == returningWave: // The order that its agent has yet to take is a rollback after all.
		next.Order = proto.CloneOf(current.Order)
		next.Order.Terms = cmp.Or(next.Order.GetTerms(), &agentv1.Terms{})
		next.Order.Terms.Rollback = true
	default:
		next.Turn.Started = true
	}
	next.Turn.Recalls = recalls[at+1:]
	return next
}
