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
	"github.com/towline-io/towline/internal/hub/recipe"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// menu is one revision of a distribution, with what it has come to for the clusters seen so far.
type menu struct {
	stored   *store.Distribution
	planned  plan.Distribution
	selector func(labels map[string]string) recipe.Selection
	variants map[recipe.Selection]*storev1.Variant
}

// menuOf returns the menu of a distribution as it is stored now.
func (e *edit) menuOf(stored *store.Distribution) (*menu, error) {
	if m := e.menus[stored.GetName()]; m != nil && m.stored.GetEtag() == stored.GetEtag() {
		return m, nil
	}
	planned, err := stored.Plan()
	m := &menu{stored: stored, planned: planned, selector: recipe.Selector(stored.GetOverrides()), variants: map[recipe.Selection]*storev1.Variant{}}
	e.menus[stored.GetName()] = m
	return m, err
}

// serve returns a distribution as planning needs it for one cluster.
func (e *edit) serve(ctx context.Context, m *menu, cluster plan.Cluster) (_ plan.Distribution, err error) {
	dist := m.planned
	if !dist.Wants(cluster) {
		return dist, nil
	}
	selection := m.selector(cluster.Labels)
	if m.variants[selection] == nil {
		if m.variants[selection], err = e.variant(ctx, m.stored, selection); err != nil {
			return dist, err
		}
	}
	variant := m.variants[selection]
	dist.Hold = holdOf(m.stored.GetSpec(), variant.GetNeeds(), cluster)
	dist.Hold.Content, dist.Hold.Problem = variant.GetContent(), cmp.Or(variant.GetProblem(), dist.Hold.GetProblem())
	return dist, nil
}

// holdOf returns what a cluster is told, but for the content.
func holdOf(spec *towlinev1.DistributionSpec, needs []*storev1.Need, cluster plan.Cluster) *agentv1.Hold {
	hold := &agentv1.Hold{Namespace: spec.GetNamespace(), Adopt: spec.GetAdopt(), Drift: spec.GetDrift(), Substitute: spec.GetSubstitute()}
	if hold.GetSubstitute() {
		recipe.Fill(hold, needs, cluster)
	}
	return hold
}

// variant returns what the newest revision comes to for a selection, which is worked out only once.
func (e *edit) variant(ctx context.Context, dist *store.Distribution, selection recipe.Selection) (*storev1.Variant, error) {
	if variant, err := e.Variant(ctx, dist.GetName(), dist.GetRevision(), uint64(selection)); !errors.Is(err, store.ErrNotFound) {
		return variant, err
	}
	c, err := storedContent(newShelf(ctx, e.Reader, e.vault), dist)
	if err != nil {
		return nil, err
	}
	items, err := recipe.Vary(c.recipe, dist.GetSpec(), selection, c.blobs)
	variant := &storev1.Variant{Needs: recipe.Needs(items...)}
	if flaw, ok := errors.AsType[recipe.FlawError](err); ok {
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
func reviewHolds(steps []step) (warnings []string, _ error) {
	lacking := map[string][]string{}
	for _, s := range steps {
		if !s.next.Present() || s.next.Order.GetHold().GetProblem() == "" {
			continue
		}
		cluster, hold := s.next.Delivery.GetCluster(), s.next.Order.GetHold()
		if len(hold.GetContent()) == 0 {
			return nil, invalidManifest("for the cluster %s, %s", cluster, hold.GetProblem())
		}
		lacking[hold.GetProblem()] = append(lacking[hold.GetProblem()], cluster)
	}
	for _, problem := range slices.Sorted(maps.Keys(lacking)) {
		warnings = append(warnings, fmt.Sprintf("it fails on %s: %s", text.List(lacking[problem]), problem))
	}
	return warnings, nil
}

// planClusters returns every cluster as planning needs it for a spec.
func planClusters(ctx context.Context, db store.Reader, spec *towlinev1.DistributionSpec) (clusters []plan.Cluster, _ error) {
	if spec.GetSubstitute() {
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
