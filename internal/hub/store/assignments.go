package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"iter"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

// Pair names an assignment. As a filter, an empty field matches all.
type Pair struct {
	Distribution, Cluster string
}

// PairOf returns the name of a delivery's assignment.
func PairOf(delivery *towlinev1.Delivery) Pair {
	return Pair{Distribution: delivery.GetDistribution(), Cluster: delivery.GetCluster()}
}

func (p Pair) after(after Pair) *where {
	w := &where{}
	w.add("(a.distribution, a.cluster) > ($%d, $%d)", after.Distribution, after.Cluster)
	w.equalIfSet("a.distribution", p.Distribution)
	w.equalIfSet("a.cluster", p.Cluster)
	return w
}

// Assignments returns the assignments that match filter, by distribution and then by cluster.
func (r Reader) Assignments(ctx context.Context, filter Pair) ([]*plan.Assignment, error) {
	w := filter.after(Pair{})
	return All(query(ctx, r, func(rows *sql.Rows) (*plan.Assignment, error) {
		a := &plan.Assignment{}
		var dependsOn string
		err := rows.Scan(&a.Offered, &a.Restored, record(&a.Order), record(&a.Held), record(&a.Delivery), record(&a.Turn), &dependsOn)
		a.DependsOn = strings.Fields(dependsOn)
		return a, err
	}, `SELECT offered, restored, agent_order, held_stamp, record, turn, depends_on FROM assignments a`+w.String()+` ORDER BY distribution, cluster`, w.args...))
}

// Assignment returns one assignment, or nil.
func (r Reader) Assignment(ctx context.Context, pair Pair) (*plan.Assignment, error) {
	if pair.Distribution == "" || pair.Cluster == "" {
		return nil, nil
	}
	found, err := r.Assignments(ctx, pair)
	if len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// Delivery is an assignment's state, with the cluster that it is on.
type Delivery struct {
	*towlinev1.Delivery
	On ClusterSummary
}

// Deliveries yields the deliveries that match filter and sort after after.
func (r Reader) Deliveries(ctx context.Context, filter, after Pair) iter.Seq2[Delivery, error] {
	w := filter.after(after)
	return query(ctx, r, func(rows *sql.Rows) (d Delivery, err error) {
		err = d.On.scan(rows, record(&d.Delivery))
		return d, err
	}, `SELECT `+summaryColumns+`, a.record FROM assignments a JOIN clusters c ON c.name = a.cluster`+
		w.String()+` ORDER BY a.distribution, a.cluster`, w.args...)
}

// StateCount is how many of a distribution's deliveries are in one state, on clusters in one state.
type StateCount struct {
	State   towlinev1.DeliveryState
	Link    LinkState
	APIDown bool
	Count   int32
}

// CountDeliveries counts a distribution's deliveries within a scope, with whatever else is held
// under its name. One combination of states may come more than once.
func (r Reader) CountDeliveries(ctx context.Context, name, uid string, scope plan.Scope) ([]StateCount, error) {
	return All(query(ctx, r, func(rows *sql.Rows) (c StateCount, err error) {
		var (
			encoded []byte
			labels  map[string]string
		)
		if err = rows.Scan(&c.State, &c.Link, &c.APIDown, &encoded, &c.Count); err == nil {
			err = json.Unmarshal(encoded, &labels)
		}
		if !scope.Has(labels) {
			c.Count = 0
		}
		return c, err
	}, `SELECT a.state, c.link_state, c.api_down, CASE WHEN $3 THEN c.labels ELSE '{}' END, count(*)
		FROM assignments a JOIN clusters c ON c.name = a.cluster
		WHERE a.distribution = $1 AND (a.distribution_uid = $2 OR a.held_stamp IS NOT NULL)
		GROUP BY 1, 2, 3, 4`, name, uid, scope.Confined()))
}

// HasAssignments reports whether any cluster has an assignment of this very distribution.
func (r Reader) HasAssignments(ctx context.Context, name, uid string) (bool, error) {
	return first(query(ctx, r, scanValue[bool],
		`SELECT EXISTS (SELECT 1 FROM assignments WHERE distribution = $1 AND distribution_uid = $2)`, name, uid))
}

// Unsynced returns the distributions that a cluster has not applied as assigned.
func (r Reader) Unsynced(ctx context.Context, cluster string) ([]string, error) {
	return All(query(ctx, r, scanValue[string],
		`SELECT distribution FROM assignments WHERE cluster = $1 AND NOT synced ORDER BY distribution`, cluster))
}

// PutAssignment stores an assignment. reordered says that there may be something to tell its agent.
func (t *Tx) PutAssignment(ctx context.Context, a *plan.Assignment, reordered bool) error {
	d := a.Delivery
	t.changed(Change{Topic: TopicDelivery, Distribution: d.GetDistribution(), Cluster: d.GetCluster()})
	if reordered {
		t.changed(Change{Topic: TopicOrders, Cluster: d.GetCluster()})
	}
	return t.exec(ctx, `INSERT INTO assignments (distribution, cluster, distribution_uid, state, synced, offered, agent_order, held_stamp, record,
			restored, revision, turn, depends_on)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
		ON CONFLICT (distribution, cluster) DO UPDATE SET distribution_uid = $3, state = $4, synced = $5, offered = $6,
			agent_order = $7, held_stamp = $8, record = $9, restored = $10, revision = $11, turn = $12, depends_on = $13`,
		d.GetDistribution(), d.GetCluster(), d.GetDistributionUid(), int32(d.GetState()), a.Synced(), a.Offered, a.Order, a.Held, d,
		a.Restored, d.GetRevision(), a.Turn, strings.Join(a.DependsOn, " "))
}

// DeleteAssignment deletes an assignment.
func (t *Tx) DeleteAssignment(ctx context.Context, pair Pair) error {
	t.changed(Change{Topic: TopicDelivery, Distribution: pair.Distribution, Cluster: pair.Cluster})
	t.changed(Change{Topic: TopicOrders, Cluster: pair.Cluster}) // Another's removal may have waited for it.
	return t.exec(ctx, `DELETE FROM assignments WHERE distribution = $1 AND cluster = $2`, pair.Distribution, pair.Cluster)
}

// MarkRestored marks a cluster and its assignments, or all if it is empty, as coming from a backup.
func (t *Tx) MarkRestored(ctx context.Context, cluster string) error {
	return errors.Join(t.exec(ctx, `UPDATE clusters SET restored = TRUE WHERE $1 IN (name, '')`, cluster),
		t.exec(ctx, `UPDATE assignments SET restored = TRUE WHERE $1 IN (cluster, '')`, cluster))
}

// ClearRestored takes that mark off a cluster, and reports whether it had it.
func (t *Tx) ClearRestored(ctx context.Context, cluster string) (bool, error) {
	cleared, err := All(query(ctx, t.Reader, scanValue[string], `UPDATE clusters SET restored = FALSE WHERE name = $1 AND restored RETURNING name`, cluster))
	return len(cleared) > 0, err
}
