package store

import (
	"context"
	"database/sql"
	"iter"
	"strconv"
	"time"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

// NoteHolding stores what an agent says that it holds, if that changes what its cluster may run. See [plan.WithHolding].
func (t *Tx) NoteHolding(ctx context.Context, pair Pair, holding *agentv1.Holding) error {
	current, err := t.Assignment(ctx, pair)
	if err != nil {
		return err
	}
	if next := plan.WithHolding(current, holding); next != current {
		t.fillSlot(t.slot(pair), next)
	}
	return nil
}

// StoredRunning yields what clusters may run, where that is stored beside their orders. It asks in two parts, each of which has an index.
func (r Reader) StoredRunning(ctx context.Context) iter.Seq2[*storev1.Running, error] {
	return flushed(ctx, r, scanRecord[*storev1.Running], `
		SELECT running FROM assignments WHERE state IN (1, 7) AND running IS NOT NULL UNION
		SELECT running FROM assignments WHERE state IN (2, 3, 5, 6, 8) AND running IS NOT NULL`)
}

// AssignedNames returns, in order, the names of the distributions that a cluster has assignments of. An empty cluster stands for any.
func (r Reader) AssignedNames(ctx context.Context, cluster string) ([]string, error) {
	if cluster == "" {
		return All(flushed(ctx, r, scanValue[string], `SELECT DISTINCT distribution FROM tallies WHERE total > 0 ORDER BY distribution`))
	}
	return All(flushed(ctx, r, scanValue[string], `SELECT distribution FROM assignments WHERE cluster = $1 ORDER BY distribution`, cluster))
}

// AssignedRevisions returns the revisions of a distribution that some cluster is to have.
func (r Reader) AssignedRevisions(ctx context.Context, distribution string) ([]int64, error) {
	return All(flushed(ctx, r, scanValue[int64],
		`SELECT DISTINCT revision FROM tallies WHERE distribution = $1 AND revision > 0 AND total > 0`, distribution))
}

// VariantsOf returns the variants of one revision, or none if the revision is gone.
func (r Reader) VariantsOf(ctx context.Context, distribution string, number int64) ([]*storev1.Variant, error) {
	return All(query(ctx, r, scanRecord[*storev1.Variant],
		`SELECT DISTINCT record FROM variants WHERE distribution = $1 AND number = $2`, distribution, number))
}

// HasInDoubt reports whether a distribution has assignments that [RunningFilter.OnlyInDoubt] lets through.
func (r Reader) HasInDoubt(ctx context.Context, distribution string) (bool, error) {
	return first(flushed(ctx, r, scanValue[bool], `SELECT
		EXISTS (SELECT 1 FROM tallies WHERE distribution = $1 AND state <> 4 AND total > 0) OR
		EXISTS (SELECT 1 FROM assignments WHERE distribution = $1 AND (state = 8 OR restored))`, distribution))
}

// ClustersInDoubt returns, in order, the clusters that have such an assignment. Each part of the query has an index.
func (r Reader) ClustersInDoubt(ctx context.Context) ([]string, error) {
	return All(flushed(ctx, r, scanValue[string], `SELECT cluster FROM (
		SELECT cluster FROM assignments WHERE state IN (1, 7) UNION
		SELECT cluster FROM assignments WHERE state IN (2, 3, 5, 6, 8) UNION
		SELECT cluster FROM assignments WHERE state = 8 OR restored) AS found ORDER BY cluster`))
}

// RunningFilter picks some assignments of one distribution.
type RunningFilter struct {
	Distribution string
	// From is the first cluster's name, or sorts before it.
	From string
	// Clusters, unless it is nil, has the only clusters to read.
	Clusters []string
	// OnlyInDoubt leaves out the clusters that are known to run just what their orders say.
	OnlyInDoubt bool
	Limit       int
}

// RunningOn is as much of an assignment as [plan.RunningOf] needs, with the state of its cluster's link.
type RunningOn struct {
	*plan.Assignment
	Cluster  string
	Link     LinkState
	APIDown  bool
	LastSeen time.Time
}

// RunningOnClusters returns the assignments that match a filter, in order of cluster.
func (r Reader) RunningOnClusters(ctx context.Context, filter RunningFilter) ([]RunningOn, error) {
	w := &where{}
	w.add("a.distribution = $%d", filter.Distribution)
	if filter.Clusters == nil {
		w.add("a.cluster >= $%d", filter.From)
	} else {
		w.add("a.cluster "+r.engine.dialect().in, filter.Clusters)
	}
	if filter.OnlyInDoubt {
		w.add("(a.state <> 4 OR a.restored)")
	}
	// A healthy delivery's record says nothing that its columns do not, and most are healthy.
	return All(flushed(ctx, r, r.scanRunningOn, `SELECT a.cluster, a.offered, a.restored, a.agent_order, a.held_stamp, a.running,
		a.distribution_uid, a.revision, CASE WHEN a.state <> 4 THEN a.record END, c.link_state, c.api_down, c.last_seen_at
		FROM assignments a JOIN clusters c ON c.name = a.cluster`+w.String()+` ORDER BY a.cluster LIMIT `+strconv.Itoa(filter.Limit), w.args...))
}

func (r Reader) scanRunningOn(rows *sql.Rows) (RunningOn, error) {
	a := &plan.Assignment{Delivery: &towlinev1.Delivery{State: towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY}}
	on := RunningOn{Assignment: a}
	var link, lastSeen int64
	err := rows.Scan(&on.Cluster, &a.Offered, &a.Restored, record(&a.Order), record(&a.Held), record(&a.Running),
		&a.Delivery.DistributionUid, &a.Delivery.Revision, record(&a.Delivery), &link, &on.APIDown, &lastSeen)
	on.Link = LinkState(link)
	if lastSeen > 0 {
		on.LastSeen = time.UnixMilli(lastSeen)
	}
	if heard, ended := r.unstored.find(on.Cluster); ended {
		on.Link = LinkOffline
		on.LastSeen = heard
	}
	return on, err
}
