package fleet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

const (
	maxNote        = 1 << 10
	maxTargetNames = 10_000
)

// checkApply checks a request, and puts its spec in the one form that equal specs share.
func checkApply(req *towlinev1.ApplyDistributionRequest) (*towlinev1.DistributionSpec, error) {
	spec := req.GetSpec()
	if err := cmp.Or(CheckName("name", "distribution", req.GetName()), checkLabels("labels", req.GetLabels()), CheckNamespace("spec.namespace", spec.GetNamespace())); err != nil {
		return nil, err
	}
	if len(req.GetNote()) > maxNote {
		return nil, rpcerr.Invalid("note", "the note is over the limit of 1 KiB; shorten it")
	}
	if _, err := plan.ParseTargets(spec.GetTargets()); err != nil {
		return nil, rpcerr.Invalid("spec.targets", "%v", err)
	}
	names := slices.Compact(slices.Sorted(slices.Values(spec.GetTargets().GetClusterNames())))
	if len(names) > maxTargetNames {
		return nil, rpcerr.Invalid("spec.targets.cluster_names", "over 10,000 clusters are named; use a selector")
	}
	for _, name := range names {
		if err := CheckName("spec.targets.cluster_names", "cluster", name); err != nil {
			return nil, err
		}
	}
	spec.Targets.ClusterNames = names
	return spec, nil
}

// Apply creates a distribution or changes it.
func (f *Fleet) Apply(ctx context.Context, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest) (*towlinev1.ApplyDistributionResponse, error) {
	spec, err := checkApply(req)
	if err != nil {
		return nil, err
	}
	var objects *content
	if req.GetManifests() != nil {
		if objects, err = f.prepare(ctx, user.GetName(), req); err != nil {
			return nil, err
		}
	}

	resp := &towlinev1.ApplyDistributionResponse{}
	return resp, f.update(ctx, user.GetName(), req.GetValidateOnly(), func(e *edit) error {
		e.scope = ScopeOf(user)
		dist, err := e.distributionToApply(ctx, req, user)
		if err != nil {
			return err
		}
		if was, now := dist.GetSpec().GetNamespace(), spec.GetNamespace(); was != "" && now == "" {
			return status.Errorf(codes.FailedPrecondition, "%s is in the namespace %s, and without one its objects would be deleted there and made again in default; "+
				"give -n %[2]s, or -n default if you mean it", req.GetName(), was)
		} else if was = cmp.Or(was, "default"); dist.GetRevision() > 0 && was != cmp.Or(now, "default") {
			resp.Warnings = []string{fmt.Sprintf("objects that name no namespace are deleted in %s, and made again in %s", was, now)}
		}
		if resp.NewRevision, err = e.revise(ctx, dist, req, spec, objects); err != nil {
			return err
		}
		steps, err := e.planDistribution(ctx, dist)
		if err != nil {
			return err
		}
		if err := e.take(ctx, steps...); err != nil {
			return err
		}
		if err := e.guardRemovals(req.GetMaxRemovals()); err != nil {
			return err
		}
		if !resp.GetNewRevision() && slices.ContainsFunc(steps, func(s step) bool { return s.next != s.current }) {
			e.note(aboutDistribution(req.GetName()), "DistributionApplied", "revision %d applied again, over what was held", dist.GetRevision())
		}
		resp.RemovedClusters = e.removals[req.GetName()]
		if err := e.reviewTargets(ctx, resp, dist); err != nil {
			return err
		}
		resp.Distribution, err = ViewDistribution(ctx, e.Reader, dist, e.scope)
		return err
	})
}

// distributionToApply returns the distribution that a request names, which may be a new one.
func (e *edit) distributionToApply(ctx context.Context, req *towlinev1.ApplyDistributionRequest, user *towlinev1.User) (*store.Distribution, error) {
	taken := status.Errorf(codes.AlreadyExists, "the name %s is taken by a distribution that is not confined to your clusters; choose another", req.GetName())
	dist, err := e.Distribution(ctx, req.GetName())
	switch {
	case errors.Is(err, store.ErrNotFound) && req.GetManifests() == nil:
		return nil, rpcerr.Invalid("manifests", "the distribution %s is new, so it needs manifests", req.GetName())
	case errors.Is(err, store.ErrNotFound):
		// What is Held under the name is not a confined user's to replace.
		if left, err := e.Assignments(ctx, aboutDistribution(req.GetName())); err != nil || e.scope.Confined() && slices.ContainsFunc(left, (*plan.Assignment).Present) {
			return nil, cmp.Or(err, taken)
		}
		dist = e.newDistribution(req.GetName())
		dist.Scope = user.GetClusterSelector()
	case err != nil:
		return nil, err
	case !dist.Within(e.scope):
		return nil, taken
	case dist.GetDeleteTime() != nil:
		return nil, status.Errorf(codes.FailedPrecondition,
			"%[1]s is being deleted; wait with `towline wait distribution %[1]s --for deleted`, or free the name with `towline delete distribution %[1]s --force`", req.GetName())
	}
	return dist, checkEtag(req.GetEtag(), dist.GetEtag())
}

func (e *edit) newDistribution(name string) *store.Distribution {
	return &store.Distribution{Distribution: &towlinev1.Distribution{Name: name, Uid: uuid.NewString(), CreateTime: timestamppb.New(e.now)}}
}

// revise stores what a request changes, and reports whether that made a new revision.
func (e *edit) revise(ctx context.Context, dist *store.Distribution, req *towlinev1.ApplyDistributionRequest, spec *towlinev1.DistributionSpec, objects *content) (revised bool, err error) {
	if objects == nil {
		objects = &content{digest: dist.Content, objects: int(dist.GetObjectCount())}
	}
	about := aboutDistribution(dist.GetName())
	revised = !proto.Equal(dist.GetSpec(), spec) || !bytes.Equal(dist.Content, objects.digest)
	switch {
	case revised:
		dist.Revision++
		dist.Spec, dist.Content, dist.ObjectCount = spec, objects.digest, int32(objects.objects)
		e.note(about, "DistributionApplied", "revision %d, with %s", dist.GetRevision(), text.Count(objects.objects, "object"))
	case maps.Equal(dist.GetLabels(), req.GetLabels()):
		return false, nil
	default:
		e.note(about, "DistributionUpdated", "labels changed")
	}
	dist.Labels = req.GetLabels()
	if dist.Etag, err = e.nextEtag(ctx); err != nil {
		return false, err
	}
	if err := e.PutDistribution(ctx, dist); err != nil || !revised {
		return false, err
	}
	for digest, sealed := range objects.blobs {
		if err := e.PutBlob(ctx, []byte(digest), sealed); err != nil {
			return false, err
		}
	}
	return true, e.AddRevision(ctx, dist.GetName(), dist.Content, &towlinev1.Revision{
		Number: dist.GetRevision(), Spec: spec, ContentDigest: hex.EncodeToString(dist.Content), ObjectCount: dist.GetObjectCount(),
		Author: e.user, CreateTime: timestamppb.New(e.now), Note: req.GetNote(),
	})
}

// reviewTargets counts the clusters that are to hold a distribution, and warns of likely typos. A
// cluster that the user cannot see counts as one that does not exist.
func (e *edit) reviewTargets(ctx context.Context, resp *towlinev1.ApplyDistributionResponse, stored *store.Distribution) error {
	dist, err := stored.Plan()
	if err != nil {
		return err
	}
	var purging, outside []string
	missing := sets.New(stored.GetSpec().GetTargets().GetClusterNames()...)
	for cluster, err := range e.ClusterSummaries(ctx) {
		switch {
		case err != nil:
			return err
		case !e.scope.Has(cluster.Labels) || !dist.Targets.Match(cluster.Cluster):
			continue
		case !dist.Scope.Has(cluster.Labels):
			outside = append(outside, cluster.Name)
		case !cluster.Purging:
			resp.TargetCount++
		case missing.Has(cluster.Name):
			purging = append(purging, cluster.Name)
		}
		missing.Delete(cluster.Name)
	}
	unknown := sets.List(missing)
	if len(outside) > 0 {
		resp.Warnings = append(resp.Warnings, fmt.Sprintf("the distribution is confined to %s, as its creator was, so it does not go to %s", stored.GetScope(), text.List(outside)))
	}
	if len(unknown) > 0 {
		resp.Warnings = append(resp.Warnings, fmt.Sprintf("there is no cluster %s; one that joins under that name will get the distribution", text.List(unknown)))
	}
	if len(purging) > 0 {
		resp.Warnings = append(resp.Warnings, fmt.Sprintf("%s gets nothing while it is being purged; setting its mode calls that off", text.List(purging)))
	}
	if len(unknown)+len(purging)+len(outside) == 0 && resp.GetTargetCount() == 0 {
		resp.Warnings = append(resp.Warnings, "no cluster matches the targets yet")
	}
	return nil
}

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
		if dist.Etag, err = e.nextEtag(ctx); err != nil {
			return err
		}
		steps, err := e.planDistribution(ctx, dist)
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
		return e.newDistribution(name), nil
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
