package store

import (
	"context"
	"database/sql"
	"iter"

	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/protocol/condition"
)

// pending is the writes that a transaction keeps back, to make them in a few statements.
type pending struct {
	dirtyClusters    []*clusterSlot
	dirtyAssignments []*assignmentSlot
	newEvents        [][]any
	failures         map[revisionKey]*pendingFailures
}

func (t *Tx) setCluster(ctx context.Context, name string, c *Cluster) error {
	if err := t.loadOutlines(ctx, name); err != nil {
		return err
	}
	slot := t.clusters[name]
	slot.whole = c
	slot.linkInfo = nil
	if c != nil {
		c.apiDown = condition.Of(c.Cluster, condition.Ready) == condition.False
		c.mode = c.GetMode()
		slot.linkInfo = new(c.LinkInfo)
	}
	if !slot.dirty {
		slot.dirty = true
		t.dirtyClusters = append(t.dirtyClusters, slot)
	}
	t.writes++
	t.changed(Change{Topic: TopicCluster, Cluster: name})
	return nil
}

func (t *Tx) setAssignment(ctx context.Context, pair Pair, a *plan.Assignment) error {
	if !t.covers(pair) {
		if err := t.loadAssignments(ctx, pair.Distribution, []string{pair.Cluster}); err != nil {
			return err
		}
	}
	slot := t.slot(pair)
	if a != nil && a != slot.now {
		a.Running = plan.TrackRunning(slot.now, a)
	}
	t.fillSlot(slot, a)
	return nil
}

func (t *Tx) fillSlot(slot *assignmentSlot, a *plan.Assignment) {
	slot.now = a
	t.markDirty(slot)
	t.writes++
	t.changed(Change{Topic: TopicDelivery, Distribution: slot.pair.Distribution, Cluster: slot.pair.Cluster})
}

func (p *pending) markDirty(slot *assignmentSlot) {
	if !slot.dirty {
		slot.dirty = true
		p.dirtyAssignments = append(p.dirtyAssignments, slot)
	}
}

// pendingRows is the pending writes, ready for their statements.
type pendingRows struct {
	clusters, assignments, syncs, events [][]any
	tallies                              map[tally]int64
	failures                             map[revisionKey]*pendingFailures
	goneClusters                         []string
	// goneAssignments has the names of clusters, by distribution.
	goneAssignments map[string][]string
}

// Flush makes the pending writes, and brings what follows from them up to date.
func (t *Tx) Flush(ctx context.Context) error {
	rows, err := t.takePending(ctx)
	if err != nil {
		return err
	}
	if err := t.insertRows(ctx, &rows); err != nil {
		return err
	}
	return t.deleteRows(ctx, &rows)
}

// takePending returns the pending writes, and counts them as made.
func (t *Tx) takePending(ctx context.Context) (pendingRows, error) {
	tallies, err := t.retally(ctx)
	if err != nil {
		return pendingRows{}, err
	}
	rows := pendingRows{tallies: tallies, syncs: t.resync(), events: t.newEvents, goneAssignments: map[string][]string{}}
	rows.failures = t.failures
	for _, slot := range t.dirtyClusters {
		slot.dirty = false
		if slot.whole == nil {
			rows.goneClusters = append(rows.goneClusters, slot.name)
			continue
		}
		row, err := slot.whole.row()
		if err != nil {
			return pendingRows{}, err
		}
		rows.clusters = append(rows.clusters, row)
	}
	for _, slot := range t.dirtyAssignments {
		if slot.now == nil {
			distribution := slot.pair.Distribution
			rows.goneAssignments[distribution] = append(rows.goneAssignments[distribution], slot.pair.Cluster)
		} else if slot.now != slot.stored {
			rows.assignments = append(rows.assignments, assignmentRow(slot.now))
		}
		slot.dirty = false
		slot.stored = slot.now
	}
	t.pending = pending{}
	return rows, nil
}

func (t *Tx) insertRows(ctx context.Context, rows *pendingRows) error {
	if err := t.insert(ctx, intoClusters, rows.clusters, replaceCluster); err != nil {
		return err
	}
	if err := t.insert(ctx, intoAssignments, rows.assignments, replaceAssignment); err != nil {
		return err
	}
	if err := t.insert(ctx, intoSyncs, rows.syncs, replaceSync); err != nil {
		return err
	}
	if err := t.addTallies(ctx, rows.tallies); err != nil {
		return err
	}
	if err := t.writeFailures(ctx, rows.failures); err != nil {
		return err
	}
	return t.insert(ctx, intoEvents, rows.events, "")
}

func (t *Tx) deleteRows(ctx context.Context, rows *pendingRows) error {
	for distribution, clusters := range rows.goneAssignments {
		if err := t.exec(ctx, `DELETE FROM assignments WHERE distribution = $1 AND cluster `+t.in(2), distribution, clusters); err != nil {
			return err
		}
		if err := t.exec(ctx, `DELETE FROM tallies WHERE distribution = $1 AND total = 0`, distribution); err != nil {
			return err
		}
	}
	if len(rows.goneClusters) == 0 {
		return nil
	}
	if err := t.exec(ctx, `UPDATE failures SET cluster_gone = TRUE WHERE cluster `+t.in(1), rows.goneClusters); err != nil {
		return err
	}
	return t.exec(ctx, `DELETE FROM clusters WHERE name `+t.in(1), rows.goneClusters)
}

// ForgetAssignments makes the pending writes, and frees the memory of the assignments that have been read or written.
func (t *Tx) ForgetAssignments(ctx context.Context) error {
	if err := t.Flush(ctx); err != nil {
		return err
	}
	clear(t.assignments)
	clear(t.whole)
	return nil
}

// execUncached runs a statement that changes clusters or assignments directly, and so empties the cache.
func (t *Tx) execUncached(ctx context.Context, text string, args ...any) error {
	if err := t.Flush(ctx); err != nil {
		return err
	}
	t.cache = newCache()
	return t.exec(ctx, text, args...)
}

// flushed is [query] for the tables whose writes a transaction keeps back: clusters, assignments, tallies, failures and events.
func flushed[T any](ctx context.Context, r Reader, scan func(*sql.Rows) (T, error), text string, args ...any) iter.Seq2[T, error] {
	if r.tx != nil {
		if err := r.tx.Flush(ctx); err != nil {
			return func(yield func(T, error) bool) { yield(*new(T), err) }
		}
	}
	return query(ctx, r, scan, text, args...)
}
