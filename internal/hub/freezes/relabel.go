package freezes

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// Relabelling is one cluster, before and after a change to its labels.
type Relabelling struct{ Before, After plan.Cluster }

// CheckRelabels refuses new labels that take a cluster out of a freeze that is in force, and that the user may not pass.
// It also refuses those that bring it under a pin of a distribution that the user may not change.
func CheckRelabels(ctx context.Context, db store.Reader, user *towlinev1.User, relabelled []Relabelling) error {
	if isAdmin(user) || len(relabelled) == 0 {
		return nil
	}
	stored, err := db.Freezes(ctx)
	if err != nil {
		return err
	}
	now := time.Now()
	var inForce, pins []*plan.Freeze
	for _, record := range stored {
		freeze := plan.CompileFreeze(record)
		if freeze.ActiveAt(now) && !mayOverrule(user, freeze) {
			inForce = append(inForce, freeze)
		}
		if freeze.IsPin() && !freeze.EndedAt(now) {
			pins = append(pins, freeze)
		}
	}
	if err := checkNoneIsLeft(ctx, db, user, plan.IndexByCluster(inForce), relabelled); err != nil {
		return err
	}
	return checkPinsEntered(ctx, db, user, plan.IndexByCluster(pins), relabelled)
}

func checkNoneIsLeft(ctx context.Context, db store.Reader, user *towlinev1.User, index *plan.ClusterIndex, all []Relabelling) error {
	for _, r := range all {
		for _, freeze := range index.Covering(r.Before) {
			if !freeze.CoversCluster(r.After) {
				return refuseLeaving(ctx, db, user, r.Before.Name, freeze)
			}
		}
	}
	return nil
}

// refuseLeaving names the freeze only to a user who sees it.
func refuseLeaving(ctx context.Context, db store.Reader, user *towlinev1.User, cluster string, freeze *plan.Freeze) error {
	v, err := newViewer(ctx, db, user, []*plan.Freeze{freeze})
	if err != nil {
		return err
	}
	title := "a freeze"
	if v.sees(freeze) {
		title = freeze.Title()
	}
	return status.Errorf(codes.PermissionDenied,
		"the new labels of %s would take it out of %s, which only that freeze's author or an admin may do", cluster, title)
}

func checkPinsEntered(ctx context.Context, db store.Reader, user *towlinev1.User, index *plan.ClusterIndex, all []Relabelling) error {
	for _, r := range all {
		for _, pin := range index.Covering(r.After) {
			if pin.CoversCluster(r.Before) {
				continue
			}
			moves, err := movesOthersDistribution(ctx, db, user, pin, r.After)
			if err != nil {
				return err
			}
			if moves {
				return status.Errorf(codes.PermissionDenied, "the new labels of %s would pin there a distribution that is outside "+
					"the scope of %s; ask an admin to change these labels", r.After.Name, user.GetName())
			}
		}
	}
	return nil
}

// movesOthersDistribution reports whether a pin decides what a cluster has of a distribution that is outside a user's scope.
func movesOthersDistribution(ctx context.Context, db store.Reader, user *towlinev1.User, pin *plan.Freeze, on plan.Cluster) (bool, error) {
	stored, err := db.Distribution(ctx, pin.GetDistributions()[0])
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	if err != nil || !pin.Pins(stored.GetUid()) || stored.Within(access.ScopeOf(user)) {
		return false, err
	}
	dist, err := stored.Plan()
	return err == nil && dist.Wants(on), err
}
