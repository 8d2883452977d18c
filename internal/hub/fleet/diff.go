package fleet

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/revision"
)

// maxDiffBytes bounds the diffs of all groups together, which are held until the groups are known.
const maxDiffBytes = 128 << 20

var errDiffTooLarge = status.Error(codes.ResourceExhausted, "the diff is over 128 MiB; look at one cluster with `towline render`")

// differ sorts clusters into groups that get the same change.
type differ struct {
	before, after *edition
	// changes has the objects that differ between two variants, either of which may be nil for none.
	changes map[[2]*tasting][]change
	// A group is found by what went into its diff, or failing that, by what came out.
	byInput, byOutput map[[sha256.Size]byte]*diffGroup
	groups            []*diffGroup
	size              int
}

// change is one object before and after. Either may be nil.
type change struct{ before, after *storev1.Item }

type diffGroup struct {
	*towlinev1.DiffGroup
	objects []*towlinev1.ObjectDiff
}

// Diff returns what an apply would change.
func (f *Fleet) Diff(ctx context.Context, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest) ([]*towlinev1.DiffDistributionResponse, error) {
	p, err := f.preview(ctx, user, req)
	if err != nil {
		return nil, err
	}
	current, err := assignmentsBy(ctx, f.Store.Reader, aboutDistribution(req.GetName()), (*towlinev1.Delivery).GetCluster)
	if err != nil {
		return nil, err
	}
	parts, err := f.diff(ctx, p, ScopeOf(user), func(c plan.Cluster) standing {
		a := current[c.Name]
		return standing{has: a.Present(), held: a.Present() && a.Held != nil}
	})
	if err != nil {
		return nil, err
	}
	if summary := parts[0].GetSummary(); len(summary.GetLostClusters()) > int(req.GetMaxRemovals()) {
		summary.Warnings = append(summary.Warnings, fmt.Sprintf("the apply would need --max-removals %d", len(summary.GetLostClusters())))
	}
	return parts, nil
}

// DiffRevisions returns how two revisions of a distribution differ.
func (f *Fleet) DiffRevisions(ctx context.Context, scope plan.Scope, dist *store.Distribution, req *towlinev1.DiffRevisionsRequest) ([]*towlinev1.DiffDistributionResponse, error) {
	load := func(number int64) (*store.Distribution, error) {
		revision, content, err := f.Store.Revision(ctx, dist.GetName(), number)
		if errors.Is(err, store.ErrNotFound) {
			err = noRevision(dist.GetName(), number)
		}
		return &store.Distribution{Content: content, Distribution: &towlinev1.Distribution{
			Name: dist.GetName(), Scope: dist.GetScope(), Spec: revision.GetSpec(), Overrides: revision.GetOverrides(),
		}}, err
	}
	from, to := req.GetFromRevision(), cmp.Or(req.GetToRevision(), dist.GetRevision())
	if from == 0 && to == 1 {
		return nil, status.Errorf(codes.FailedPrecondition, "revision 1 of %s has none before it to compare with", dist.GetName())
	}
	after, afterErr := load(to)
	before, beforeErr := load(cmp.Or(from, to-1))
	planned, planErr := before.Plan()
	if err := cmp.Or(afterErr, beforeErr, planErr); err != nil {
		return nil, err
	}
	was := func(c plan.Cluster) standing { return standing{has: planned.Wants(c)} }
	if req.GetAsUndo() {
		before.Spec, after.Spec = undoneSpec(dist, before), undoneSpec(dist, after)
		current, err := assignmentsBy(ctx, f.Store.Reader, aboutDistribution(dist.GetName()), (*towlinev1.Delivery).GetCluster)
		if err != nil {
			return nil, err
		}
		was = func(c plan.Cluster) standing {
			a := current[c.Name]
			if !a.Present() {
				return standing{elsewhere: true}
			}
			at := protocol.RevisionAt(a.Delivery)
			return standing{has: at != 0, held: a.Held != nil, elsewhere: cmp.Or(at, dist.GetRevision()) != cmp.Or(from, to-1)}
		}
	}
	content, err := storedContent(newShelf(ctx, f.Store.Reader, f.Vault), after)
	if err != nil {
		return nil, err
	}
	return f.diff(ctx, &proposal{before: before, after: after, content: content}, scope, was)
}

func noRevision(name string, number int64) error {
	return rpcerr.NotFound("the hub keeps no revision %d of %[2]s; `towline rollout history %[2]s` lists them", number, name)
}

// standing says whether a cluster has a distribution before a change, and whether that is Held. One
// that is elsewhere has another revision, and is left out.
type standing struct{ has, held, elsewhere bool }

type baseline func(plan.Cluster) standing

// diff returns the summary of a proposal, and then its groups.
func (f *Fleet) diff(ctx context.Context, p *proposal, scope plan.Scope, was baseline) ([]*towlinev1.DiffDistributionResponse, error) {
	release, err := f.takeSlot(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	held, err := storedContent(p.content.blobs, p.before)
	if err != nil {
		return nil, err
	}
	d := &differ{
		before: newEdition(p.before, held), after: newEdition(p.after, p.content), changes: map[[2]*tasting][]change{},
		byInput: map[[sha256.Size]byte]*diffGroup{}, byOutput: map[[sha256.Size]byte]*diffGroup{},
	}
	summary, err := d.compare(ctx, f.Store.Reader, scope, was)
	if err != nil {
		return nil, err
	}
	if summary.Settings, err = revision.Hunks(settings(p.before), settings(p.after)); err != nil {
		return nil, err
	}
	summary.Changed = p.revises() || summary.GetSettings() != "" || len(summary.GetHeldClusters()) > 0
	summary.Warnings = append(p.warnings, summary.Warnings...)
	parts := []*towlinev1.DiffDistributionResponse{{Part: &towlinev1.DiffDistributionResponse_Summary{Summary: summary}}}
	for _, group := range d.groups {
		if len(group.objects) > 0 || group.GetProblem() != "" && summary.GetChanged() {
			parts = append(parts, &towlinev1.DiffDistributionResponse{Part: &towlinev1.DiffDistributionResponse_Group{Group: group.DiffGroup}})
		}
		for _, object := range group.objects {
			parts = append(parts, &towlinev1.DiffDistributionResponse{Part: &towlinev1.DiffDistributionResponse_Object{Object: object}})
		}
	}
	return parts, nil
}

// settings returns all that a user says about a distribution but its content.
func settings(dist *store.Distribution) map[string]any {
	data, _ := protojson.Marshal(&towlinev1.Distribution{Labels: dist.GetLabels(), Spec: dist.GetSpec(), Overrides: dist.GetOverrides()}) // It was read as valid.
	fields, _ := manifest.Decode(data)
	return fields
}

// compare goes over the clusters in a scope.
func (d *differ) compare(ctx context.Context, db store.Reader, scope plan.Scope, was baseline) (*towlinev1.DiffSummary, error) {
	planned, planErr := d.after.dist.Plan()
	clusters, clustersErr := planClusters(ctx, db, &towlinev1.DistributionSpec{Substitute: d.before.dist.GetSpec().GetSubstitute() || d.after.dist.GetSpec().GetSubstitute()})
	_, warnings, targetsErr := reviewTargets(clusters, d.after.dist, scope)
	if err := cmp.Or(planErr, clustersErr, targetsErr); err != nil {
		return nil, err
	}
	summary := &towlinev1.DiffSummary{Warnings: warnings}
	for _, cluster := range clusters {
		stands := was(cluster)
		has, wanted := stands.has, planned.Wants(cluster)
		switch {
		case stands.elsewhere || !scope.Has(cluster.Labels) || !has && !wanted:
			continue
		case !has:
			summary.GainedClusters = append(summary.GainedClusters, cluster.Name)
		case !wanted:
			summary.LostClusters = append(summary.LostClusters, cluster.Name)
		}
		if stands.held {
			summary.HeldClusters = append(summary.HeldClusters, cluster.Name)
		}
		group, err := d.groupOf(cluster, has, wanted)
		if err := cmp.Or(asInvalid(cluster.Name, err), ctx.Err()); err != nil {
			return nil, err
		}
		group.Clusters = append(group.Clusters, cluster.Name)
	}
	if len(d.groups) > 0 {
		return summary, nil
	}
	plain := func(e *edition) *tasting { return &tasting{items: e.content.recipe.GetBase().GetItems()} }
	_, err := d.group(d.changesOf(plain(d.before), plain(d.after)), nil, nil)
	return summary, err
}

func (d *differ) groupOf(cluster plan.Cluster, has, wanted bool) (*diffGroup, error) {
	var (
		variants [2]*tasting
		holds    [2]*agentv1.Hold
	)
	for i, e := range []*edition{d.before, d.after} {
		if []bool{has, wanted}[i] {
			variant, err := e.variant(e.selector(cluster.Labels))
			if err != nil {
				return nil, err
			}
			variants[i], holds[i] = variant, holdOf(e.dist.GetSpec(), variant.needs, cluster)
		}
	}
	if wanted && variants[1].flaw != nil {
		return nil, variants[1].flaw
	}
	if _, known := d.changes[variants]; !known {
		d.changes[variants] = d.changesOf(variants[0], variants[1])
	}
	changes, input := d.changes[variants], sha256.New()
	_, _ = fmt.Fprintf(input, "%p %p %q", variants[0], variants[1], holds[1].GetProblem())
	for _, c := range changes {
		for i, item := range []*storev1.Item{c.before, c.after} {
			for _, need := range item.GetNeeds() {
				value := holds[i].GetValues()[need.GetPath()]
				_, _ = fmt.Fprintf(input, " %T %q %t", value.GetKind(), manifest.Format(value), holds[i].GetSecrets()[need.GetPath()] == nil)
			}
		}
	}
	key := [sha256.Size]byte(input.Sum(nil))
	var err error
	if d.byInput[key] == nil {
		d.byInput[key], err = d.group(changes, holds[0], holds[1])
	}
	return d.byInput[key], err
}

// changesOf returns the objects that may differ for a cluster between two variants.
func (d *differ) changesOf(before, after *tasting) (changes []change) {
	byKey := func(t *tasting, spec *towlinev1.DistributionSpec) map[manifest.Key]*storev1.Item {
		items := map[manifest.Key]*storev1.Item{}
		for _, item := range cmp.Or(t, &tasting{}).items {
			key := revision.Key(item)
			if key.Namespace == cmp.Or(spec.GetNamespace(), "default") {
				key.Namespace = ""
			}
			items[key] = item
		}
		return items
	}
	was, is := byKey(before, d.before.dist.GetSpec()), byKey(after, d.after.dist.GetSpec())
	resubstituted := d.before.dist.GetSpec().GetSubstitute() != d.after.dist.GetSpec().GetSubstitute()
	for _, key := range slices.SortedFunc(maps.Keys(sets.KeySet(was).Union(sets.KeySet(is))), manifest.Key.Compare) {
		if !bytes.Equal(was[key].GetDigest(), is[key].GetDigest()) || resubstituted && len(is[key].GetNeeds()) > 0 {
			changes = append(changes, change{was[key], is[key]})
		}
	}
	return changes
}

// group works a diff out, and returns the group that has it.
func (d *differ) group(changes []change, before, after *agentv1.Hold) (*diffGroup, error) {
	group, output, size := &diffGroup{DiffGroup: &towlinev1.DiffGroup{Problem: after.GetProblem()}}, sha256.New(), 0
	_, _ = fmt.Fprintf(output, "%q", group.GetProblem())
	for _, c := range changes {
		diff, err := revision.Diff(revision.Shown{Item: c.before, Hold: before}, revision.Shown{Item: c.after, Hold: after}, d.after.content.blobs)
		if err != nil {
			return nil, err
		} else if diff != nil {
			group.objects, size = append(group.objects, diff), size+proto.Size(diff)
			_, _ = fmt.Fprint(output, diff.GetObject(), "\x00", diff.GetHunks(), "\x00")
		}
		if size > maxDiffBytes {
			return nil, errDiffTooLarge
		}
	}
	key := [sha256.Size]byte(output.Sum(nil))
	if d.byOutput[key] == nil {
		d.byOutput[key], d.groups = group, append(d.groups, group)
		if d.size += size; d.size > maxDiffBytes {
			return nil, errDiffTooLarge
		}
	}
	return d.byOutput[key], nil
}
