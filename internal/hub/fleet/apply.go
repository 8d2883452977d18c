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
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/revision"
	"github.com/towline-io/towline/internal/text"
)

// proposal is what an apply would make of a distribution.
type proposal struct {
	// before has no revision if the distribution is new. after lacks only what a write gives it.
	before, after *store.Distribution
	content       *content
	warnings      []string
}

func (p *proposal) revises() bool {
	return p.before.GetDeleteTime() != nil || !proto.Equal(p.before.GetSpec(), p.after.GetSpec()) || !bytes.Equal(p.before.Content, p.after.Content)
}

// propose checks an apply against what is stored. given is nil if the request has no manifests.
func propose(blobs *shelf, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest, given *content) (_ *proposal, err error) {
	p := &proposal{content: given}
	if p.before, err = distributionToApply(blobs.ctx, blobs.db, req, user); err != nil {
		return nil, err
	}
	if given == nil {
		if p.content, err = storedContent(blobs, p.before); err != nil {
			return nil, err
		}
	}
	if p.warnings, err = p.content.review(req.GetSpec()); err != nil {
		return nil, err
	}
	if err := checkDependencies(blobs.ctx, blobs.db, req.GetName(), req.GetSpec().GetDependsOn(), ScopeOf(user)); err != nil {
		return nil, err
	}
	if was, now := p.before.GetSpec().GetNamespace(), req.GetSpec().GetNamespace(); was != "" && now == "" {
		return nil, status.Errorf(codes.FailedPrecondition, "%s is in the namespace %s, and without one its objects would be deleted there and made again in default; "+
			"give -n %[2]s, or -n default if you mean it", req.GetName(), was)
	} else if was = cmp.Or(was, "default"); p.before.GetRevision() > 0 && was != cmp.Or(now, "default") {
		p.warnings = append(p.warnings, fmt.Sprintf("objects that name no namespace are deleted in %s, and made again in %s", was, now))
	}
	p.conclude(req)
	return p, nil
}

// conclude works out what the distribution would be with a request's settings, and the proposal's content.
func (p *proposal) conclude(req *towlinev1.ApplyDistributionRequest) {
	after := proto.CloneOf(p.before.Distribution)
	after.Labels, after.Spec, after.DeleteTime = req.GetLabels(), req.GetSpec(), nil
	after.Overrides, after.ObjectCount = revision.Summaries(p.content.recipe), int32(len(p.content.recipe.GetBase().GetItems()))
	p.after = &store.Distribution{Distribution: after, Content: p.content.digest, Progress: p.before.Progress}
}

// distributionToApply returns the distribution that a request names, which may be a new one.
func distributionToApply(ctx context.Context, db store.Reader, req *towlinev1.ApplyDistributionRequest, user *towlinev1.User) (*store.Distribution, error) {
	scope := ScopeOf(user)
	taken := status.Errorf(codes.AlreadyExists, "the name %s is taken by a distribution that is not confined to your clusters; choose another", req.GetName())
	dist, err := db.Distribution(ctx, req.GetName())
	switch {
	case errors.Is(err, store.ErrNotFound) && req.GetManifests() == nil:
		return nil, rpcerr.Invalid("manifests", "the distribution %s is new, so it needs manifests", req.GetName())
	case errors.Is(err, store.ErrNotFound):
		// What is Held under the name is not a confined user's to replace.
		if left, err := db.Assignments(ctx, aboutDistribution(req.GetName())); err != nil || scope.Confined() && slices.ContainsFunc(left, (*plan.Assignment).Present) {
			return nil, cmp.Or(err, taken)
		}
		dist = &store.Distribution{Distribution: &towlinev1.Distribution{Name: req.GetName(), Uid: uuid.NewString(), Scope: user.GetClusterSelector()}}
	case err != nil:
		return nil, err
	case !dist.Within(scope):
		return nil, taken
	case dist.GetDeleteTime() != nil:
		// A deletion that comes from a backup may have been followed by a new apply, which this repeats.
		left, err := db.Assignments(ctx, aboutDistribution(req.GetName()))
		if err != nil || slices.ContainsFunc(left, func(a *plan.Assignment) bool { return a.Held != nil || a.Restored }) {
			return dist, cmp.Or(err, checkEtag(req.GetEtag(), dist.GetEtag()))
		}
		return nil, status.Errorf(codes.FailedPrecondition,
			"%[1]s is being deleted; wait with `towline wait distribution %[1]s --for deleted`, or free the name with `towline delete distribution %[1]s --force`", req.GetName())
	}
	return dist, checkEtag(req.GetEtag(), dist.GetEtag())
}

// Apply creates a distribution or changes it.
func (f *Fleet) Apply(ctx context.Context, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest) (*towlinev1.ApplyDistributionResponse, error) {
	if err := checkApply(req); err != nil {
		return nil, err
	}
	given, err := f.prepare(ctx, user.GetName(), req)
	if err != nil {
		return nil, err
	}
	resp := &towlinev1.ApplyDistributionResponse{}
	return resp, f.update(ctx, user.GetName(), req.GetValidateOnly(), func(e *edit) error {
		e.scope = ScopeOf(user)
		p, err := propose(newShelf(ctx, e.Reader, f.Vault), user, req, given)
		if err != nil {
			return err
		}
		clusters, lacking, err := e.enact(ctx, p, req, false, f.KeepRevisions)
		if err != nil {
			return err
		}
		count, doubts, err := reviewTargets(clusters, p.after, e.scope)
		if err != nil {
			return err
		}
		resp.NewRevision, resp.TargetCount, resp.RemovedClusters = p.revises(), count, e.removals[req.GetName()]
		resp.Warnings = slices.Concat(p.warnings, lacking, doubts)
		resp.Distribution, err = ViewDistribution(ctx, e.Reader, p.after, e.scope)
		return err
	})
}

// enact stores a proposal with all that follows from it, and drops all but the newest keep revisions.
// It returns all clusters.
func (e *edit) enact(ctx context.Context, p *proposal, req *towlinev1.ApplyDistributionRequest, undo bool, keep int64) (_ []plan.Cluster, warnings []string, _ error) {
	dist := p.after
	if err := e.revise(ctx, p, req.GetNote()); err != nil {
		return nil, nil, err
	}
	if err := e.launch(ctx, p, req.GetIgnoreWindow(), undo); err != nil {
		return nil, nil, err
	}
	clusters, steps, err := e.planDistribution(ctx, dist, true)
	if err != nil {
		return nil, nil, err
	}
	warnings, err = e.reviewHolds(ctx, dist, clusters)
	if err := cmp.Or(err, e.take(ctx, steps...), e.guardRemovals(req.GetMaxRemovals())); err != nil {
		return nil, nil, err
	}
	if !p.revises() && slices.ContainsFunc(steps, func(s step) bool { return s.next != s.current }) {
		e.note(aboutDistribution(req.GetName()), "DistributionApplied", "revision %d applied again, over what was held or waiting", dist.GetRevision())
	}
	if !p.revises() && plan.GivenUp(dist.Progress) {
		warnings = append(warnings, fmt.Sprintf("revision %d was rolled back, and stays so; `towline rollout resume %s` tries it again", dist.GetRevision(), dist.GetName()))
	}
	if _, err := e.advance(ctx, dist); err != nil {
		return nil, nil, err
	}
	// A cluster may yet be sent to any revision from the last that completed on.
	return clusters, warnings, e.DeleteRevisions(ctx, dist.GetName(), min(dist.GetRevision()-keep, dist.Progress.GetRollout().GetCompletedRevision()-1))
}

// revise stores what a proposal changes.
func (e *edit) revise(ctx context.Context, p *proposal, note string) error {
	dist, about := p.after, aboutDistribution(p.after.GetName())
	switch {
	case p.revises():
		dist.Revision++
		e.note(about, "DistributionApplied", "revision %d, with %s", dist.GetRevision(), text.Count(dist.GetObjectCount(), "object"))
	case maps.Equal(p.before.GetLabels(), dist.GetLabels()):
		return nil
	default:
		e.note(about, "DistributionUpdated", "labels changed")
	}
	dist.CreateTime = cmp.Or(dist.GetCreateTime(), timestamppb.New(e.now))
	dist.Etag = e.nextEtag()
	if err := e.PutDistribution(ctx, dist); err != nil || !p.revises() {
		return err
	}
	return errors.Join(p.content.blobs.store(e.Tx),
		e.AddRevision(ctx, dist.GetName(), dist.Content, &towlinev1.Revision{
			Number: dist.GetRevision(), Spec: dist.GetSpec(), Overrides: dist.GetOverrides(), ContentDigest: hex.EncodeToString(dist.Content),
			ObjectCount: dist.GetObjectCount(), Author: e.user, CreateTime: timestamppb.New(e.now), Note: note,
		}))
}

// reviewTargets counts the clusters that are to hold a distribution, and warns of likely typos. A
// cluster outside the user's scope counts as one that does not exist.
func reviewTargets(clusters []plan.Cluster, stored *store.Distribution, scope plan.Scope) (count int32, warnings []string, _ error) {
	dist, err := stored.Plan()
	if err != nil {
		return 0, nil, err
	}
	var purging, outside []string
	missing := sets.New(stored.GetSpec().GetTargets().GetClusterNames()...)
	for _, cluster := range clusters {
		switch {
		case !scope.Has(cluster.Labels) || !dist.Targets.Match(cluster):
			continue
		case !dist.Scope.Has(cluster.Labels):
			outside = append(outside, cluster.Name)
		case !cluster.Purging:
			count++
		case missing.Has(cluster.Name):
			purging = append(purging, cluster.Name)
		}
		missing.Delete(cluster.Name)
	}
	if len(outside) > 0 {
		warnings = append(warnings, fmt.Sprintf("the distribution is confined to %s, as its creator was, so it does not go to %s", stored.GetScope(), text.List(outside)))
	}
	if missing.Len() > 0 {
		warnings = append(warnings, fmt.Sprintf("there is no cluster %s; one that joins under that name will get the distribution", text.List(sets.List(missing))))
	}
	if len(purging) > 0 {
		warnings = append(warnings, fmt.Sprintf("%s gets nothing while it is being purged; setting its mode calls that off", text.List(purging)))
	}
	if len(warnings) == 0 && count == 0 {
		warnings = append(warnings, "no cluster matches the targets yet")
	}
	return count, warnings, nil
}
