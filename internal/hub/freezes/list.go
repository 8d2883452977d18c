package freezes

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// List yields the freezes that a user sees and a request asks for, whose names sort after after.
func (s *Service) List(
	ctx context.Context, user *towlinev1.User, req *towlinev1.ListFreezesRequest, after string,
) iter.Seq2[*towlinev1.Freeze, error] {
	return func(yield func(*towlinev1.Freeze, error) bool) {
		now := time.Now()
		found, v, err := s.list(ctx, user, req, after, now)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, freeze := range found {
			if v.sees(freeze) && !yield(v.view(freeze, now), nil) {
				return
			}
		}
	}
}

func (s *Service) list(
	ctx context.Context, user *towlinev1.User, req *towlinev1.ListFreezesRequest, after string, now time.Time,
) ([]*plan.Freeze, *viewer, error) {
	db := s.db.Store.Reader
	all, err := s.delivery.Freezes(ctx, db, now)
	if err != nil {
		return nil, nil, err
	}
	found := slices.DeleteFunc(slices.Clone(all.All), func(f *plan.Freeze) bool { return f.GetName() <= after || f.EndedAt(now) })
	if name := req.GetCluster(); name != "" {
		if found, err = keepOfCluster(ctx, db, user, found, name); err != nil {
			return nil, nil, err
		}
	}
	if len(found) == 0 {
		return nil, nil, nil
	}
	v, err := newViewer(ctx, db, user, found)
	if err != nil || req.GetDistribution() == "" {
		return found, v, err
	}
	found, err = v.keepOfDistribution(ctx, db, found, req.GetDistribution())
	return found, v, err
}

// keepOfCluster returns those of some freezes that cover a cluster. One that the user cannot see has none.
func keepOfCluster(
	ctx context.Context, db store.Reader, user *towlinev1.User, freezes []*plan.Freeze, name string,
) ([]*plan.Freeze, error) {
	cluster, err := db.Cluster(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil || !access.ScopeOf(user).Has(cluster.GetLabels()) {
		return nil, err
	}
	return slices.DeleteFunc(freezes, func(f *plan.Freeze) bool { return !f.CoversCluster(cluster.Plan()) }), nil
}

// keepOfDistribution returns those of some freezes that cover a distribution on some of the user's clusters.
// For a name that the user knows no distribution of, it returns those that would cover a new one of theirs.
func (v *viewer) keepOfDistribution(ctx context.Context, db store.Reader, freezes []*plan.Freeze, name string) ([]*plan.Freeze, error) {
	dist, err := db.Distribution(ctx, name)
	missing := errors.Is(err, store.ErrNotFound)
	if err != nil && !missing {
		return nil, err
	}
	if err := v.addDelivered(ctx, db, sets.New(name)); err != nil {
		return nil, err
	}
	if missing || !v.knows(name) {
		return slices.DeleteFunc(freezes, func(f *plan.Freeze) bool {
			isHidden := len(f.GetDistributions()) > 0 && !v.seesAllOf(f)
			return isHidden || !f.CoversDistribution(name, v.scope.Namespaces())
		}), nil
	}
	assignments, err := db.Assignments(ctx, store.Pair{Distribution: name})
	if err != nil {
		return nil, err
	}
	index, onItsClusters := plan.IndexByCluster(freezes), map[*plan.Freeze]bool{}
	for _, a := range assignments {
		if cluster, isOwn := v.clusters[a.Delivery.GetCluster()]; isOwn {
			for _, freeze := range index.Covering(cluster) {
				onItsClusters[freeze] = true
			}
		}
	}
	return slices.DeleteFunc(freezes, func(f *plan.Freeze) bool {
		return !onItsClusters[f] || !f.CoversDistribution(name, dist.GetNamespaces())
	}), nil
}
