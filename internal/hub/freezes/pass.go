package freezes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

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

// isAuthor reports whether a user has made a freeze. A later user of the same name has not.
func isAuthor(user *towlinev1.User, freeze *plan.Freeze) bool {
	return user.GetName() == freeze.GetAuthor() && !user.GetCreateTime().AsTime().After(freeze.GetCreateTime().AsTime())
}

// mayOverrule reports whether a user may pass or delete a freeze.
func mayOverrule(user *towlinev1.User, freeze *plan.Freeze) bool {
	return isAdmin(user) || isAuthor(user, freeze)
}

// findOwn returns a freeze by name, if a user may do something to it that only its author or an admin may.
func findOwn(ctx context.Context, db store.Reader, user *towlinev1.User, name, verb string, now time.Time) (*plan.Freeze, error) {
	freeze, err := find(ctx, db, name, now)
	if err != nil || mayOverrule(user, freeze) {
		return freeze, err
	}
	v, err := newViewer(ctx, db, user, []*plan.Freeze{freeze})
	switch {
	case err != nil:
		return nil, err
	case !v.sees(freeze):
		return nil, request.NotFound("freeze", name)
	case user.GetName() == freeze.GetAuthor():
		return nil, status.Errorf(codes.PermissionDenied, "an earlier user named %s made %s, so only an admin may %s it",
			user.GetName(), freeze.Title(), verb)
	}
	return nil, status.Errorf(codes.PermissionDenied, "only its author, %s, or an admin may %s %s", freeze.GetAuthor(), verb, freeze.Title())
}

// findPassable returns some freezes by name, if a user may pass them all.
func findPassable(
	ctx context.Context, db store.Reader, user *towlinev1.User, names []string, now time.Time,
) (found []*plan.Freeze, _ error) {
	if len(names) > maxPassed {
		return nil, rpcerr.Invalid("past_freezes", "%d freezes are over the limit of %d that can be passed at once", len(names), maxPassed)
	}
	for _, name := range sortedOnce(names) {
		freeze, err := findOwn(ctx, db, user, name, "pass", now)
		if err != nil {
			return nil, err
		}
		found = append(found, freeze)
	}
	return found, nil
}

// CheckPass refuses what [Pass] would, and changes nothing.
func CheckPass(ctx context.Context, db store.Reader, user *towlinev1.User, names []string) error {
	_, err := findPassable(ctx, db, user, names, time.Now())
	return err
}

// IsRefusal tells the refusal of [CheckPass] or [CheckRelabels] from a failure to check.
func IsRefusal(err error) bool {
	return status.Code(err) == codes.NotFound || status.Code(err) == codes.PermissionDenied
}

// Pass lets a distribution's newest revision past the freezes that a user names, and records that. So it does for the changes
// that wait at this moment. Call it after the revision's rollout has begun, and before the distribution is planned.
func Pass(ctx context.Context, tx *txn.Tx, user *towlinev1.User, dist *store.Distribution, names []string) error {
	named, err := findPassable(ctx, tx.Reader, user, names, tx.Now)
	if err != nil {
		return err
	}
	var ids []int64
	var passed []string
	for _, freeze := range named {
		if !freeze.CoversDistribution(dist.GetName(), dist.GetNamespaces()) {
			continue // A set names its freezes for all of its distributions.
		}
		ids = append(ids, freeze.ID)
		passed = append(passed, freeze.GetName())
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
