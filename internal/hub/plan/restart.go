package plan

import (
	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// isRestartOnly reports whether a distribution's hold differs in nothing but its restarts from the last that the agent took.
func isRestartOnly(dist Distribution, current *Assignment) bool {
	if !current.ordersHold(dist.UID) {
		return false
	}
	ordered := current.Order.GetHold()
	wasRestartOnly := current.pendingTerms().GetRestartOnly()
	if ordered.GetRestarts() == dist.Hold.GetRestarts() {
		// A later revision is no restart, also if it has the same objects.
		return wasRestartOnly && current.Delivery.GetRevision() == dist.Revision && proto.Equal(ordered, dist.Hold)
	}
	restarted := proto.CloneOf(ordered)
	restarted.Restarts = dist.Hold.GetRestarts()
	return (wasRestartOnly || current.Taken()) && proto.Equal(restarted, dist.Hold)
}

// onlyRestarts reports whether an agent that knows no restarts would find nothing to do in the order, and call that done.
func (a *Assignment) onlyRestarts() bool {
	applied := a.Delivery.GetAppliedRevision()
	return a.Order.GetTerms().GetRestartOnly() && applied != 0 && applied < a.Delivery.GetRevision()
}

// ObjectsGivenUp is [GivenUp] for a revision that is no restart. A restart that fails says nothing against the objects.
func ObjectsGivenUp(progress *storev1.Progress) bool {
	return GivenUp(progress) && !progress.GetRollout().GetRestart()
}

// BeforeRestarts returns the revision whose objects a restart has restarted, or number itself if that is no restart.
// If the hub keeps that revision no more, the oldest of its restarts stands in. history runs from the newest to the oldest.
func BeforeRestarts(history []*towlinev1.Revision, number int64) int64 {
	for i, revision := range history {
		hasEarlier := i+1 < len(history) && history[i+1].GetNumber() == number-1
		if revision.GetNumber() == number && revision.GetRestart() && hasEarlier {
			number--
		}
	}
	return number
}
