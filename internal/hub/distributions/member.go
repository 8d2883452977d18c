package distributions

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/freezes"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// This file has the steps of an apply one by one, for package sets. That takes each step for all of its distributions before the next.

// Parsed is an apply whose manifests have been read.
type Parsed struct {
	req     *towlinev1.ApplyDistributionRequest
	content *content.Content
}

// Parse checks an apply by itself, and reads its manifests. It is slow, so call it outside any transaction, and within the budget.
func (s *Service) Parse(ctx context.Context, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest) (*Parsed, error) {
	if err := checkApply(req); err != nil {
		return nil, err
	}
	given, err := s.content.Parse(ctx, user, req)
	return &Parsed{req: req, content: given}, err
}

// CheckAppliable refuses what may only be compared.
func (p *Parsed) CheckAppliable() error {
	if p.content.WithoutLookup() {
		return errWithoutLookup
	}
	if len(p.content.NotCompared()) > 0 {
		return content.ErrUnread
	}
	return nil
}

// Draft is what an apply would make of one distribution of a set.
type Draft struct {
	*draft
	// Before has no revision if the distribution is new. After gets its revision and its etag when it is stored.
	Before, After *store.Distribution
	// Fingerprint sums up its files.
	Fingerprint []byte
}

// Draft checks an apply against what is stored, but for its dependencies and a deletion that is under way.
// clusters is all of them, as the set leaves them.
func (s *Service) Draft(ctx context.Context, db store.Reader, user *towlinev1.User, p *Parsed, clusters []plan.Cluster) (*Draft, error) {
	d, err := s.draftAgainst(ctx, db, user, p.req, p.content)
	if err != nil {
		return nil, err
	}
	if err := d.warnOfExportsOn(func() ([]plan.Cluster, error) { return clusters, nil }); err != nil {
		return nil, err
	}
	if err := d.checkChange(); err != nil {
		return nil, err
	}
	fingerprint, err := d.content.Fingerprint(d.after)
	return &Draft{draft: d, Before: d.before, After: d.after, Fingerprint: fingerprint}, err
}

// IsNewRevision reports whether the apply makes a revision.
func (d *Draft) IsNewRevision() bool { return d.isNewRevision() }

// Changes reports whether the apply changes anything that the files say.
func (d *Draft) Changes() bool {
	return d.isNewRevision() || !maps.Equal(d.Before.GetLabels(), d.After.GetLabels())
}

// KeepsRollback reports whether its objects were rolled back, and stay so. A change of settings alone does not send them out again.
func (d *Draft) KeepsRollback() bool {
	return plan.ObjectsGivenUp(d.Before.Progress) && content.SameObjects(d.Before, d.After) && d.After.GetSpec().GetRollout() != nil
}

// Warnings returns what has been found so far. Storing the draft may add to that.
func (d *Draft) Warnings() []string { return d.warnings }

// NotCompared says what the caller could not decrypt.
func (d *Draft) NotCompared() []string { return d.content.NotCompared() }

// Objects identifies the objects that its files have.
func (d *Draft) Objects() plan.Objects { return d.content.Objects(d.After.GetSpec().GetNamespace()) }

// CheckDependencies checks its dependencies among all distributions, as the set leaves them.
func (d *Draft) CheckDependencies(all []*store.Distribution) error {
	return d.checkDependenciesAmong(all)
}

// BuildVariants applies its overrides for its targets, before the write lock is taken. A later draft of the same [Parsed] has them.
func (d *Draft) BuildVariants(clusters []plan.Cluster) error {
	if !d.isNewRevision() || len(d.After.GetOverrides()) == 0 {
		return nil
	}
	compiled, err := d.After.Plan()
	if err != nil {
		return err
	}
	targets := slices.DeleteFunc(slices.Clone(clusters), func(cluster plan.Cluster) bool { return !compiled.Wants(cluster) })
	return d.content.BuildVariants(d.After, targets)
}

// Store stores the distribution and any new revision. It assigns nothing.
func (d *Draft) Store(ctx context.Context, tx *txn.Tx) error { return storeDraft(ctx, tx, d.draft) }

// Roll assigns a stored draft to every cluster, and takes its rollout as far as it can go.
// A person who overrules also has it try again the objects that were rolled back.
func (s *Service) Roll(ctx context.Context, tx *txn.Tx, d *Draft, undecided delivery.Undecided, pastFreezes []string) error {
	d.undecided = undecided
	if err := s.beginRollout(ctx, tx, d.draft, rollouts.Options{IgnoreWindow: d.req.GetIgnoreWindow()}); err != nil {
		return err
	}
	if undecided == delivery.Overrule && plan.ObjectsGivenUp(d.After.Progress) {
		if err := rollouts.ResumeIn(ctx, tx, d.After); err != nil {
			return err
		}
	}
	if err := freezes.Pass(ctx, tx, d.user, d.After, pastFreezes); err != nil {
		return err
	}
	if _, err := s.assign(ctx, tx, d.draft); err != nil {
		return err
	}
	if _, err := s.rollouts.Advance(ctx, tx, d.After); err != nil || !d.isNewRevision() {
		return err
	}
	return s.deleteOldRevisions(ctx, tx, d.After)
}

// Prune starts to take a distribution off its clusters.
func (s *Service) Prune(
	ctx context.Context, tx *txn.Tx, user *towlinev1.User, dist *store.Distribution, undecided delivery.Undecided, pastFreezes []string,
) error {
	if err := freezes.Pass(ctx, tx, user, dist, pastFreezes); err != nil {
		return err
	}
	if dist.GetDeleteTime() == nil {
		dist.DeleteTime = timestamppb.New(tx.Now)
	}
	dist.Etag = tx.Etag()
	decision := delivery.Decision{Scope: access.ScopeOf(user), Undecided: undecided}
	if _, err := s.removeEverywhere(ctx, tx, dist, decision, false); err != nil {
		return err
	}
	s.delivery.Planner(tx).FinishDeletionIfDone(dist.GetName())
	return tx.PutDistribution(ctx, dist)
}

// CountTargets counts the clusters in a scope that are to have a distribution, and warns of likely typos.
func CountTargets(dist *store.Distribution, clusters []plan.Cluster, scope plan.Scope) (count int32, warnings []string, _ error) {
	compiled, err := dist.Plan()
	if err != nil {
		return 0, nil, err
	}
	count, warnings = countTargets(dist, compiled, clusters, scope)
	return count, warnings, nil
}

// DiffDraft returns the change to a draft's settings, as hunks, and the changes to its objects on some clusters.
func (s *Service) DiffDraft(ctx context.Context, d *Draft, targets []content.DiffTarget) (string, []*content.DiffGroup, error) {
	hunks, err := d.diffSettings()
	if err != nil {
		return "", nil, err
	}
	groups, err := s.content.Diff(ctx, d.Before, d.After, d.content, targets)
	return hunks, groups, err
}
