package freezes

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Delete ends a freeze now.
func (s *Service) Delete(
	ctx context.Context, user *towlinev1.User, req *towlinev1.DeleteFreezeRequest,
) (resp *towlinev1.DeleteFreezeResponse, err error) {
	err = s.db.UpdateWith(ctx, txn.Options{Author: user.GetName(), DryRun: req.GetValidateOnly()}, func(tx *txn.Tx) error {
		freeze, err := findOwn(ctx, tx.Reader, user, req.GetName(), "delete", tx.Now)
		if err != nil {
			return err
		}
		if !access.ScopeOf(user).Covers(plan.ScopeOf(freeze.GetScope()).In(freeze.GetNamespaces())) {
			return status.Errorf(codes.PermissionDenied, "%s was made with a wider scope than %s has now, so only an admin may delete it",
				freeze.Title(), user.GetName())
		}
		if err := tx.DeleteFreeze(ctx, freeze.GetName()); err != nil {
			return err
		}
		record(tx, freeze, "FreezeDeleted", "deleted "+freeze.Describe())
		audit.Changed(tx, audit.Target{}, audit.Diff(freeze.Freeze, nil))
		thawed, err := s.replan(ctx, tx, freeze)
		resp = &towlinev1.DeleteFreezeResponse{ThawedCount: thawed}
		return err
	})
	return resp, err
}
