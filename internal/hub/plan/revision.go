package plan

import storev1 "github.com/towline-io/towline/gen/towline/store/v1"

// ForTurn returns a distribution with the revision that a cluster is to have under a rollout, given
// its turn and its current assignment. Every way to a revision leads through here: an apply, an undo, a
// rollback, new targets, new labels, joining and coming back.
func ForTurn(cluster Cluster, dist Distribution, progress *storev1.Progress, turn *storev1.Turn, current *Assignment) Distribution {
	rollout := progress.GetRollout()
	completed, newest := rollout.GetCompletedRevision(), rollout.GetRevision()

	dist.Turn = turn
	if isStale(turn, dist, progress, current) {
		dist.Turn = nil
	}
	switch {
	case dist.Turn.GetRevision() == 0 && dist.Released.Adds(cluster, current, dist.UID):
		dist.Revision = newest
		dist.Withheld = true
	case completed == newest:
		dist.Revision = completed
	case dist.Turn.GetRevision() > completed:
		dist.Revision = dist.Turn.GetRevision()
		dist.Replaced = dist.Revision != newest
	case completed == 0 || current.hasUnknownContent() || !dist.Released.scope.Has(cluster.Labels):
		// There is nothing safe to give the cluster before its wave. No revision has completed, or what it has may be
		// newer than the last one that this hub has seen complete, or that one is by a user with no right to the cluster.
		dist.Revision = newest
		dist.Withheld = true
	default:
		dist.Revision = completed
	}
	dist.Undo = progress.GetUndo()
	dist.IgnoreWindow = rollout.GetIgnoreWindow() && dist.Revision == newest
	dist.Hastened = rollout.GetIgnoreWindow()
	return dist
}

// isStale reports whether a turn no longer says which revision its cluster is to have.
func isStale(turn *storev1.Turn, dist Distribution, progress *storev1.Progress, current *Assignment) bool {
	ofEarlierDistribution := turn == current.GetTurn() && current.delivery().GetDistributionUid() != dist.UID
	// Such a turn is left over where the assignment was Held during the rollback.
	forGivenUpRevision := GivenUp(progress) && turn.GetRevision() == progress.GetRollout().GetRevision()
	return ofEarlierDistribution || forGivenUpRevision || current.isHeld()
}
