package plan

import (
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
)

// Staged returns a distribution with the revision that a cluster is to have under a rollout, given
// its turn and its assignment as it is.
func Staged(dist Distribution, progress *storev1.Progress, turn *storev1.Turn, current *Assignment) Distribution {
	rollout := progress.GetRollout()
	base, newest := rollout.GetCompletedRevision(), rollout.GetRevision()
	if current.delivery().GetDistributionUid() != dist.UID && turn == current.GetTurn() {
		turn = nil // It is an earlier distribution's.
	}
	dist.Turn, dist.Revision, dist.Undo = turn, base, progress.GetUndo()
	// A turn for a revision that was given up is left only where it was Held at the time.
	if current != nil && current.Held != nil || GivenUp(progress) && turn.GetRevision() == newest {
		dist.Turn = nil
	}
	switch {
	case base == newest:
	case dist.Turn.GetRevision() > base:
		dist.Revision = turn.GetRevision()
	case base == 0 || current.unknown():
		// What was Held may be newer than the last revision that this hub has seen complete.
		dist.Revision, dist.Withheld = newest, true
	}
	dist.IgnoreWindow = rollout.GetIgnoreWindow() && dist.Revision == newest
	return dist
}

// termsOf returns the terms on which a cluster is to go from its assignment to a hold, or nil.
func termsOf(cluster Cluster, dist Distribution, current *Assignment) *agentv1.Terms {
	var (
		was   *agentv1.Terms
		d     = current.delivery()
		holds = current != nil && current.Held == nil && current.Order.GetHold() != nil && current.Order.GetUid() == dist.UID
	)
	if holds && current.waiting() {
		was = current.Order.GetTerms()
	}
	touched := !current.waiting() && d.GetRevision() > dist.Revision || d.GetAppliedRevision() > dist.Revision
	terms := &agentv1.Terms{Withheld: dist.Withheld}
	if d.GetRevision() == dist.Revision || holds && proto.Equal(current.Order.GetHold(), dist.Hold) {
		terms.Rollback = was.GetRollback()
	} else {
		terms.Rollback = holds && (touched || dist.Undo || dist.Turn.GetWave() == returningWave && d.GetRevision() > dist.Revision)
	}
	terms.ReleaseAdopted = terms.GetRollback() || was.GetReleaseAdopted() || holds && d.GetRevision() > dist.Revision
	if !terms.GetRollback() {
		terms.RevertAfter = dist.Rollout.GetRevertIfCutOff()
		if window := dist.Rollout.GetWindow(); window != nil && (!dist.IgnoreWindow || holds && d.GetAppliedRevision() == dist.Revision) {
			terms.Window, terms.TimeZone = window, cluster.TimeZone
		}
	}
	if proto.Size(terms) == 0 {
		return nil
	}
	return terms
}
