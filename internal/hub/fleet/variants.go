package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/revision"
	"github.com/towline-io/towline/internal/text"
)

// menu is a distribution, with the revisions of it that have been served so far.
type menu struct {
	etag    string
	planned plan.Distribution
	courses map[int64]*course
}

// course is one revision, with what it has come to for the clusters seen so far.
type course struct {
	stored   *store.Distribution
	selector func(labels map[string]string) revision.Selection
	variants map[revision.Selection]*storev1.Variant
}

// menuOf returns the menu of a distribution as it is stored now.
func (e *edit) menuOf(stored *store.Distribution) (*menu, error) {
	if m := e.menus[stored.GetName()]; m != nil && m.etag == stored.GetEtag() {
		return m, nil
	}
	planned, err := stored.Plan()
	m := &menu{etag: stored.GetEtag(), planned: planned, courses: map[int64]*course{}}
	e.menus[stored.GetName()] = m
	return m, err
}

// atRevision returns a distribution with the spec and the content of one of its revisions.
func atRevision(ctx context.Context, db store.Reader, stored *store.Distribution, number int64) (*store.Distribution, error) {
	if number == stored.GetRevision() {
		return stored, nil
	}
	revision, content, err := db.Revision(ctx, stored.GetName(), number)
	return &store.Distribution{Content: content, Distribution: &towlinev1.Distribution{
		Name: stored.GetName(), Revision: number, Spec: revision.GetSpec(), Overrides: revision.GetOverrides(),
	}}, err
}

// assign decides a distribution's assignment on a cluster that has a turn in its rollout, or nil for none.
func (e *edit) assign(ctx context.Context, stored *store.Distribution, cluster plan.Cluster, current *plan.Assignment, turn *storev1.Turn, overrule bool) (step, error) {
	m, err := e.menuOf(stored)
	if err != nil {
		return step{}, err
	}
	dist := m.planned
	if dist.Wants(cluster) {
		dist = plan.Staged(dist, stored.Progress, turn, current)
		if dist.Hold, err = e.serve(ctx, stored, dist.Revision, cluster); err != nil {
			return step{}, err
		}
	}
	return step{current, plan.Assign(cluster, dist, current, plan.Occasion{Now: e.now, Stamp: e.nextStamp(), Overrule: overrule})}, nil
}

// serve returns what a revision comes to for one cluster.
func (e *edit) serve(ctx context.Context, stored *store.Distribution, number int64, cluster plan.Cluster) (*agentv1.Hold, error) {
	m, err := e.menuOf(stored)
	if err != nil {
		return nil, err
	}
	c := m.courses[number]
	if c == nil {
		if stored, err = atRevision(ctx, e.Reader, stored, number); err != nil {
			return nil, err
		}
		c = &course{stored: stored, selector: revision.Selector(stored.GetOverrides()), variants: map[revision.Selection]*storev1.Variant{}}
		m.courses[number] = c
	}
	selection := c.selector(cluster.Labels)
	if c.variants[selection] == nil {
		if c.variants[selection], err = e.variant(ctx, c.stored, selection); err != nil {
			return nil, err
		}
	}
	variant := c.variants[selection]
	hold := holdOf(c.stored.GetSpec(), variant.GetNeeds(), cluster)
	hold.Content, hold.Problem = variant.GetContent(), cmp.Or(variant.GetProblem(), hold.GetProblem())
	return hold, nil
}

// holdOf returns what a cluster is told, but for the content.
func holdOf(spec *towlinev1.DistributionSpec, needs []*storev1.Need, cluster plan.Cluster) *agentv1.Hold {
	hold := &agentv1.Hold{Namespace: spec.GetNamespace(), Adopt: spec.GetAdopt(), Drift: spec.GetDrift(), Substitute: spec.GetSubstitute()}
	if hold.GetSubstitute() {
		revision.Fill(hold, needs, revision.Cluster{Name: cluster.Name, Labels: cluster.Labels, Values: cluster.Values, Secrets: cluster.Secrets})
	}
	return hold
}

// variant returns what a revision comes to for a selection, which is worked out only once.
func (e *edit) variant(ctx context.Context, dist *store.Distribution, selection revision.Selection) (*storev1.Variant, error) {
	if variant, err := e.Variant(ctx, dist.GetName(), dist.GetRevision(), uint64(selection)); !errors.Is(err, store.ErrNotFound) {
		return variant, err
	}
	c, err := storedContent(newShelf(ctx, e.Reader, e.vault), dist)
	if err != nil {
		return nil, err
	}
	items, err := revision.Vary(c.recipe, dist.GetSpec(), selection, c.blobs)
	variant := &storev1.Variant{Needs: revision.Needs(items...)}
	if flaw, ok := errors.AsType[revision.InvalidError](err); ok {
		variant.Problem, err = text.Clip(flaw.Error(), protocol.MaxMessage), nil
	} else if err == nil {
		index := &agentv1.ContentIndex{}
		for _, item := range items {
			index.Objects = append(index.Objects, item.GetDigest())
		}
		variant.Content, err = c.blobs.putMessage(index)
	}
	if err := cmp.Or(err, c.blobs.store(e.Tx)); err != nil {
		return nil, err
	}
	return variant, e.AddVariant(ctx, dist.GetName(), dist.GetRevision(), uint64(selection), variant)
}

// reviewHolds refuses an apply whose overrides do not work for one of its clusters. A cluster that
// only lacks a value fails by itself, and gets a warning.
func (e *edit) reviewHolds(ctx context.Context, stored *store.Distribution, clusters []plan.Cluster) (warnings []string, _ error) {
	m, err := e.menuOf(stored)
	if err != nil {
		return nil, err
	}
	lacking := map[string][]string{}
	for _, target := range clusters {
		if !m.planned.Wants(target) {
			continue
		}
		hold, err := e.serve(ctx, stored, stored.GetRevision(), target)
		if err != nil {
			return nil, err
		} else if hold.GetProblem() == "" {
			continue
		}
		cluster := target.Name
		if len(hold.GetContent()) == 0 {
			return nil, invalidManifest("for the cluster %s, %s", cluster, hold.GetProblem())
		}
		lacking[hold.GetProblem()] = append(lacking[hold.GetProblem()], cluster)
	}
	for i, override := range stored.GetOverrides() {
		selector := plan.ScopeOf(override.GetClusterSelector())
		if len(m.courses) > 0 && !slices.ContainsFunc(clusters, func(c plan.Cluster) bool { return m.planned.Wants(c) && selector.Has(c.Labels) }) {
			warnings = append(warnings, fmt.Sprintf("overrides[%d] matches none of the targets", i))
		}
	}
	for _, problem := range slices.Sorted(maps.Keys(lacking)) {
		warnings = append(warnings, fmt.Sprintf("it fails on %s: %s", text.List(lacking[problem]), problem))
	}
	return warnings, nil
}

// planClusters returns every cluster as planning needs it for a spec.
func planClusters(ctx context.Context, db store.Reader, spec *towlinev1.DistributionSpec) (clusters []plan.Cluster, _ error) {
	if spec.GetSubstitute() || spec.GetRollout() != nil { // A rollout also serves earlier specs.
		whole, err := store.All(db.Clusters(ctx, ""))
		for _, cluster := range whole {
			clusters = append(clusters, cluster.Plan())
		}
		return clusters, err
	}
	summaries, err := store.All(db.ClusterSummaries(ctx))
	for _, summary := range summaries {
		clusters = append(clusters, summary.Cluster)
	}
	return clusters, err
}
