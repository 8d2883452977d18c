package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/revision"
)

// edition is a revision that is only looked at. It works its variants out in memory.
type edition struct {
	dist     *store.Distribution
	content  *content
	selector func(labels map[string]string) revision.Selection
	variants map[revision.Selection]*tasting
}

// tasting is a variant with its objects.
type tasting struct {
	items []*storev1.Item
	needs []*storev1.Need
	flaw  error
}

func newEdition(dist *store.Distribution, c *content) *edition {
	return &edition{dist: dist, content: c, selector: revision.Selector(dist.GetOverrides()), variants: map[revision.Selection]*tasting{}}
}

func (e *edition) variant(selection revision.Selection) (*tasting, error) {
	if e.variants[selection] == nil {
		items, err := revision.Vary(e.content.recipe, e.dist.GetSpec(), selection, e.content.blobs)
		if _, isFlaw := errors.AsType[revision.InvalidError](err); err != nil && !isFlaw {
			return nil, err
		}
		e.variants[selection] = &tasting{items, revision.Needs(items...), err}
	}
	return e.variants[selection], nil
}

// preview reads an apply that is not to be made.
func (f *Fleet) preview(ctx context.Context, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest) (*proposal, error) {
	if err := checkApply(req); err != nil {
		return nil, err
	}
	given, err := f.prepare(ctx, user.GetName(), req)
	if err != nil {
		return nil, err
	}
	return propose(newShelf(ctx, f.Store.Reader, f.Vault), user, req, given)
}

// asInvalid gives a status to the flaw of a recipe for a cluster.
func asInvalid(cluster string, err error) error {
	if _, isFlaw := errors.AsType[revision.InvalidError](err); isFlaw {
		return invalidManifest("for the cluster %s, %v", cluster, err)
	}
	return err
}

// Render returns what a cluster gets of a stored distribution, or if that is nil, of an apply.
func (f *Fleet) Render(ctx context.Context, user *towlinev1.User, cluster plan.Cluster, stored *store.Distribution, apply *towlinev1.ApplyDistributionRequest) (parts []*towlinev1.RenderDistributionResponse, err error) {
	p := &proposal{after: stored}
	if stored == nil {
		p, err = f.preview(ctx, user, apply)
	} else {
		p.content, err = storedContent(newShelf(ctx, f.Store.Reader, f.Vault), stored)
	}
	if err != nil {
		return nil, err
	}
	release, err := f.takeSlot(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	e := newEdition(p.after, p.content)
	variant, err := e.variant(e.selector(cluster.Labels))
	if err != nil || variant.flaw != nil {
		return nil, cmp.Or(err, asInvalid(cluster.Name, variant.flaw))
	}
	hold := holdOf(p.after.GetSpec(), variant.needs, cluster)
	if hold.GetProblem() != "" {
		return nil, status.Errorf(codes.FailedPrecondition, "it fails on %s: %s", cluster.Name, hold.GetProblem())
	}
	if planned, _ := p.after.Plan(); !planned.Wants(cluster) {
		p.warnings = append(p.warnings, cluster.Name+" is no target; this is what it would get if it were")
	}
	turns := map[*towlinev1.RenderDistributionResponse]manifest.Turn{}
	for _, warning := range p.warnings {
		parts = append(parts, &towlinev1.RenderDistributionResponse{Part: &towlinev1.RenderDistributionResponse_Warning{Warning: warning}})
	}
	for _, item := range variant.items {
		data, turn, err := revision.Shown{Item: item, Hold: hold}.Render(p.content.blobs)
		if err != nil {
			return nil, asInvalid(cluster.Name, err)
		}
		part := &towlinev1.RenderDistributionResponse{Part: &towlinev1.RenderDistributionResponse_Object{Object: string(data)}}
		parts, turns[part] = append(parts, part), turn
	}
	slices.SortStableFunc(parts, func(a, b *towlinev1.RenderDistributionResponse) int { return turns[a].Compare(turns[b]) })
	return parts, nil
}
