package plan

import (
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// termsOf returns the terms on which a cluster is to go from its current assignment to a distribution's
// revision. It returns nil if there are none.
func termsOf(cluster Cluster, dist Distribution, current *Assignment) *agentv1.Terms {
	assigned := current.ordersHold(dist.UID)
	terms := &agentv1.Terms{
		Withheld: dist.Withheld,
		Rollback: assigned && isRollback(dist, current),
	}
	if assigned {
		toOlderRevision := current.Delivery.GetRevision() > dist.Revision
		terms.ReleaseAdopted = terms.GetRollback() || toOlderRevision || current.pendingTerms().GetReleaseAdopted()
	}

	// A rollback waits for no window, and is never reverted.
	if !terms.GetRollback() {
		terms.RevertAfter = dist.Rollout.GetRevertIfCutOff()
		// Leave to ignore the window is good only until the revision has been applied.
		alreadyApplied := assigned && current.Delivery.GetAppliedRevision() == dist.Revision
		ignoreWindow := dist.IgnoreWindow && !alreadyApplied
		if window := dist.Rollout.GetWindow(); window != nil && !ignoreWindow {
			terms.Window = window
			terms.TimeZone = cluster.TimeZone
		}
	}

	if proto.Size(terms) == 0 {
		return nil
	}
	return terms
}

// isRollback reports whether it is a rollback to go to a revision from current, which holds the same distribution.
func isRollback(dist Distribution, current *Assignment) bool {
	d := current.Delivery
	if d.GetRevision() == dist.Revision || proto.Equal(current.Order.GetHold(), dist.Hold) {
		// The content stays, so a rollback that the agent has yet to start remains one.
		return current.pendingTerms().GetRollback()
	}
	if dist.Undo || d.GetAppliedRevision() > dist.Revision {
		return true
	}
	// To leave a newer revision is a rollback only if the cluster has started on it.
	started := !current.waiting() || dist.Turn.GetWave() == rollbackWave
	return d.GetRevision() > dist.Revision && started
}

// pendingTerms returns the terms of an order that the agent has yet to start on, or nil.
func (a *Assignment) pendingTerms() *agentv1.Terms {
	if !a.waiting() {
		return nil
	}
	return a.Order.GetTerms()
}
