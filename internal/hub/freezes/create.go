package freezes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/text"
)

// RevisionCheck refuses a revision of a distribution that a user may not send to clusters.
type RevisionCheck func(ctx context.Context, db store.Reader, user *towlinev1.User, dist *store.Distribution, revision int64) error

// Create makes a freeze or a pin.
func (s *Service) Create(
	ctx context.Context, user *towlinev1.User, req *towlinev1.CreateFreezeRequest, checkRevision RevisionCheck,
) (resp *towlinev1.CreateFreezeResponse, err error) {
	err = s.db.UpdateWith(ctx, txn.Options{Author: user.GetName(), DryRun: req.GetValidateOnly()}, func(tx *txn.Tx) error {
		wanted, err := newFreeze(user, req.GetFreeze(), tx.Now)
		if err != nil {
			return err
		}
		resp, err = s.create(ctx, tx, user, wanted, checkRevision)
		return err
	})
	return resp, err
}

func (s *Service) create(
	ctx context.Context, tx *txn.Tx, user *towlinev1.User, wanted *towlinev1.Freeze, checkRevision RevisionCheck,
) (*towlinev1.CreateFreezeResponse, error) {
	if err := checkRoom(ctx, tx, user, wanted.GetName()); err != nil {
		return nil, err
	}
	uid, err := findPinned(ctx, tx, user, wanted, checkRevision)
	if err != nil {
		return nil, err
	}
	started := !wanted.GetStartTime().AsTime().After(tx.Now)
	stored := &storev1.Freeze{Freeze: wanted, Id: tx.Stamp().GetCounter(), DistributionUid: uid, Started: started}
	freeze := plan.CompileFreeze(stored)
	clusters, err := coveredClusters(ctx, tx.Reader, freeze)
	if err != nil {
		return nil, err
	}
	if err := checkNamedClusters(user, wanted, clusters); err != nil {
		return nil, err
	}
	if err := s.checkOtherPins(ctx, tx, freeze, uid, clusters); err != nil {
		return nil, err
	}
	warnings, err := s.warnOfMistakes(ctx, tx, user, freeze, clusters)
	if err != nil {
		return nil, err
	}
	if err := tx.PutFreeze(ctx, stored); err != nil {
		return nil, err
	}
	record(tx, freeze, "FreezeCreated", "created "+freeze.Describe())
	audit.Changed(tx, audit.Target{}, audit.Diff(nil, wanted))
	if _, err := s.replan(ctx, tx, freeze); err != nil {
		return nil, err
	}
	return &towlinev1.CreateFreezeResponse{Freeze: view(freeze, len(clusters), tx.Now), Warnings: warnings}, nil
}

// checkRoom refuses a name that is taken, and a freeze beyond the limits.
func checkRoom(ctx context.Context, tx *txn.Tx, user *towlinev1.User, name string) error {
	_, err := tx.Freeze(ctx, name)
	if err == nil {
		return status.Errorf(codes.AlreadyExists, "there is a freeze %s already; pick another name, since freezes stack", name)
	}
	if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	all, err := tx.CountFreezes(ctx, "")
	if err != nil {
		return err
	}
	if all >= maxFreezes {
		return status.Errorf(codes.FailedPrecondition, "the hub has %d freezes, which is the limit; delete some", maxFreezes)
	}
	own, err := tx.CountFreezes(ctx, user.GetName())
	if err == nil && own >= maxPerAuthor && !isAdmin(user) {
		return status.Errorf(codes.FailedPrecondition, "you have %d freezes, which is the limit; delete some", maxPerAuthor)
	}
	return err
}

// findPinned returns the UID of a pin's distribution, if the user may change that and send the revision.
func findPinned(ctx context.Context, tx *txn.Tx, user *towlinev1.User, freeze *towlinev1.Freeze, check RevisionCheck) (string, error) {
	if freeze.GetRevision() == 0 {
		return "", nil
	}
	name := freeze.GetDistributions()[0]
	dist, err := tx.Distribution(ctx, name)
	switch {
	case err != nil:
		return "", request.LookupError(err, "distribution", name)
	case !dist.Within(access.ScopeOf(user)):
		return "", request.NotFound("distribution", name)
	case dist.GetDeleteTime() != nil:
		return "", status.Errorf(codes.FailedPrecondition, "%s is being deleted", name)
	}
	return dist.GetUid(), check(ctx, tx.Reader, user, dist, freeze.GetRevision())
}

// checkNamedClusters refuses a name that is none of a scoped user's clusters, since the freeze would not cover it.
// Any other user may name a cluster that has yet to join.
func checkNamedClusters(user *towlinev1.User, freeze *towlinev1.Freeze, covered []plan.Cluster) error {
	if missing := missingClusters(freeze, covered); len(missing) > 0 && user.GetClusterSelector() != "" {
		return request.NotFound("cluster", missing[0])
	}
	return nil
}

// missingClusters returns the clusters that a freeze names, and does not cover.
func missingClusters(freeze *towlinev1.Freeze, covered []plan.Cluster) []string {
	return slices.DeleteFunc(slices.Clone(freeze.GetTargets().GetClusterNames()), func(name string) bool {
		return slices.ContainsFunc(covered, func(cluster plan.Cluster) bool { return cluster.Name == name })
	})
}

// rivals returns the freezes that would cover a pin's distribution on some of its clusters, at the same time.
func (s *Service) rivals(ctx context.Context, tx *txn.Tx, pin *plan.Freeze, clusters []plan.Cluster) (found []*plan.Freeze, _ error) {
	if !pin.IsPin() {
		return nil, nil
	}
	dist, err := tx.Distribution(ctx, pin.GetDistributions()[0])
	if err != nil {
		return nil, err
	}
	freezes, err := s.delivery.Planner(tx).Freezes(ctx)
	if err != nil {
		return nil, err
	}
	for _, other := range freezes.All {
		meets := other.Overlaps(pin) && other.CoversDistribution(dist.GetName(), dist.GetNamespaces())
		if meets && slices.ContainsFunc(clusters, other.CoversCluster) {
			found = append(found, other)
		}
	}
	return found, nil
}

// checkOtherPins refuses a pin that would name a second revision for some cluster.
func (s *Service) checkOtherPins(ctx context.Context, tx *txn.Tx, pin *plan.Freeze, uid string, clusters []plan.Cluster) error {
	rivals, err := s.rivals(ctx, tx, pin, clusters)
	for _, other := range rivals {
		if other.Pins(uid) && other.GetRevision() != pin.GetRevision() {
			cluster := clusters[slices.IndexFunc(clusters, other.CoversCluster)]
			return status.Errorf(codes.FailedPrecondition, "%s keeps %s on revision %d; delete that first, or leave the cluster out",
				other.Title(), cluster.Name, other.GetRevision())
		}
	}
	return err
}

// warnOfMistakes returns what is allowed in a new freeze, and may not be meant.
func (s *Service) warnOfMistakes(
	ctx context.Context, tx *txn.Tx, user *towlinev1.User, freeze *plan.Freeze, clusters []plan.Cluster,
) (warnings []string, _ error) {
	if missing := missingClusters(freeze.Freeze, clusters); len(missing) > 0 {
		warnings = append(warnings, "there is no cluster named "+text.List(missing)+" yet")
	} else if len(clusters) == 0 {
		warnings = append(warnings, "it covers no cluster yet")
	}
	unknown, err := unknownDistributions(ctx, tx.Reader, user, freeze)
	if err != nil {
		return nil, err
	}
	for _, name := range unknown {
		warnings = append(warnings, "there is no distribution named "+name+" that you can read")
	}
	if user.GetGrant() != "" && !CoversAllOf(user, freeze.GetTargets()) {
		warnings = append(warnings, fmt.Sprintf("it covers only what the grant %s reaches (%s); --grant picks another",
			user.GetGrant(), access.DescribeRights(user)))
	}
	rivals, err := s.rivals(ctx, tx, freeze, clusters)
	for _, other := range rivals {
		if !other.IsPin() || other.GetRevision() != freeze.GetRevision() {
			return append(warnings, fmt.Sprintf("clusters that do not have revision %d move to it only after %s",
				freeze.GetRevision(), other.Describe())), err
		}
	}
	return warnings, err
}

// unknownDistributions returns the names in a freeze that its author knows no distribution of.
func unknownDistributions(ctx context.Context, db store.Reader, user *towlinev1.User, freeze *plan.Freeze) (unknown []string, _ error) {
	if len(freeze.GetDistributions()) == 0 {
		return nil, nil
	}
	v, err := newViewer(ctx, db, user, []*plan.Freeze{freeze})
	if err != nil {
		return nil, err
	}
	for _, name := range freeze.GetDistributions() {
		_, err := db.Distribution(ctx, name)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if err != nil || !v.knows(name) {
			unknown = append(unknown, name)
		}
	}
	return unknown, nil
}

// CoversAllOf reports whether a user's freeze of some targets would cover every distribution on all of them.
// Clusters that it names always are, or it is refused.
func CoversAllOf(user *towlinev1.User, targets *towlinev1.Targets) bool {
	if len(targets.GetClusterNames()) > 0 {
		return len(user.GetNamespaces()) == 0
	}
	return access.ScopeOf(user).Covers(plan.ScopeOf(targets.GetClusterSelector()))
}
