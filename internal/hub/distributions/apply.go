package distributions

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/freezes"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/text"
)

// maxApplyTries bounds how often an apply with charts starts again, because another apply came between.
const maxApplyTries = 3

// Apply creates a distribution or changes it.
func (s *Service) Apply(
	ctx context.Context, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest,
) (resp *towlinev1.ApplyDistributionResponse, err error) {
	for range maxApplyTries {
		resp, err = s.applyOnce(ctx, user, req)
		if !errors.Is(err, content.ErrBasisChanged) {
			break
		}
	}
	return resp, err
}

// applyOnce is one try at [Service.Apply].
func (s *Service) applyOnce(
	ctx context.Context, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest,
) (resp *towlinev1.ApplyDistributionResponse, err error) {
	if err := checkApply(req); err != nil {
		return nil, err
	}
	given, err := s.content.Parse(ctx, user, req)
	if err != nil {
		return nil, err
	}
	if len(given.NotCompared()) > 0 {
		return nil, content.ErrUnread
	}
	if given.WithoutLookup() {
		return nil, errWithoutLookup
	}
	if given, err = s.buildVariants(ctx, user, req, given); err != nil {
		return nil, err
	}
	err = s.db.UpdateWith(ctx, txn.Options{Author: user.GetName(), DryRun: req.GetValidateOnly()}, func(tx *txn.Tx) error {
		d, err := s.newDraft(ctx, tx.Reader, user, req, given)
		if err != nil {
			return err
		}
		if err := s.recordAlone(ctx, tx, d); err != nil {
			return err
		}
		all, err := s.commit(ctx, tx, d, rollouts.Options{IgnoreWindow: req.GetIgnoreWindow()})
		if err != nil {
			return err
		}
		resp, err = s.describeApply(ctx, tx, d, all)
		return err
	})
	return resp, err
}

// commit stores a draft with all that follows from it. It returns all clusters.
func (s *Service) commit(ctx context.Context, tx *txn.Tx, d *draft, options rollouts.Options) ([]plan.Cluster, error) {
	if err := storeDraft(ctx, tx, d); err != nil {
		return nil, err
	}
	if err := s.beginRollout(ctx, tx, d, options); err != nil {
		return nil, err
	}
	if err := freezes.Pass(ctx, tx, d.user, d.after, d.req.GetPastFreezes()); err != nil {
		return nil, err
	}
	all, err := s.assign(ctx, tx, d)
	if err != nil {
		return nil, err
	}
	if _, err := s.rollouts.Advance(ctx, tx, d.after); err != nil {
		return nil, err
	}
	return all, s.deleteOldRevisions(ctx, tx, d.after)
}

// storeDraft stores the distribution if anything of it changes, and its revision if that is new.
func storeDraft(ctx context.Context, tx *txn.Tx, d *draft) error {
	dist := d.after
	recordScopeAndDeletion(tx, d)
	recordTeam(tx, d)
	switch {
	case d.isNewRevision():
		dist.Revision++
		if err := d.setLastRestart(ctx, tx.Reader); err != nil {
			return err
		}
		recordRevision(tx, d)
	case !maps.Equal(d.before.GetLabels(), dist.GetLabels()):
		tx.Event(about(dist.GetName()), "DistributionUpdated", "labels changed")
	case d.before.GetSourceRevision() != dist.GetSourceRevision() || d.before.GetSync() != dist.GetSync():
		return tx.PutDistribution(ctx, dist) // Nothing that a user has said changes, so the etag stays.
	default:
		return nil
	}
	auditChanges(tx, d)
	dist.CreateTime = cmp.Or(dist.GetCreateTime(), timestamppb.New(tx.Now))
	dist.Etag = tx.Etag()
	if err := tx.PutDistribution(ctx, dist); err != nil {
		return err
	}
	if !d.isNewRevision() {
		return nil
	}
	return storeRevision(ctx, tx, d)
}

func recordRevision(tx *txn.Tx, d *draft) {
	subject, number := about(d.after.GetName()), d.after.GetRevision()
	if d.kind == restartDraft {
		tx.Event(subject, "RolloutRestarted", "revision %d restarts the workloads", number)
		return
	}
	tx.Event(subject, "DistributionApplied", "revision %d, with %s", number, text.Count(d.after.GetObjectCount(), "object"))
}

// storeRevision stores a draft's new revision, with its content.
func storeRevision(ctx context.Context, tx *txn.Tx, d *draft) error {
	dist := d.after
	if err := d.content.Store(tx); err != nil {
		return err
	}
	err := tx.AddRevision(ctx, dist.GetName(), dist.Content, &towlinev1.Revision{
		Number:         dist.GetRevision(),
		Spec:           dist.GetSpec(),
		Overrides:      dist.GetOverrides(),
		Charts:         dist.GetCharts(),
		ContentDigest:  hex.EncodeToString(dist.Content),
		ObjectCount:    dist.GetObjectCount(),
		Author:         tx.Author,
		CreateTime:     timestamppb.New(tx.Now),
		Note:           d.req.GetNote(),
		SourceRevision: d.req.GetSource().GetRevision(),
		Restart:        d.kind == restartDraft,
		LastRestart:    dist.GetLastRestart(),
	})
	if err != nil {
		return err
	}
	if d.kind == restartDraft { // An older hub may have worked them out, and they must stay as they are.
		return tx.CopyVariants(ctx, dist.GetName(), d.before.GetRevision(), dist.GetRevision())
	}
	return d.content.StoreVariants(ctx, tx, dist)
}

// recordScopeAndDeletion records what an apply changes besides the revision.
func recordScopeAndDeletion(tx *txn.Tx, d *draft) {
	name := d.after.GetName()
	if d.before.GetDeleteTime() != nil {
		tx.Event(about(name), "DeletionCalledOff", "applied again, so it is no longer being deleted")
	}
	if d.before.GetScope() != d.after.GetScope() {
		tx.Event(about(name), "ScopeChanged", "its scope is now %s", cmp.Or(d.after.GetScope(), "the whole fleet"))
	}
}

func (s *Service) beginRollout(ctx context.Context, tx *txn.Tx, d *draft, options rollouts.Options) error {
	switch {
	case d.isNewRevision():
		return s.rollouts.Begin(ctx, tx, d.before, d.after, options)
	case options.IgnoreWindow:
		return rollouts.IgnoreWindow(ctx, tx, d.after)
	}
	return nil
}

// assign works out what every cluster is to have, and stores that unless a guard refuses it. It returns all clusters.
func (s *Service) assign(ctx context.Context, tx *txn.Tx, d *draft) ([]plan.Cluster, error) {
	dist := d.after
	planner := s.delivery.Planner(tx)
	decision := delivery.Decision{Scope: d.scope, IgnoreWindow: d.req.GetIgnoreWindow(), Undecided: d.undecided}
	all, changes, err := planner.PlanDistribution(ctx, dist, decision)
	if err != nil {
		return nil, err
	}
	warnings, err := checkEachTarget(ctx, planner, dist, all)
	if err != nil {
		return nil, err
	}
	ofAgents, err := warnOfOlderAgents(ctx, tx.Reader, dist, d.content)
	if err != nil {
		return nil, err
	}
	d.warnings = slices.Concat(d.warnings, warnings, ofAgents, freezes.Warnings(changes))
	if err := d.warnOfMissingWindows(all); err != nil {
		return nil, err
	}
	if err := planner.Store(ctx, changes...); err != nil {
		return nil, err
	}
	if err := planner.CheckRemovals(d.req.GetMaxRemovals()); err != nil {
		return nil, err
	}
	for _, change := range changes {
		if d.req.GetIgnoreWindow() && change.Hastens() {
			d.hastened++
		}
	}
	if !d.isNewRevision() {
		describeRepeat(tx, d, changes)
	}
	return all, nil
}

// describeRepeat says what came of applying the newest revision again.
func describeRepeat(tx *txn.Tx, d *draft, changes []delivery.Change) {
	name, number := d.after.GetName(), d.after.GetRevision()
	if slices.ContainsFunc(changes, delivery.Change.Differs) {
		tx.Event(about(name), "DistributionApplied", "revision %d applied again, over what was held or waiting", number)
	}
	if plan.GivenUp(d.after.Progress) {
		d.warn("revision %d was rolled back, and stays so; `towline rollout resume %s` tries it again", number, name)
	}
}

// deleteOldRevisions spares all from the last that completed on, since a cluster may yet be sent to any of those.
func (s *Service) deleteOldRevisions(ctx context.Context, tx *txn.Tx, dist *store.Distribution) error {
	completed := dist.Progress.GetRollout().GetCompletedRevision()
	through := min(dist.GetRevision()-s.keepRevisions, completed-1)
	return tx.DeleteRevisions(ctx, dist.GetName(), through)
}

func (s *Service) describeApply(
	ctx context.Context, tx *txn.Tx, d *draft, all []plan.Cluster,
) (*towlinev1.ApplyDistributionResponse, error) {
	planner := s.delivery.Planner(tx)
	compiled, err := planner.Compile(d.after)
	if err != nil {
		return nil, err
	}
	count, warnings := countTargets(d.after, compiled, all, d.scope)
	view, err := View(ctx, tx.Reader, d.after, d.scope)
	if err != nil {
		return nil, err
	}
	return &towlinev1.ApplyDistributionResponse{
		Distribution:    view,
		NewRevision:     d.isNewRevision(),
		TargetCount:     count,
		RemovedClusters: planner.RemovedFrom(d.after.GetName()),
		HastenedCount:   d.hastened,
		Warnings:        slices.Concat(d.warnings, warnings),
	}, nil
}
