package plan

import (
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Short names for the states of a revision.
const (
	revisionUnknown     = towlinev1.RevisionState_REVISION_STATE_UNSPECIFIED
	revisionWaiting     = towlinev1.RevisionState_REVISION_STATE_WAITING
	revisionProgressing = towlinev1.RevisionState_REVISION_STATE_PROGRESSING
	revisionHealthy     = towlinev1.RevisionState_REVISION_STATE_HEALTHY
	revisionFailed      = towlinev1.RevisionState_REVISION_STATE_FAILED
	revisionSuperseded  = towlinev1.RevisionState_REVISION_STATE_SUPERSEDED
)

// provenAfter is how long a revision must have been healthy for an undo to overlook a later failure.
const provenAfter = time.Hour

// RevisionCounts counts the clusters that are to have one revision, by their last known state.
type RevisionCounts struct {
	// Healthy includes those that have drifted, which is no fault of the revision's.
	Healthy, Failed, AtWork int32
	// Waiting has only those that are connected and active, and not frozen.
	Waiting int32
}

// CountRevision picks the counts of one revision from those of its distribution.
func CountRevision(counts []DeliveryCount, revision int64) (sum RevisionCounts) {
	for _, c := range counts {
		switch {
		case c.Revision != revision:
		case c.State == deliveryFailed || c.Overdue:
			sum.Failed += c.Count
		case c.State == deliveryHealthy || c.State == deliveryDrifted:
			sum.Healthy += c.Count
		case atWork(c.State):
			sum.AtWork += c.Count
		case c.State == deliveryWaiting && c.Reach == ReachReady:
			sum.Waiting += c.Count
		}
	}
	return sum
}

// MostlyHealthy reports whether more than half of the clusters that have started on the revision are healthy.
func (c RevisionCounts) MostlyHealthy() bool { return c.Healthy > c.Failed+c.AtWork }

// state returns that of a revision which no rollout is steering.
func (c RevisionCounts) state(spec *towlinev1.RolloutSpec) towlinev1.RevisionState {
	budget := spec.GetMaxFailures()
	allowed := budget.GetCount() + (c.Healthy+c.Failed+c.AtWork+c.Waiting)*budget.GetPercent()/100
	switch {
	case c.Failed > allowed:
		return revisionFailed
	case c.AtWork+c.Waiting > 0:
		return revisionProgressing
	case c.Healthy > 0:
		return revisionHealthy
	case c.Failed > 0:
		return revisionFailed
	}
	return revisionWaiting
}

var revisionStatesByRollout = map[towlinev1.RolloutState]towlinev1.RevisionState{
	rolloutProgressing:    revisionProgressing,
	rolloutPaused:         towlinev1.RevisionState_REVISION_STATE_PAUSED,
	rolloutFailed:         revisionFailed,
	rolloutRollingBack:    towlinev1.RevisionState_REVISION_STATE_ROLLING_BACK,
	rolloutRolledBack:     towlinev1.RevisionState_REVISION_STATE_ROLLED_BACK,
	rolloutRollbackFailed: towlinev1.RevisionState_REVISION_STATE_ROLLBACK_FAILED,
}

// RevisionState returns the state of the newest revision. Its rollout decides that, and once that is complete, its clusters do.
func RevisionState(rollout towlinev1.RolloutState, spec *towlinev1.RolloutSpec, counts RevisionCounts) towlinev1.RevisionState {
	if rollout == rolloutComplete {
		return counts.state(spec)
	}
	return revisionStatesByRollout[rollout]
}

// FinalState returns the state that a revision keeps once a newer one has come.
func FinalState(revision *towlinev1.Revision, counts RevisionCounts) towlinev1.RevisionState {
	onClusters := counts.state(revision.GetSpec().GetRollout())
	switch rollout := revision.GetRolloutState(); {
	case rollout == rolloutRolledBack || rollout == rolloutRollbackFailed:
		return revisionStatesByRollout[rollout]
	case rollout == rolloutFailed || rollout == rolloutRollingBack || onClusters == revisionFailed:
		return revisionFailed
	case rollout == rolloutComplete && (onClusters == revisionHealthy || revision.GetHealthyTime() != nil):
		return revisionHealthy
	}
	return revisionSuperseded
}

// UndoCandidates returns the revisions that an undo may go back to when it names none, the best first. Those are the
// completed ones that were healthy, and then those of which nothing is known. history runs from the newest to the oldest.
func UndoCandidates(history []*towlinev1.Revision) []int64 {
	var healthy, untried []int64
	for i, revision := range history {
		switch {
		case revision.GetRolloutState() != rolloutComplete:
		case wasHealthy(revision, history[i+1:]):
			healthy = append(healthy, revision.GetNumber())
		case revision.GetState() != revisionFailed:
			untried = append(untried, revision.GetNumber())
		}
	}
	return append(healthy, untried...)
}

// wasHealthy reports whether a revision is known to work. A few clusters that fail on every revision do not count against it.
func wasHealthy(revision *towlinev1.Revision, earlier []*towlinev1.Revision) bool {
	state, healthyAt := revision.GetState(), revision.GetHealthyTime()
	switch {
	case state == revisionHealthy || state == revisionUnknown:
		return true
	case healthyAt != nil && revision.GetFailTime().AsTime().Sub(healthyAt.AsTime()) >= provenAfter:
		return true
	case state == revisionFailed && followsHealthy(revision, earlier):
		return false
	}
	return revision.GetMostlyHealthy()
}

// followsHealthy reports whether the last earlier revision that completed with other objects ended healthy.
func followsHealthy(revision *towlinev1.Revision, earlier []*towlinev1.Revision) bool {
	for _, other := range earlier {
		if other.GetRolloutState() == rolloutComplete && other.GetContentDigest() != revision.GetContentDigest() {
			return other.GetState() == revisionHealthy
		}
	}
	return false
}
