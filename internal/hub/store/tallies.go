package store

import (
	"context"
	"database/sql"
	"encoding/json"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

// Reach says whether a cluster's reports can be current. The numbers are stored.
type Reach int32

// The reaches.
const (
	ReachOffline Reach = 0
	ReachAPIDown Reach = 1
	ReachReady   Reach = 2
)

func reachOf(link LinkState, apiDown bool) Reach {
	switch {
	case link != LinkOnline:
		return ReachOffline
	case apiDown:
		return ReachAPIDown
	}
	return ReachReady
}

// tally is what assignments are counted by.
type tally struct {
	distribution, uid string
	held              bool
	state             towlinev1.DeliveryState
	reach             Reach
}

func tallyOf(a *plan.Assignment, reach Reach) tally {
	return tally{a.Delivery.GetDistribution(), a.Delivery.GetDistributionUid(), a.Held != nil, a.Delivery.GetState(), reach}
}

// retally returns what the pending writes add to each tally.
func (t *Tx) retally(ctx context.Context) (map[tally]int64, error) {
	var moved []Pair
	for _, slot := range t.dirtyClusters {
		if slot.linkInfo == nil || slot.linkInfo.reach() != slot.reach {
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
			deltas[tallyOf(slot.now, on.linkInfo.reach())]++
		}
	}
	for _, on := range moved {
		if slot := t.clusters[on.Cluster]; slot.linkInfo != nil {
			slot.reach = slot.linkInfo.reach()
		}
	}
	return deltas, nil
}

func (t *Tx) addTallies(ctx context.Context, deltas map[tally]int64) error {
	var rows [][]any
	for k, delta := range deltas {
		if delta != 0 {
			rows = append(rows, []any{k.distribution, k.uid, k.held, int32(k.state), int32(k.reach), delta})
		}
	}
	return t.insert(ctx, "tallies", rows,
		`ON CONFLICT (distribution, distribution_uid, held, state, reach) DO UPDATE SET total = tallies.total + excluded.total`)
}

// TrimTallies deletes the tallies that count nothing.
func (t *Tx) TrimTallies(ctx context.Context) error {
	return t.exec(ctx, `DELETE FROM tallies WHERE total = 0`)
}

// StateCount is how many deliveries are in one state, on clusters of one reach.
type StateCount struct {
	State towlinev1.DeliveryState
	Reach Reach
	Count int32
}

func scanStateCount(rows *sql.Rows) (c StateCount, err error) {
	err = rows.Scan(&c.State, &c.Reach, &c.Count)
	return c, err
}

// CountAllDeliveries counts the deliveries of all distributions. One combination of states may come more than once.
func (r Reader) CountAllDeliveries(ctx context.Context) ([]StateCount, error) {
	return All(flushed(ctx, r, scanStateCount, `SELECT state, reach, total FROM tallies`))
}

// CountDeliveries counts a distribution's deliveries within a scope, with whatever else is held
// under its name. One combination of states may come more than once.
func (r Reader) CountDeliveries(ctx context.Context, name, uid string, scope plan.Scope) ([]StateCount, error) {
	if !scope.Confined() {
		return All(flushed(ctx, r, scanStateCount,
			`SELECT state, reach, total FROM tallies WHERE distribution = $1 AND (distribution_uid = $2 OR held)`, name, uid))
	}
	return All(flushed(ctx, r, func(rows *sql.Rows) (c StateCount, err error) {
		var on ClusterSummary
		var labels []byte
		if err := rows.Scan(&c.State, &on.Link, &on.APIDown, &labels, &c.Count); err != nil {
			return c, err
		}
		if err := json.Unmarshal(labels, &on.Labels); err != nil {
			return c, err
		}
		c.Reach = reachOf(on.Link, on.APIDown)
		if !scope.Has(on.Labels) {
			c.Count = 0
		}
		return c, nil
	}, `SELECT a.state, c.link_state, c.api_down, c.labels, count(*) FROM assignments a JOIN clusters c ON c.name = a.cluster
		WHERE a.distribution = $1 AND (a.distribution_uid = $2 OR a.held_stamp IS NOT NULL) GROUP BY 1, 2, 3, 4`, name, uid))
}
