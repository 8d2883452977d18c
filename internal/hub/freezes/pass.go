package freezes

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

// maxPassed is how many freezes one request can name to pass.
const maxPassed = 100

func isAdmin(user *towlinev1.User) bool { return user.GetRole() == towlinev1.Role_ROLE_ADMIN }

// mayOverrule reports whether a user may pass or delete a freeze.
func mayOverrule(user *towlinev1.User, freeze *plan.Freeze) bool {
	return isAdmin(user) || user.GetName() == freeze.GetAuthor()
}

// findOwn returns a freeze by name, if a user may do something to it that only its author or an admin may.
func findOwn(ctx context.Context, tx *txn.Tx, user *towlinev1.User, name, verb string) (*plan.Freeze, error) {
	freeze, err := find(ctx, tx.Reader, name, tx.Now)
	if err != nil || mayOverrule(user, freeze) {
		return freeze, err
	}
	v, err := newViewer(ctx, tx.Reader, user, []*plan.Freeze{freeze})
	if err != nil {
		return nil, err
	}
	if !v.sees(freeze) {
		return nil, request.NotFound("freeze", name)
	}
	return nil, status.Errorf(codes.PermissionDenied, "only its author, %s, or an admin may %s %s", freeze.GetAuthor(), verb, freeze.Title())
}

// Pass lets a distribution's newest revision past the freezes that a user names, and records that. So it does for the changes
// that wait at this moment. Call it after the revision's rollout has begun, and before the distribution is planned.
func Pass(ctx context.Context, tx *txn.Tx, user *towlinev1.User, dist *store.Distribution, names []string) error {
	if len(names) > maxPassed {
		return rpcerr.Invalid("past_freezes", "%d freezes are over the limit of %d that can be passed at once", len(names), maxPassed)
	}
	var ids []int64
	var passed []string
	for _, name := range sortedOnce(names) {
		freeze, err := findOwn(ctx, tx, user, name, "pass")
		if err != nil {
			return err
		}
		if !freeze.CoversDistribution(dist.GetName(), dist.GetNamespaces()) {
			continue // A set names its freezes for all of its distributions.
		}
		ids = append(ids, freeze.ID)
		passed = append(passed, name)
		tx.Warn(store.Pair{Distribution: dist.GetName()}, "FreezePassed", "revision %d: let past %s", dist.GetRevision(), freeze.Title())
	}
	if len(ids) == 0 {
		return nil
	}
	delivery.PassFreezes(tx, dist.GetName(), ids)
	if err := rollouts.PassFreezes(ctx, tx, dist, ids); err != nil {
		return err
	}
	revision, _, err := tx.Revision(ctx, dist.GetName(), dist.GetRevision())
	if err != nil {
		return err
	}
	revision.PastFreezes = sortedOnce(append(revision.GetPastFreezes(), passed...))
	return tx.UpdateRevision(ctx, dist.GetName(), revision)
}

// Warnings says which freezes keep a distribution's changes from its clusters.
func Warnings(changes []delivery.Change) (warnings []string) {
	clusters := map[string]int{}
	for _, change := range changes {
		if change.Next != nil && change.Next.Held == nil {
			for _, name := range change.Next.Freeze.GetNames() {
				clusters[name]++
			}
		}
	}
	if len(clusters) == 0 {
		return nil
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(clusters)) {
		parts = append(parts, fmt.Sprintf("%s on %s", name, text.Count(clusters[name], "cluster")))
	}
	return []string{"changes wait for a freeze: " + text.List(parts) + "; its author or an admin can pass one with --past-freeze NAME"}
}

// CheckRelabels refuses a transaction in which a user has relabelled a cluster out of a freeze that they may not pass.
func CheckRelabels(ctx context.Context, tx *txn.Tx, user *towlinev1.User) error {
	if isAdmin(user) {
		return nil
	}
	relabelled := tx.Relabellings()
	if len(relabelled) == 0 {
		return nil
	}
	stored, err := tx.Freezes(ctx)
	if err != nil {
		return err
	}
	var others []*plan.Freeze
	for _, record := range stored {
		if freeze := plan.CompileFreeze(record); freeze.ActiveAt(tx.Now) && !mayOverrule(user, freeze) {
			others = append(others, freeze)
		}
	}
	index := plan.IndexByCluster(others)
	for _, r := range relabelled {
		for _, freeze := range index.Covering(plan.Cluster{Name: r.Cluster, Labels: r.Before}) {
			if !freeze.CoversCluster(plan.Cluster{Name: r.Cluster, Labels: r.After}) {
				return status.Errorf(codes.PermissionDenied, "the new labels of %s would take it out of %s, "+
					"which only that freeze's author or an admin may do", r.Cluster, freeze.Title())
			}
		}
	}
	return nil
}
