package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/text"
)

// DeleteDistribution starts to take a distribution off its clusters.
func (f *Fleet) DeleteDistribution(ctx context.Context, user *towlinev1.User, req *towlinev1.DeleteDistributionRequest) (*towlinev1.DeleteDistributionResponse, error) {
	name, resp := req.GetName(), &towlinev1.DeleteDistributionResponse{}
	return resp, f.update(ctx, user.GetName(), req.GetValidateOnly(), func(e *edit) error {
		e.scope = ScopeOf(user)
		dist, err := e.distributionToDelete(ctx, req)
		if err != nil {
			return err
		}
		if err := checkEtag(req.GetEtag(), dist.GetEtag()); err != nil {
			return err
		}
		force := req.GetForce() || dist.GetCreateTime() == nil
		dist.DeleteTime, dist.Orphan = cmp.Or(dist.GetDeleteTime(), timestamppb.New(e.now)), dist.Orphan || req.GetOrphan()
		dist.Etag = e.nextEtag()
		_, steps, err := e.planDistribution(ctx, dist, true)
		if err != nil {
			return err
		}
		var remaining []string
		for _, s := range steps {
			if s.next != nil && s.next.Order.GetUid() == dist.GetUid() {
				remaining = append(remaining, s.next.Delivery.GetCluster())
			}
		}
		if remaining, err = e.visible(ctx, remaining); err != nil {
			return err
		}
		resp.Uid, resp.RemainingClusters = dist.GetUid(), remaining
		if resp.Dependents, err = dependents(ctx, e.Reader, name, e.scope); err != nil {
			return err
		}
		verb := "removing it from"
		if dist.Orphan {
			verb = "leaving its objects on"
		}
		e.note(aboutDistribution(name), "DistributionDeleting", "%s %s", verb, text.Count(len(remaining), "cluster"))
		if err := e.take(ctx, steps...); err != nil {
			return err
		}
		if force && len(remaining) > 0 {
			e.warn(aboutDistribution(name), "DistributionDeleted", "deleted by force; not yet confirmed by %s", text.List(remaining))
			return e.DeleteDistribution(ctx, name)
		}
		if force {
			e.note(aboutDistribution(name), "DistributionDeleted", "deleted")
			return e.DeleteDistribution(ctx, name)
		}
		e.thinned.Insert(name)
		return e.PutDistribution(ctx, dist)
	})
}

// visible returns those of some clusters that the user can see.
func (e *edit) visible(ctx context.Context, clusters []string) ([]string, error) {
	if !e.scope.Confined() {
		return clusters, nil
	}
	named := sets.New(clusters...)
	for cluster, err := range e.ClusterSummaries(ctx) {
		if err != nil {
			return nil, err
		}
		if !e.scope.Has(cluster.Labels) {
			named.Delete(cluster.Name)
		}
	}
	return sets.List(named), nil
}

// distributionToDelete returns the distribution that a request names. Where there is none it may
// make one up: so that what is Held is deleted like anything else, or, with no creation time, so
// that the removals of one that was deleted by force can still be turned into orphanings.
func (e *edit) distributionToDelete(ctx context.Context, req *towlinev1.DeleteDistributionRequest) (*store.Distribution, error) {
	name := req.GetName()
	dist, err := e.Distribution(ctx, name)
	if err == nil && !dist.Within(e.scope) {
		err = store.ErrNotFound
	}
	if !errors.Is(err, store.ErrNotFound) || name == "" || e.scope.Confined() {
		return dist, Missing(err, "distribution", name)
	}
	assignments, listErr := e.Assignments(ctx, aboutDistribution(name))
	switch {
	case listErr != nil:
		return nil, listErr
	case slices.ContainsFunc(assignments, (*plan.Assignment).Present):
		return &store.Distribution{Distribution: &towlinev1.Distribution{Name: name, Uid: uuid.NewString(), CreateTime: timestamppb.New(e.now)}}, nil
	case len(assignments) > 0 && req.GetOrphan():
		return &store.Distribution{Distribution: &towlinev1.Distribution{Name: name, Uid: assignments[0].Order.GetUid()}}, nil
	}
	return nil, Missing(err, "distribution", name)
}

// endDeletion deletes a distribution that is being deleted, once no cluster has it.
func (e *edit) endDeletion(ctx context.Context, name string) error {
	dist, err := e.Distribution(ctx, name)
	if found, err := exists(err); !found || dist.GetDeleteTime() == nil {
		return err
	}
	if remains, err := e.HasAssignments(ctx, name, dist.GetUid()); err != nil || remains {
		return err
	}
	e.note(aboutDistribution(name), "DistributionDeleted", "deleted")
	return e.DeleteDistribution(ctx, name)
}
