package notify

import (
	"context"
	"fmt"
	"maps"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

const (
	revisionHealthy        = towlinev1.RevisionState_REVISION_STATE_HEALTHY
	revisionFailed         = towlinev1.RevisionState_REVISION_STATE_FAILED
	revisionRollingBack    = towlinev1.RevisionState_REVISION_STATE_ROLLING_BACK
	revisionRolledBack     = towlinev1.RevisionState_REVISION_STATE_ROLLED_BACK
	revisionRollbackFailed = towlinev1.RevisionState_REVISION_STATE_ROLLBACK_FAILED

	rolloutProgressing = towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING

	// recoveryDelay is the least time between a revision's failure and its recovery, so that one which flaps makes few messages.
	recoveryDelay = 5 * time.Minute
)

// failureOf returns the kind of failure that a state is, or zero if it is none.
func failureOf(state towlinev1.RevisionState) towlinev1.RevisionState {
	switch state {
	case revisionFailed, revisionRollingBack:
		return revisionFailed
	case revisionRolledBack, revisionRollbackFailed:
		return state
	default:
		return 0
	}
}

func (c *comparison) compareFailures(ctx context.Context) error {
	maps.DeleteFunc(c.told.GetFailures(), func(uid string, _ *storev1.NotifiedFailure) bool { return !c.uids.Has(uid) })
	for _, r := range c.releases {
		for _, revision := range r.failed {
			if err := c.compareFailure(ctx, r, revision); err != nil {
				return err
			}
		}
		c.compareRecovery(r)
	}
	return nil
}

// compareFailure tells of a revision that has failed, and of each later step of its rollback.
func (c *comparison) compareFailure(ctx context.Context, r *release, revision failedRevision) error {
	told := c.told.GetFailures()[r.uid]
	failure := failureOf(revision.state)
	isFirst := revision.number > told.GetRevision()
	hasChanged := revision.number == told.GetRevision() && failure != 0 && (failure != told.GetState() || r.isResumedSince(told))
	// A full queue must also keep a later revision from being passed over, which would hide this one.
	if !isFirst && !hasChanged || c.isFull() {
		return nil
	}
	passedOver := &storev1.NotifiedFailure{Revision: revision.number, State: failure, Time: told.GetTime()}
	if isFirst && revision.failTime.Before(c.notifier.GetCreateTime().AsTime()) {
		c.told.Failures[r.uid] = passedOver
		return nil
	}
	failed, err := c.summarize(ctx, r, revision.number)
	if err != nil {
		return err
	}
	if !c.scope.HasAllClusters() && !failed.isNews(isFirst) {
		if revision.number != r.rollout.GetRevision() { // The newest may yet fail on one of the notifier's clusters.
			c.told.Failures[r.uid] = passedOver
		}
		return nil
	}
	m := c.failureMessage(r, revision, failed)
	if isFirst && failure != revisionRolledBack && failure != revisionRollbackFailed {
		m.Time = revision.failTime
	}
	if c.add(m) {
		toldAt := latest(c.now, r.resumed) // The replica that resumed it may have a clock that is ahead.
		c.told.Failures[r.uid] = &storev1.NotifiedFailure{Revision: revision.number, State: failure, Time: timestamppb.New(toldAt)}
	}
	return nil
}

// isResumedSince reports whether a revision has had another try since its failure was told. No scan need have seen that try.
func (r *release) isResumedSince(told *storev1.NotifiedFailure) bool {
	return told.GetRevision() == r.rollout.GetRevision() && told.GetTime() != nil && r.resumed.After(told.GetTime().AsTime())
}

// failureMessage does not quote the rollout's own message, which may name any cluster.
func (c *comparison) failureMessage(r *release, revision failedRevision, failed *summary) message {
	m := message{Time: c.now, Path: r.path(), Distribution: r.name, Revision: revision.number}
	m.Clusters, m.Count = failed.clusters, failed.count
	var sequel string
	m.Type, sequel = describeFailure(revision.state)
	m.Summary = fmt.Sprintf("Revision %d of %s has failed on %s%s.", revision.number, r.name, nameOrCount(m.Clusters, m.Count), sequel)
	m.Details = failed.describeCauses()
	m.Details = append(m.Details, "Applied by "+revision.author)
	return m
}

func describeFailure(state towlinev1.RevisionState) (messageType, sequel string) {
	switch state {
	case revisionRollingBack:
		return "release.failed", ", and is being rolled back"
	case revisionRolledBack:
		return "release.rolled_back", ", and has been rolled back"
	case revisionRollbackFailed:
		return "release.rollback_failed", ", and its rollback has failed too"
	default:
		return "release.failed", ""
	}
}

func nameOrCount(clusters []string, count int) string {
	if len(clusters) == 1 {
		return clusters[0]
	}
	return text.Count(count, "cluster")
}

// compareRecovery tells that a distribution is healthy again, if the receiver has heard of a failure.
func (c *comparison) compareRecovery(r *release) {
	told, newest := c.told.GetFailures()[r.uid], r.rollout.GetRevision()
	if told == nil {
		return
	}
	isSameRevision := told.GetRevision() == newest
	if isSameRevision && r.rollout.GetState() == rolloutProgressing {
		told.State = 0 // It has been resumed, so another failure is news.
	}
	if r.state != revisionHealthy {
		return
	}
	if told.GetTime() == nil {
		if isSameRevision {
			told.State = 0
		}
		return
	}
	if due := told.GetTime().AsTime().Add(recoveryDelay); isSameRevision && c.now.Before(due) {
		c.scanAgainAt(due)
		return
	}
	m := message{Type: "release.recovered", Time: c.now, Path: r.path(), Distribution: r.name, Revision: newest}
	m.Summary = fmt.Sprintf("The distribution %s is healthy again, on revision %d.", r.name, newest)
	if !c.add(m) {
		return
	}
	told.Time = nil
	if isSameRevision {
		told.State = 0
	}
}
