package notify

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
)

// maxRevisionsRead is how far back a scan looks for a revision that failed, and was replaced before it could be told of.
const maxRevisionsRead = 20

// release is what notifiers need of a distribution. It is kept until a commit touches that.
type release struct {
	name, uid string
	rollout   *towlinev1.Rollout
	// round goes up when thawed clusters start the waves again. resumed is when a user last resumed the rollout.
	round   int32
	resumed time.Time
	// state and author are those of the newest revision.
	state  towlinev1.RevisionState
	author string
	// failed has the revisions that have ever failed, oldest first.
	failed []failedRevision

	// reaches and summaries have the answers so far, by a notifier's selector.
	reaches   map[string]bool
	summaries map[summaryKey]*summary
}

type failedRevision struct {
	number int64
	author string
	// state is how it is now, or how it ended. It need not be a failure any more.
	state    towlinev1.RevisionState
	failTime time.Time
}

// readReleases returns every distribution by name. It reads again only those that have changed, unless known is nil.
func readReleases(ctx context.Context, db store.Reader, known map[string]*release, changed sets.Set[string]) (map[string]*release, error) {
	if known == nil {
		known = map[string]*release{}
		for dist, err := range db.Distributions(ctx, "") {
			if err != nil {
				return nil, err
			}
			changed.Insert(dist.GetName())
		}
	}
	for name := range changed {
		r, err := readRelease(ctx, db, name)
		switch {
		case errors.Is(err, store.ErrNotFound):
			delete(known, name)
		case err != nil:
			return nil, err
		default:
			known[name] = r
		}
	}
	return known, nil
}

// readRelease does not find a distribution that is being deleted.
func readRelease(ctx context.Context, db store.Reader, name string) (*release, error) {
	dist, err := db.Distribution(ctx, name)
	if err != nil {
		return nil, err
	}
	if dist.GetDeleteTime() != nil {
		return nil, store.ErrNotFound
	}
	r := &release{
		name:      name,
		uid:       dist.GetUid(),
		rollout:   dist.Progress.GetRollout(),
		round:     dist.Progress.GetRound(),
		resumed:   dist.Progress.GetResumed().AsTime(),
		reaches:   map[string]bool{},
		summaries: map[summaryKey]*summary{},
	}
	if r.state, err = rollouts.RevisionState(ctx, db, dist); err != nil {
		return nil, err
	}
	for revision, err := range db.Revisions(ctx, name, dist.GetRevision()+1) {
		if err != nil {
			return nil, err
		}
		if revision.GetNumber() <= dist.GetRevision()-maxRevisionsRead {
			break
		}
		r.addRevision(revision)
	}
	slices.Reverse(r.failed)
	return r, nil
}

// addRevision goes by the stored time of a failure. The driver of rollouts stores that as soon as it sees one.
func (r *release) addRevision(revision *towlinev1.Revision) {
	state := revision.GetState()
	if revision.GetNumber() == r.rollout.GetRevision() {
		state = r.state
		r.author = revision.GetAuthor()
	}
	if failTime := revision.GetFailTime(); failTime != nil {
		r.failed = append(r.failed, failedRevision{revision.GetNumber(), revision.GetAuthor(), state, failTime.AsTime()})
	}
}

func (r *release) path() string { return "/distributions/" + r.name }

// concerns reports whether a distribution is for any of the notifier's clusters.
func (c *comparison) concerns(ctx context.Context, r *release) (bool, error) {
	if c.scope.HasAllClusters() {
		return true, nil
	}
	selector := c.notifier.GetClusterSelector()
	if reaches, known := r.reaches[selector]; known {
		return reaches, nil
	}
	counts, err := c.db.CountDeliveries(ctx, r.name, r.uid, c.scope)
	if err != nil {
		return false, err
	}
	r.reaches[selector] = slices.ContainsFunc(counts, func(count plan.DeliveryCount) bool { return count.Count > 0 })
	return r.reaches[selector], nil
}
