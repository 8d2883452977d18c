// Package freezes keeps the freezes and the pins. It makes, starts and ends them, and says who may see and pass each.
//
// Package plan decides what a freeze means for an assignment, and package delivery applies that whenever it plans one.
package freezes

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Service changes and reads freezes.
type Service struct {
	db       *txn.DB
	delivery *delivery.Service
	rollouts *rollouts.Service
}

// New returns a Service. Freezes start and end by themselves only while [Service.Run] runs on some replica.
func New(db *txn.DB, deliveries *delivery.Service, rolling *rollouts.Service) *Service {
	return &Service{db: db, delivery: deliveries, rollouts: rolling}
}

// replan brings up to date the assignments and the rollouts on the clusters of some freezes, which the transaction has changed.
// It counts the deliveries that no longer wait for any freeze.
func (s *Service) replan(ctx context.Context, tx *txn.Tx, changed ...*plan.Freeze) (thawed int32, _ error) {
	names, err := affectedClusters(ctx, tx, changed)
	if err != nil {
		return 0, err
	}
	planner := s.delivery.Planner(tx)
	planner.ForgetFreezes()
	touched := sets.New[string]()
	err = planner.ReplanClusters(ctx, names, func(change delivery.Change) {
		if change.Next == nil {
			return
		}
		touched.Insert(change.Next.Delivery.GetDistribution())
		if change.Current != nil && len(change.Current.Delivery.GetFreezes()) > 0 && len(change.Next.Freeze.GetNames()) == 0 {
			thawed++
		}
	})
	if err != nil {
		return 0, err
	}
	return thawed, s.advance(ctx, tx, touched)
}

// advance advances the rollouts of some distributions, so that no frozen cluster keeps a turn that it has not started on.
func (s *Service) advance(ctx context.Context, tx *txn.Tx, names sets.Set[string]) error {
	all, err := store.All(tx.Distributions(ctx, ""))
	if err != nil {
		return err
	}
	for _, dist := range all {
		if !names.Has(dist.GetName()) {
			continue
		}
		if _, err := s.rollouts.Advance(ctx, tx, dist); err != nil {
			return err
		}
		if err := tx.ForgetAssignments(ctx); err != nil {
			return err
		}
	}
	return nil
}

// affectedClusters returns the clusters on which some freezes may change an assignment.
// That includes those with a removal that may still wait for one, although it no longer covers them.
func affectedClusters(ctx context.Context, tx *txn.Tx, freezes []*plan.Freeze) ([]string, error) {
	covered, err := coveredClusters(ctx, tx.Reader, freezes...)
	if err != nil {
		return nil, err
	}
	names := sets.New[string]()
	for _, cluster := range covered {
		names.Insert(cluster.Name)
	}
	// One cluster is quicker to plan than to rule out. A pin also moves clusters that are up to date.
	if names.Len() > 1 && !slices.ContainsFunc(freezes, (*plan.Freeze).IsPin) {
		lagging, err := tx.LaggingClusters(ctx)
		if err != nil {
			return nil, err
		}
		names = names.Intersection(sets.New(lagging...))
	}
	removing, err := tx.ClustersWithFrozenRemovals(ctx)
	return sets.List(names.Insert(removing...)), err
}

// coveredClusters returns the clusters that any of some freezes covers.
func coveredClusters(ctx context.Context, db store.Reader, freezes ...*plan.Freeze) ([]plan.Cluster, error) {
	candidates, err := candidatesFor(ctx, db, freezes)
	if err != nil {
		return nil, err
	}
	index := plan.IndexByCluster(freezes)
	return slices.DeleteFunc(candidates, func(cluster plan.Cluster) bool { return len(index.Covering(cluster)) == 0 }), nil
}

// candidatesFor reads the whole fleet, unless there is one freeze that names its clusters.
func candidatesFor(ctx context.Context, db store.Reader, freezes []*plan.Freeze) (candidates []plan.Cluster, _ error) {
	if len(freezes) != 1 || len(freezes[0].GetTargets().GetClusterNames()) == 0 {
		return delivery.AllClusters(ctx, db, false)
	}
	named, err := db.ClustersNamed(ctx, freezes[0].GetTargets().GetClusterNames())
	for _, name := range freezes[0].GetTargets().GetClusterNames() {
		if cluster := named[name]; cluster != nil {
			candidates = append(candidates, cluster.Plan())
		}
	}
	return candidates, err
}
