package rollouts

import (
	"context"
	"maps"
	"slices"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Advance takes a rollout as far as it can go now. It returns when to do so again if nothing happens before, or zero.
func (s *Service) Advance(ctx context.Context, tx *txn.Tx, dist *store.Distribution) (next time.Time, _ error) {
	due, err := needsAdvance(ctx, tx.Reader, dist)
	if err != nil || !due {
		return time.Time{}, err
	}
	targets, err := s.targets(ctx, tx, dist)
	if err != nil {
		return time.Time{}, err
	}
	outcome := plan.Advance(dist.GetSpec().GetRollout(), dist.Progress, targets, tx.Now)
	return outcome.Next, s.storeOutcome(ctx, tx, dist, targets, outcome)
}

// needsAdvance reports whether a distribution's rollout is under way, or has to be reopened for clusters that have thawed.
func needsAdvance(ctx context.Context, db store.Reader, dist *store.Distribution) (bool, error) {
	if dist.GetDeleteTime() == nil && plan.MayReopen(dist.GetSpec().GetRollout(), dist.Progress) {
		return db.HasThawedClusters(ctx, dist.GetName())
	}
	return underWay(dist), nil
}

// targets returns the clusters that are to have a distribution, each with its presence and its assignment.
func (s *Service) targets(ctx context.Context, tx *txn.Tx, stored *store.Distribution) (targets []plan.Target, _ error) {
	dist, err := s.delivery.Planner(tx).Compile(stored)
	if err != nil {
		return nil, err
	}
	assignments, err := delivery.ByCluster(ctx, tx.Reader, stored.GetName())
	if err != nil {
		return nil, err
	}
	for cluster, err := range tx.ClusterSummaries(ctx) {
		if err != nil {
			return nil, err
		}
		if dist.Wants(cluster.Cluster) {
			targets = append(targets, plan.Target{
				Cluster: cluster.Cluster, Presence: cluster.Presence(), Reach: cluster.Reach(), Assignment: assignments[cluster.Name],
			})
		}
	}
	return targets, nil
}

// storeOutcome stores what has been decided about a rollout, and the assignments that follow from it.
func (s *Service) storeOutcome(
	ctx context.Context, tx *txn.Tx, dist *store.Distribution, targets []plan.Target, outcome plan.Outcome,
) error {
	if plan.GivenUp(outcome.Progress) && !plan.GivenUp(dist.Progress) {
		if _, err := failStuck(ctx, tx, dist); err != nil {
			return err
		}
	}
	named := nameClusters(outcome.Progress, dist.Progress, targets)
	if err := putProgress(ctx, tx, dist, outcome.Progress); err != nil {
		return err
	}
	recordEvents(tx, dist.GetName(), outcome.Events, named)

	if err := tx.LoadClusters(ctx, slices.Collect(maps.Keys(outcome.Turns))...); err != nil {
		return err
	}
	planner := s.delivery.Planner(tx)
	for _, target := range targets {
		turn, changed := outcome.Turns[target.Name]
		if !changed {
			continue
		}
		if err := planner.SetTurn(ctx, dist, target.Name, target.Assignment, turn); err != nil {
			return err
		}
	}
	if err := recordFailures(ctx, tx, planner, targets, outcome); err != nil {
		return err
	}
	if plan.Active(dist.Progress) {
		return nil
	}
	// The rollout has ended, which settles the revision of the clusters that had no turn in it.
	return planner.ReplanDistribution(ctx, dist)
}

func recordEvents(tx *txn.Tx, distribution string, events []plan.Event, named func(message string) []string) {
	for _, e := range events {
		event := tx.Event(store.Pair{Distribution: distribution}, e.Reason, "%s", e.Message)
		event.User = "" // It is the hub's decision, whoever prompted it.
		event.NamedClusters = named(event.GetMessage())
		if e.Warning {
			event.Severity = towlinev1.Severity_SEVERITY_WARNING
		}
	}
}
