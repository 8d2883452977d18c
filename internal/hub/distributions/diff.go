package distributions

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/freezes"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// Diff is what a change to a distribution does to its clusters.
type Diff struct {
	Summary *towlinev1.DiffSummary
	Groups  []*content.DiffGroup
}

// startingPoint is what a cluster has before a change.
type startingPoint struct {
	// has says that it has the distribution, and held that its delivery is Held.
	has, held bool
	// skip leaves the cluster out, since it has another revision than the one that is compared.
	skip bool
}

// Diff returns what an apply would change.
func (s *Service) Diff(ctx context.Context, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest) (Diff, error) {
	d, err := s.preview(ctx, user, req)
	if err != nil {
		return Diff{}, err
	}
	assignments, err := delivery.ByCluster(ctx, s.db.Store.Reader, req.GetName())
	if err != nil {
		return Diff{}, err
	}
	diff, err := s.diff(ctx, d, func(cluster plan.Cluster) startingPoint {
		a := assignments[cluster.Name]
		return startingPoint{has: a.Present(), held: a.Present() && a.Held != nil}
	})
	if err != nil {
		return Diff{}, err
	}
	if lost := len(diff.Summary.GetLostClusters()); lost > int(req.GetMaxRemovals()) {
		diff.Summary.Warnings = append(diff.Summary.Warnings, fmt.Sprintf("the apply would need --max-removals %d", lost))
	}
	db := s.db.Store.Reader
	if err := freezes.CheckPass(ctx, db, user, req.GetPastFreezes()); freezes.IsRefusal(err) {
		diff.Summary.Warnings = append(diff.Summary.Warnings, "the apply would be refused: "+status.Convert(err).Message())
	} else if err != nil {
		return Diff{}, err
	}
	_, err = checkNotStale(ctx, db, NewLineage(db, req.GetSource()), req.GetName())
	if rpcerr.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_STALE_SOURCE {
		diff.Summary.Warnings = append(diff.Summary.Warnings, "the apply would be refused: "+status.Convert(err).Message())
		return diff, nil
	}
	return diff, err
}

// DiffRevisions returns how two revisions of a distribution differ.
func (s *Service) DiffRevisions(
	ctx context.Context, scope plan.Scope, dist *store.Distribution, req *towlinev1.DiffRevisionsRequest,
) (Diff, error) {
	to := cmp.Or(req.GetToRevision(), dist.GetRevision())
	if req.GetFromRevision() == 0 && to == 1 {
		return Diff{}, status.Errorf(codes.FailedPrecondition, "revision 1 of %s has none before it to compare with", dist.GetName())
	}
	from := cmp.Or(req.GetFromRevision(), to-1)
	d, err := s.betweenRevisions(ctx, scope, dist, from, to)
	if err != nil {
		return Diff{}, err
	}
	if req.GetAsUndo() {
		return s.diffUndo(ctx, dist, d)
	}
	compiled, err := d.before.Plan()
	if err != nil {
		return Diff{}, err
	}
	return s.diff(ctx, d, func(cluster plan.Cluster) startingPoint { return startingPoint{has: compiled.Wants(cluster)} })
}

func (s *Service) betweenRevisions(ctx context.Context, scope plan.Scope, dist *store.Distribution, from, to int64) (*draft, error) {
	db := s.db.Store.Reader
	after, err := readRevision(ctx, db, dist, to)
	if err != nil {
		return nil, err
	}
	before, err := readRevision(ctx, db, dist, from)
	if err != nil {
		return nil, err
	}
	objects, err := s.content.Blobs(ctx, db).Load(after)
	if err != nil {
		return nil, err
	}
	return &draft{scope: scope, before: before, after: after, content: objects}, nil
}

// diffUndo compares two revisions as an undo would: with the newest targets, on the clusters that have the first of them.
func (s *Service) diffUndo(ctx context.Context, dist *store.Distribution, d *draft) (Diff, error) {
	d.before.Spec = specAfterUndo(dist, d.before)
	d.after.Spec = specAfterUndo(dist, d.after)
	assignments, err := delivery.ByCluster(ctx, s.db.Store.Reader, dist.GetName())
	if err != nil {
		return Diff{}, err
	}
	return s.diff(ctx, d, func(cluster plan.Cluster) startingPoint {
		a := assignments[cluster.Name]
		if !a.Present() {
			return startingPoint{skip: true}
		}
		at := protocol.RevisionAt(a.Delivery)
		return startingPoint{has: at != 0, held: a.Held != nil, skip: cmp.Or(at, dist.GetRevision()) != d.before.GetRevision()}
	})
}

func (s *Service) diff(ctx context.Context, d *draft, startOf func(plan.Cluster) startingPoint) (Diff, error) {
	summary, targets, err := s.summarize(ctx, d, startOf)
	if err != nil {
		return Diff{}, err
	}
	groups, err := s.content.Diff(ctx, d.before, d.after, d.content, targets)
	if err != nil {
		return Diff{}, err
	}
	groups = slices.DeleteFunc(groups, func(group *content.DiffGroup) bool {
		hasNewProblem := group.GetProblem() != "" && summary.GetChanged()
		return len(group.Objects) == 0 && !hasNewProblem
	})
	return Diff{Summary: summary, Groups: groups}, nil
}

// summarize compares the settings, and finds the clusters that a change concerns.
func (s *Service) summarize(
	ctx context.Context, d *draft, startOf func(plan.Cluster) startingPoint,
) (summary *towlinev1.DiffSummary, targets []content.DiffTarget, _ error) {
	compiled, err := d.after.Plan()
	if err != nil {
		return nil, nil, err
	}
	substitutes := d.before.GetSpec().GetSubstitute() || d.after.GetSpec().GetSubstitute()
	all, err := delivery.AllClusters(ctx, s.db.Store.Reader, substitutes)
	if err != nil {
		return nil, nil, err
	}
	hunks, err := d.diffSettings()
	if err != nil {
		return nil, nil, err
	}
	_, warnings := countTargets(d.after, compiled, all, d.scope)
	summary = &towlinev1.DiffSummary{Settings: hunks, Warnings: slices.Concat(d.warnings, warnings), NotCompared: d.content.NotCompared()}
	for _, cluster := range all {
		start := startOf(cluster)
		target := content.DiffTarget{Cluster: cluster, Before: start.has, After: compiled.Wants(cluster)}
		if start.skip || !d.scope.Has(cluster.Labels) || !target.Before && !target.After {
			continue
		}
		targets = append(targets, target)
		listCluster(summary, target, start.held)
	}
	summary.Changed = d.isNewRevision() || hunks != "" || len(summary.GetHeldClusters()) > 0
	return summary, targets, nil
}

func listCluster(summary *towlinev1.DiffSummary, target content.DiffTarget, held bool) {
	if !target.Before {
		summary.GainedClusters = append(summary.GainedClusters, target.Name)
	}
	if !target.After {
		summary.LostClusters = append(summary.LostClusters, target.Name)
	}
	if held {
		summary.HeldClusters = append(summary.HeldClusters, target.Name)
	}
}

func (d *draft) diffSettings() (string, error) {
	return manifest.Hunks(settings(d.before), settings(d.after))
}

// settings returns all that a user says about a distribution but its content.
func settings(dist *store.Distribution) map[string]any {
	message := &towlinev1.Distribution{Labels: dist.GetLabels(), Spec: dist.GetSpec(), Overrides: dist.GetOverrides()}
	message.Charts = dist.GetCharts()
	message.Scope = dist.GetScope()
	message.Namespaces, message.Secrets = dist.GetNamespaces(), dist.GetSecrets()
	data, _ := protojson.Marshal(message) // It was read as valid.
	fields, _ := manifest.Decode(data)
	return fields
}
