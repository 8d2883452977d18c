package store

import (
	"context"
	"database/sql"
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
	if p.Distribution != "" && p.Distribution == after.Distribution { // An index can go straight to this.
		w.add("a.cluster > $%d", after.Cluster)
	} else {
		w.add("(a.distribution, a.cluster) > ($%d, $%d)", after.Distribution, after.Cluster)
	}
	w.equalIfSet("a.distribution", p.Distribution)
	w.equalIfSet("a.cluster", p.Cluster)
	return w
}

const (
	assignmentColumns = `offered, restored, agent_order, held_stamp, record, turn, depends_on, had, renewed, running, previous, freeze_mark`
	selectAssignments = `SELECT ` + assignmentColumns + ` FROM assignments a`
)

var intoAssignments, replaceAssignment = upsert("assignments", "distribution, cluster",
	assignmentColumns+", distribution_uid, state, revision, overdue, thawed, troubled, fallback_revision")

func assignmentRow(a *plan.Assignment) []any {
	d := a.Delivery
	return []any{
		d.GetDistribution(), d.GetCluster(), a.Offered, a.Restored, a.Order, a.Held, d, a.Turn, strings.Join(a.DependsOn, " "), a.Had,
		a.Renewed, a.Running, a.Previous, a.Freeze, d.GetDistributionUid(), int64(d.GetState()), d.GetRevision(), d.GetOverdue(),
		a.AwaitsThawRound(), a.Troubled(), a.FallbackRevision(),
	}
}

func scanAssignment(rows *sql.Rows) (*plan.Assignment, error) {
	a := &plan.Assignment{}
	var dependsOn string
	err := rows.Scan(&a.Offered, &a.Restored, record(&a.Order), record(&a.Held), record(&a.Delivery), record(&a.Turn),
		&dependsOn, record(&a.Had), &a.Renewed, record(&a.Running), record(&a.Previous), record(&a.Freeze))
	a.DependsOn = strings.Fields(dependsOn)
	return a, err
}

// Assignments returns the assignments that match a filter with at least one name, in order of the other.
// They are not the caller's to change.
func (r Reader) Assignments(ctx context.Context, filter Pair) ([]*plan.Assignment, error) {
	switch {
	case filter == Pair{}:
		return nil, nil
	case r.tx != nil:
		return r.tx.cachedAssignments(ctx, filter)
	}
	w := &where{}
	w.equalIfSet("distribution", filter.Distribution)
	w.equalIfSet("cluster", filter.Cluster)
	return All(query(ctx, r, scanAssignment, selectAssignments+w.String()+` ORDER BY distribution, cluster`, w.args...))
}

// OrderState is what a cluster's link needs to know, as of one moment.
type OrderState struct {
	Key        []byte
	Generation int64
	Mode       towlinev1.ClusterMode
	// Open has the assignments that its agent may not have yet, without their turns.
	Open []*plan.Assignment
}

// OrderStates returns the [OrderState] of each of some clusters that exists, by name.
func (r Reader) OrderStates(ctx context.Context, clusters []string) (map[string]OrderState, error) {
	states := make(map[string]OrderState, len(clusters))
	_, err := All(flushed(ctx, r, func(rows *sql.Rows) (none struct{}, err error) {
		var (
			name, dependsOn string
			mode            int64
			s               OrderState
			a               plan.Assignment
		)
		err = rows.Scan(&name, &s.Key, &s.Generation, &mode, &a.Offered, record(&a.Order), record(&a.Delivery), &dependsOn, record(&a.Had),
			record(&a.Previous), record(&a.Freeze))
		s.Mode = towlinev1.ClusterMode(mode)
		s.Open = states[name].Open
		a.DependsOn = strings.Fields(dependsOn)
		if a.Delivery != nil {
			s.Open = append(s.Open, &a)
		}
		states[name] = s
		return none, err
	}, `SELECT c.name, c.key_fingerprint, c.link_generation, c.mode,
		coalesce(a.offered, FALSE), a.agent_order, a.record, coalesce(a.depends_on, ''), a.had, a.previous, a.freeze_mark
		FROM clusters c LEFT JOIN assignments a ON a.cluster = c.name AND a.state IN (1, 7) WHERE c.name `+r.in(1), clusters))
	return states, err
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

// Deliveries yields the deliveries that match filter, sort after after, and are in one of states if there are any.
func (r Reader) Deliveries(ctx context.Context, filter, after Pair, states ...towlinev1.DeliveryState) iter.Seq2[Delivery, error] {
	var mask int64
	for _, state := range states {
		mask |= 1 << state
	}
	key := func(d Delivery) Pair { return PairOf(d.Delivery) }
	return paged(after, key, func(after Pair, limit string) iter.Seq2[Delivery, error] {
		w := filter.after(after)
		if mask != 0 {
			w.add("((CAST($%d AS BIGINT) >> a.state) & 1) = 1", mask)
		}
		return flushed(ctx, r, func(rows *sql.Rows) (d Delivery, err error) {
			err = d.On.scan(rows, record(&d.Delivery))
			d.On.Link = r.linkOf(d.On.Name, d.On.Link)
			return d, err
		}, `SELECT `+summaryColumns+`, a.record FROM assignments a JOIN clusters c ON c.name = a.cluster`+
			w.String()+` ORDER BY a.distribution, a.cluster`+limit, w.args...)
	})
}

// UnsettledDeliveries yields the deliveries on some clusters that are at work or in trouble.
// One that waits or is to be removed is among them only if it is [plan.Assignment.Troubled].
func (r Reader) UnsettledDeliveries(ctx context.Context, clusters []string) iter.Seq2[*towlinev1.Delivery, error] {
	return flushed(ctx, r, scanRecord[*towlinev1.Delivery],
		`SELECT record FROM assignments WHERE state IN (2, 3, 5, 6, 8) AND cluster `+r.in(1)+`
		UNION ALL SELECT record FROM assignments WHERE troubled AND cluster `+r.in(1), clusters)
}

// AssignedPairs yields the names of the assignments on some clusters.
func (r Reader) AssignedPairs(ctx context.Context, clusters []string) iter.Seq2[Pair, error] {
	return flushed(ctx, r, func(rows *sql.Rows) (p Pair, err error) {
		err = rows.Scan(&p.Distribution, &p.Cluster)
		return p, err
	}, `SELECT distribution, cluster FROM assignments WHERE cluster `+r.in(1), clusters)
}

// HasAssignments reports whether any cluster has an assignment of this very distribution.
func (r Reader) HasAssignments(ctx context.Context, name, uid string) (bool, error) {
	return first(flushed(ctx, r, scanValue[bool],
		`SELECT EXISTS (SELECT 1 FROM tallies WHERE distribution = $1 AND distribution_uid = $2 AND total > 0)`, name, uid))
}

// PutAssignment stores an assignment. reordered says that there may be something to tell its agent.
func (t *Tx) PutAssignment(ctx context.Context, a *plan.Assignment, reordered bool) error {
	if reordered {
		t.AnnounceOrders(a.Delivery.GetCluster())
	}
	return t.setAssignment(ctx, PairOf(a.Delivery), a)
}

// DeleteAssignment deletes an assignment.
func (t *Tx) DeleteAssignment(ctx context.Context, pair Pair) error {
	t.AnnounceOrders(pair.Cluster) // Another's removal may have waited for it.
	return t.setAssignment(ctx, pair, nil)
}

// MarkRestored marks a cluster and its assignments, or all if it is empty, as coming from a backup.
func (t *Tx) MarkRestored(ctx context.Context, cluster string) error {
	if cluster == "" {
		if err := t.execUncached(ctx, `UPDATE clusters SET restored = TRUE`); err != nil {
			return err
		}
		return t.exec(ctx, `UPDATE assignments SET restored = TRUE, renewed = FALSE`)
	}
	if err := t.execUncached(ctx, `UPDATE clusters SET restored = TRUE WHERE name = $1`, cluster); err != nil {
		return err
	}
	return t.exec(ctx, `UPDATE assignments SET restored = TRUE, renewed = FALSE WHERE cluster = $1`, cluster)
}
