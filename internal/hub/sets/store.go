package sets

import (
	"context"
	"slices"

	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// writes reports whether storing the plan could write anything.
func (p *setPlan) writes() bool {
	changes := func(m *member) bool {
		return p.reassigns(m) || m.fate == applied && m.draft.Changes() || m.changesOrigin()
	}
	return p.filePlan.Writes() || len(p.records) > 0 || len(p.entries) > 0 || slices.ContainsFunc(p.members(), changes)
}

// changesOrigin reports whether the set changes a distribution's claim or its source revision.
func (m *member) changesOrigin() bool {
	return m.before != nil && (m.before.GetSync() != m.after.GetSync() || m.before.GetSourceRevision() != m.after.GetSourceRevision())
}

// store stores a plan that was made in the same transaction. Every cluster and distribution is stored before
// anything is assigned, so no assignment sees half of the change.
func (p *setPlan) store(ctx context.Context, tx *txn.Tx) error {
	if revision := p.options.GetSource().GetRevision(); revision != "" {
		audit.Note(tx, "applied the files of the source revision %s", revision)
	}
	if err := p.clusters.StoreFiles(ctx, tx, p.filePlan); err != nil {
		return err
	}
	for _, m := range p.members() {
		if err := m.store(ctx, tx); err != nil {
			return err
		}
	}
	for _, m := range p.members() {
		if err := p.followClusters(ctx, tx, m); err != nil {
			return err
		}
	}
	for _, m := range p.members() {
		if err := p.reassign(ctx, tx, m); err != nil {
			return err
		}
	}
	if err := p.lineage.Store(ctx, tx, p.records...); err != nil {
		return err
	}
	return p.storeEntries(ctx, tx)
}

func (m *member) store(ctx context.Context, tx *txn.Tx) error {
	if m.changesOrigin() && m.before.GetSync() != "" && m.after.GetSync() != m.before.GetSync() {
		tx.Event(store.Pair{Distribution: m.name()}, "ClaimEnded", "the sync %s no longer applies it", m.before.GetSync())
	}
	switch {
	case m.fate == applied:
		return m.draft.Store(ctx, tx)
	case m.changesOrigin():
		return tx.PutDistribution(ctx, m.after)
	}
	return nil
}

// followClusters assigns a distribution whose revision stays, on the clusters that change.
func (p *setPlan) followClusters(ctx context.Context, tx *txn.Tx, m *member) error {
	if m.fate == pruned || m.isNewRevision() {
		return nil
	}
	decision := delivery.Decision{Scope: p.scope, Undecided: p.undecidedOf(m)}
	if decision.Undecided == delivery.Overrule {
		decision.Undecided = delivery.Leave // That comes next, with its event.
	}
	planner := p.delivery.Planner(tx)
	if err := planner.ReplanOn(ctx, m.after, p.changed, decision); err != nil {
		return err
	}
	if p.reassigns(m) || !variesByCluster(m.after) { // The first has warnings of its own, and the second needs none.
		return nil
	}
	warnings, err := distributions.WarnOfFailures(ctx, planner, m.after, p.changed)
	m.warnings = append(m.warnings, warnings...)
	return err
}

// reassign assigns a distribution anew on every cluster, if the plan says so. Only one has its assignments in memory at a time.
func (p *setPlan) reassign(ctx context.Context, tx *txn.Tx, m *member) error {
	if !p.reassigns(m) {
		return nil
	}
	if err := tx.ForgetAssignments(ctx); err != nil {
		return err
	}
	if m.fate == pruned {
		return p.distributions.Prune(ctx, tx, p.user, m.after, p.undecidedOf(m), p.pastFreezesOf(m))
	}
	return inFile(m.file.path, p.distributions.Roll(ctx, tx, m.draft, p.undecidedOf(m), p.pastFreezesOf(m)))
}

func (p *setPlan) storeEntries(ctx context.Context, tx *txn.Tx) (err error) {
	for name, entry := range p.entries {
		if entry == nil {
			err = tx.DeleteSyncEntry(ctx, p.options.GetSync(), name)
		} else {
			err = tx.PutSyncEntry(ctx, p.options.GetSync(), entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
