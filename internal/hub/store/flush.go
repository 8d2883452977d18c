package store

import (
	"cmp"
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
}

func (t *Tx) setCluster(ctx context.Context, name string, c *Cluster) error {
	if err := t.loadOutlines(ctx, name); err != nil {
		return err
	}
	slot := t.clusters[name]
	if slot.whole, slot.outline = c, nil; c != nil {
		c.apiDown = condition.Of(c.Cluster, condition.Ready) == condition.False
		slot.outline = new(c.Outline)
	}
	if !slot.dirty {
		slot.dirty, t.dirtyClusters = true, append(t.dirtyClusters, slot)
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
	t.rewrite(t.slot(pair)).now = a
	t.writes++
	t.changed(Change{Topic: TopicDelivery, Distribution: pair.Distribution, Cluster: pair.Cluster})
	return nil
}

func (p *pending) rewrite(slot *assignmentSlot) *assignmentSlot {
	if !slot.dirty {
		slot.dirty, p.dirtyAssignments = true, append(p.dirtyAssignments, slot)
	}
	return slot
}

// Flush makes the pending writes, and brings what follows from them up to date.
func (t *Tx) Flush(ctx context.Context) error {
	deltas, err := t.retally(ctx)
	if err != nil {
		return err
	}
	var (
		syncs                 = t.resync()
		clusters, assignments [][]any
		goneClusters          []string
		goneAssignments       = map[string][]string{}
	)
	for _, slot := range t.dirtyClusters {
		if slot.dirty = false; slot.whole == nil {
			goneClusters = append(goneClusters, slot.name)
			continue
		}
		row, err := slot.whole.row()
		if err != nil {
			return err
		}
		clusters = append(clusters, row)
	}
	for _, slot := range t.dirtyAssignments {
		if slot.now == nil {
			goneAssignments[slot.pair.Distribution] = append(goneAssignments[slot.pair.Distribution], slot.pair.Cluster)
		} else if slot.now != slot.stored {
			assignments = append(assignments, assignmentRow(slot.now))
		}
		slot.dirty, slot.stored = false, slot.now
	}
	events := t.newEvents
	t.pending = pending{}

	err = cmp.Or(t.insert(ctx, intoClusters, clusters, replaceCluster), t.insert(ctx, intoAssignments, assignments, replaceAssignment),
		t.insert(ctx, intoSyncs, syncs, replaceSync), t.addTallies(ctx, deltas), t.insert(ctx, intoEvents, events, ""))
	for distribution, clusters := range goneAssignments {
		if err == nil {
			err = cmp.Or(t.exec(ctx, `DELETE FROM assignments WHERE distribution = $1 AND cluster `+t.in(2), distribution, clusters),
				t.exec(ctx, `DELETE FROM tallies WHERE distribution = $1 AND total = 0`, distribution))
		}
	}
	if err != nil || goneClusters == nil {
		return err
	}
	return t.exec(ctx, `DELETE FROM clusters WHERE name `+t.in(1), goneClusters)
}

// execBehind runs a statement that changes clusters or assignments behind the cache's back.
func (t *Tx) execBehind(ctx context.Context, text string, args ...any) error {
	if err := t.Flush(ctx); err != nil {
		return err
	}
	t.cache = newCache()
	return t.exec(ctx, text, args...)
}

// flushed is [query] for the tables whose writes a transaction keeps back: clusters, assignments, tallies and events.
func flushed[T any](ctx context.Context, r Reader, scan func(*sql.Rows) (T, error), text string, args ...any) iter.Seq2[T, error] {
	if r.tx != nil {
		if err := r.tx.Flush(ctx); err != nil {
			return func(yield func(T, error) bool) { yield(*new(T), err) }
		}
	}
	return query(ctx, r, scan, text, args...)
}
