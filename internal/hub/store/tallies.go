package store

import (
	"context"
	"database/sql"
	"encoding/json"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

// Reach says whether the cluster's reports can be current, and whether it acts on orders.
func (s *ClusterSummary) Reach() plan.Reach {
	switch {
	case s.Link == LinkAwaited:
		return plan.ReachAwaited
	case s.Link == LinkOffline && !s.Joined:
		return plan.ReachNotJoined
	case s.Link == LinkOffline:
		return plan.ReachOffline
	case s.APIDown:
		return plan.ReachAPIDown
	}
	switch s.Mode {
	case towlinev1.ClusterMode_CLUSTER_MODE_PENDING:
		return plan.ReachPending
	case towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED, towlinev1.ClusterMode_CLUSTER_MODE_MAINTENANCE:
		return plan.ReachSuspended
	default:
		return plan.ReachReady
	}
}

// tally is what assignments are counted by.
type tally struct {
	distribution, uid string
	held, overdue     bool
	state             towlinev1.DeliveryState
	revision          int64
	reach             plan.Reach
}

func tallyOf(a *plan.Assignment, reach plan.Reach) tally {
	d := a.Delivery
	return tally{d.GetDistribution(), d.GetDistributionUid(), a.Held != nil, d.GetOverdue(), d.GetState(), d.GetRevision(), reach.For(d)}
}

// retally returns what the pending writes add to each tally.
func (t *Tx) retally(ctx context.Context) (map[tally]int64, error) {
	var moved []Pair
	for _, slot := range t.dirtyClusters {
		if slot.linkInfo == nil || slot.linkInfo.Reach() != slot.reach {
			moved = append(moved, Pair{Cluster: slot.name})
		}
	}
	names := make([]string, len(t.dirtyAssignments))
	for i, slot := range t.dirtyAssignments {
		names[i] = slot.pair.Cluster
	}
	if err := t.Prefetch(ctx, moved...); err != nil {
		return nil, err
	}
	if err := t.loadOutlines(ctx, names...); err != nil {
		return nil, err
	}
	for _, on := range moved {
		for _, slot := range t.assignments[on.Cluster] {
			t.markDirty(slot)
		}
	}
	deltas := map[tally]int64{}
	for _, slot := range t.dirtyAssignments {
		on := t.clusters[slot.pair.Cluster]
		if on.linkInfo == nil {
			slot.now = nil
		}
		if slot.stored != nil {
			deltas[tallyOf(slot.stored, on.reach)]--
		}
		if slot.now != nil {
			deltas[tallyOf(slot.now, on.linkInfo.Reach())]++
		}
	}
	for _, on := range moved {
		if slot := t.clusters[on.Cluster]; slot.linkInfo != nil {
			slot.reach = slot.linkInfo.Reach()
		}
	}
	return deltas, nil
}

func (t *Tx) addTallies(ctx context.Context, deltas map[tally]int64) error {
	var rows [][]any
	for k, delta := range deltas {
		if delta != 0 {
			rows = append(rows, []any{k.distribution, k.uid, k.held, int32(k.state), k.overdue, k.revision, int32(k.reach), delta})
		}
	}
	return t.insert(ctx, "tallies", rows, `ON CONFLICT (distribution, distribution_uid, held, state, overdue, revision, reach)
		DO UPDATE SET total = tallies.total + excluded.total`)
}

// TrimTallies deletes the tallies that count nothing.
func (t *Tx) TrimTallies(ctx context.Context) error {
	return t.exec(ctx, `DELETE FROM tallies WHERE total = 0`)
}

const selectTallies = `SELECT state, overdue, revision, reach, total FROM tallies WHERE total > 0`

func scanTally(rows *sql.Rows) (c plan.DeliveryCount, err error) {
	err = rows.Scan(&c.State, &c.Overdue, &c.Revision, &c.Reach, &c.Count)
	return c, err
}

// CountAllDeliveries counts the deliveries of all distributions. One combination of states may come more than once.
func (r Reader) CountAllDeliveries(ctx context.Context) ([]plan.DeliveryCount, error) {
	if !r.unstored.isEmpty() {
		return r.countEach(ctx, Pair{}, func(Delivery) bool { return true })
	}
	return All(flushed(ctx, r, scanTally, selectTallies))
}

// CountDeliveries counts a distribution's deliveries within a scope, with whatever else is held
// under its name. One combination of states may come more than once, and a count may be zero.
func (r Reader) CountDeliveries(ctx context.Context, name, uid string, scope plan.Scope) ([]plan.DeliveryCount, error) {
	if !r.unstored.isEmpty() {
		return r.countEach(ctx, Pair{Distribution: name}, func(d Delivery) bool {
			held := d.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_HELD
			return (d.GetDistributionUid() == uid || held) && scope.Has(d.On.Labels)
		})
	}
	if scope.HasAllClusters() {
		return All(flushed(ctx, r, scanTally, selectTallies+` AND distribution = $1 AND (distribution_uid = $2 OR held)`, name, uid))
	}
	return All(flushed(ctx, r, func(rows *sql.Rows) (c plan.DeliveryCount, err error) {
		var on ClusterSummary
		var labels []byte
		if err := rows.Scan(&c.State, &c.Overdue, &c.Revision, &on.Mode, &on.Link, &on.APIDown, &on.Joined, &labels, &c.Count); err != nil {
			return c, err
		}
		if err := json.Unmarshal(labels, &on.Labels); err != nil {
			return c, err
		}
		c.Reach = on.Reach()
		if !scope.Has(on.Labels) {
			c.Count = 0
		}
		return c, nil
	}, `SELECT a.state, a.overdue, a.revision, `+reachColumns+`, c.labels, count(*) FROM assignments a JOIN clusters c ON c.name = a.cluster
		WHERE a.distribution = $1 AND (a.distribution_uid = $2 OR a.held_stamp IS NOT NULL) GROUP BY 1, 2, 3, 4, 5, 6, 7, 8`, name, uid))
}
