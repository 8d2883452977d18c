package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/window"
)

// This file reads what plan needs to keep frozen clusters on what they have.

// passes has the IDs of the freezes that a transaction's user lets each distribution past.
type passes map[string][]int64

func passesOf(tx *txn.Tx) passes { return *txn.Local(tx, func() *passes { return &passes{} }) }

// PassFreezes lets what waits of a distribution past some freezes, when the transaction next plans it.
func PassFreezes(tx *txn.Tx, distribution string, ids []int64) { passesOf(tx)[distribution] = ids }

// Freezes returns all freezes, as the transaction has left them at the last [Planner.ForgetFreezes].
func (p *Planner) Freezes(ctx context.Context) (_ *Freezes, err error) {
	if p.freezes == nil {
		p.freezes, err = p.freezeCache.get(ctx, p.tx.Reader, p.tx.Now)
	}
	return p.freezes, err
}

// ForgetFreezes has the freezes read again, after the transaction has changed some.
func (p *Planner) ForgetFreezes() { p.freezes = nil }

// freezeRules returns the rules for a distribution on a cluster. progress is nil if the distribution is gone.
func (p *Planner) freezeRules(
	ctx context.Context, cluster plan.Cluster, dist plan.Distribution, progress *storev1.Progress, current *plan.Assignment,
) (plan.FreezeRules, error) {
	freezes, err := p.Freezes(ctx)
	if err != nil {
		return plan.FreezeRules{}, err
	}
	rules := plan.FreezeRules{Progress: progress, PassNow: p.passes[dist.Name]}
	switch {
	case freezes.Active.Empty():
	case dist.Wants(cluster):
		rules.Covering = freezes.Active.Covering(cluster, dist.Name, dist.Scope.Namespaces())
	default:
		before := cluster
		if labels, known := p.tx.LabelsBefore(cluster.Name); known {
			before.Labels = labels
		}
		rules.Covering = freezes.Active.CoveringRemoval(before, cluster, current)
	}
	return rules, nil
}

// revise returns a distribution with the revision that freezes call for on a cluster, and with that revision's hold.
func (p *Planner) revise(
	ctx context.Context, stored *store.Distribution, cluster plan.Cluster, dist plan.Distribution,
	rules plan.FreezeRules, current *plan.Assignment,
) (_ plan.Distribution, err error) {
	dist.Hold, err = p.HoldFor(ctx, stored, dist.Revision, cluster)
	if err != nil {
		return dist, err
	}
	revised := rules.Revise(dist, current)
	if revised.Revision == dist.Revision {
		return revised, nil
	}
	revised.Hold, err = p.HoldFor(ctx, stored, revised.Revision, cluster)
	if errors.Is(err, store.ErrNotFound) {
		return dist, nil // A thawed cluster had a revision that was trimmed before its freeze, so it cannot go back.
	}
	return revised, err
}

// followOthersFreezes amends all the changes of one cluster, for the orders that have waited for a frozen dependency or heir.
// None then names a freeze that has ended, and the dependents take their waves. all is every distribution.
func (p *Planner) followOthersFreezes(ctx context.Context, cluster plan.Cluster, all []*store.Distribution, changes []Change) error {
	var queue plan.Queue
	for _, change := range changes {
		if change.Next != nil {
			queue.All = append(queue.All, change.Next)
		}
	}
	for i, dist := range all { // changes starts with one for each of them.
		waited := changes[i].Next
		changes[i].Next = queue.RenewFreezesOfOthers(waited)
		if !queue.DependencyHasThawed(waited) {
			continue
		}
		thawed := changes[i].Next.WithMissedWaves(dist.GetSpec().GetRollout(), dist.Progress)
		change, err := p.assign(ctx, dist, cluster, thawed, thawed.Turn, plan.AssignOptions{})
		if err != nil {
			return err
		}
		changes[i].Next = change.Next
	}
	return nil
}

// assignmentsToOffer returns a cluster's assignments. It first plans them again if a dependency has been let past its freeze.
func (p *Planner) assignmentsToOffer(ctx context.Context, cluster *store.Cluster) ([]*plan.Assignment, error) {
	filter := store.Pair{Cluster: cluster.GetName()}
	all, err := p.tx.Assignments(ctx, filter)
	if err != nil || !slices.ContainsFunc(all, plan.Queue{All: all}.DependencyHasThawed) {
		return all, err
	}
	if err := p.ReplanCluster(ctx, cluster); err != nil {
		return nil, err
	}
	return p.tx.Assignments(ctx, filter)
}

// scheduledBlockers returns the freezes that have yet to start, and that an order must wait for already.
//
// An agent asks the hub before it starts in a window. An older one does so only by fetching new content.
// So a change of values is not sent, if its window next opens under a freeze. It could not start sooner anyway.
func (p *Planner) scheduledBlockers(cluster plan.Cluster, a *plan.Assignment) []*plan.Freeze {
	if p.freezes.Scheduled.Empty() || !a.ChangesOnlyValues() || a.Order.GetTerms().GetWindow() == nil {
		return nil
	}
	scheduled := p.freezes.Scheduled.Covering(cluster, a.Delivery.GetDistribution(), a.Namespaces())
	if len(scheduled) == 0 {
		return nil
	}
	opens := nextOpening(a.Order.GetTerms(), p.tx.Now)
	return slices.DeleteFunc(scheduled, func(f *plan.Freeze) bool { return !f.ActiveAt(opens) })
}

// nextOpening returns the first time from now on at which an order's window is open. If that cannot be told, it returns now.
func nextOpening(terms *agentv1.Terms, now time.Time) time.Time {
	schedule, err := window.ParseAll(window.OfTerms(terms))
	if err != nil {
		return now
	}
	zone, err := time.LoadLocation(terms.GetTimeZone())
	if err != nil {
		return now
	}
	return schedule.Next(now.In(zone))
}

// mayMeetFreeze reports whether an order that an agent has yet to start on is marked, or has a freeze now or later.
func (p *Planner) mayMeetFreeze(ctx context.Context, cluster plan.Cluster, a *plan.Assignment) (bool, error) {
	if !a.Pending() {
		return false, nil
	}
	freezes, err := p.Freezes(ctx)
	if err != nil {
		return false, err
	}
	covers := func(index *plan.FreezeIndex) bool {
		return len(index.Covering(cluster, a.Delivery.GetDistribution(), a.Namespaces())) > 0
	}
	return a.Freeze != nil || covers(freezes.Active) || covers(freezes.Scheduled), nil
}

// isAboutToBeBlocked reports whether an order that waited for its window has a freeze whose start the hub has yet to apply.
func (s *Service) isAboutToBeBlocked(ctx context.Context, db store.Reader, cluster *store.Cluster, a *plan.Assignment) (bool, error) {
	if !a.Pending() || a.Order.GetTerms().GetWindow() == nil {
		return false, nil
	}
	freezes, err := s.Freezes(ctx, db, time.Now())
	if err != nil {
		return false, err
	}
	covering := freezes.Active.Covering(cluster.Plan(), a.Delivery.GetDistribution(), a.Namespaces())
	return slices.ContainsFunc(covering, func(f *plan.Freeze) bool { return !f.Started }), nil
}

// warnOfTrouble records an event when something goes wrong with the revision that a cluster stays on under a freeze.
func (p *Planner) warnOfTrouble(change Change) {
	before, next := change.Current, change.Next
	if !before.Blocked() || before.Troubled() || !next.Troubled() {
		return
	}
	p.tx.Warn(store.PairOf(next.Delivery), "NoLongerHealthy", "revision %d %s", next.Previous.GetRevision(), next.Previous.GetTrouble())
}
