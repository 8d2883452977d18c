package plan

import (
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// termsOf returns the terms on which a cluster is to go from its current assignment to a distribution's
// revision. It returns nil if there are none.
func termsOf(cluster Cluster, dist Distribution, current *Assignment, options AssignOptions) *agentv1.Terms {
	if keepsTerms(dist, current) {
		return current.Order.GetTerms()
	}
	assigned := current.ordersHold(dist.UID)
	terms := &agentv1.Terms{
		Withheld:    dist.Withheld,
		Rollback:    assigned && !dist.Withheld && isRollback(dist, current),
		RestartOnly: isRestartOnly(dist, current),
	}
	if assigned {
		toOlderRevision := current.Delivery.GetRevision() > dist.Revision
		terms.ReleaseAdopted = terms.GetRollback() || toOlderRevision || current.pendingTerms().GetReleaseAdopted()
	}

	// A rollback waits for no window and no pull, and is never reverted.
	if !terms.GetRollback() {
		terms.RevertAfter = dist.Rollout.GetRevertIfCutOff()
		terms.PrePull = dist.Rollout.GetPrePull() && !terms.GetWithheld()
		if HasWindows(dist.Rollout) && !ignoresWindow(dist, current, options) {
			setWindows(terms, cluster, dist, current)
		}
	}

	if proto.Size(terms) == 0 {
		return nil
	}
	return terms
}

// keepsTerms reports whether an order for a replaced revision goes on waiting as it does, until its turn is recalled.
// On the newer revision's terms it could start at once, with no rollout watching.
func keepsTerms(dist Distribution, current *Assignment) bool {
	if !dist.Replaced || dist.Turn.GetStarted() || !current.waiting() || current.Delivery.GetRevision() != dist.Revision {
		return false
	}
	losesWindow := current.Order.GetTerms().GetWindow() != nil && !HasWindows(dist.Rollout)
	return current.deferred() || losesWindow
}

// ignoresWindow reports whether a cluster has leave to ignore the window. That is good until it has applied the
// revision. After that, it is good only for the change of its labels, values or secrets that waited when leave was given.
func ignoresWindow(dist Distribution, current *Assignment, options AssignOptions) bool {
	if !current.ordersHold(dist.UID) {
		return dist.IgnoreWindow
	}
	applied := current.Delivery.GetAppliedRevision()
	if applied != dist.Revision && dist.IgnoreWindow {
		return true
	}
	changeWaits := applied == dist.Revision && current.notStarted() && proto.Equal(current.Order.GetHold(), dist.Hold)
	hadLeave := dist.Hastened && current.Order.GetTerms().GetWindow() == nil
	return changeWaits && (options.Hasten || hadLeave)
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
	if pullFailed(d) { // It has touched nothing for that order, so what counts is the one before.
		return d.GetPreviousRevision() > dist.Revision
	}
	// To leave a newer revision is a rollback only if the cluster has started on it.
	started := !current.waiting() || dist.Turn.GetWave() == rollbackWave
	return d.GetRevision() > dist.Revision && started
}

// pendingTerms returns the terms of an order that the agent has yet to start on, or nil.
func (a *Assignment) pendingTerms() *agentv1.Terms {
	if !a.notStarted() {
		return nil
	}
	return a.Order.GetTerms()
}
