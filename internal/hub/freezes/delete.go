package freezes

import (
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Delete ends a freeze now.
func (s *Service) Delete(
	ctx context.Context, user *towlinev1.User, req *towlinev1.DeleteFreezeRequest,
) (resp *towlinev1.DeleteFreezeResponse, err error) {
	err = s.db.UpdateWith(ctx, txn.Options{Author: user.GetName(), DryRun: req.GetValidateOnly()}, func(tx *txn.Tx) error {
		freeze, err := findOwn(ctx, tx, user, req.GetName(), "delete")
		if err != nil {
			return err
		}
		if err := tx.DeleteFreeze(ctx, freeze.GetName()); err != nil {
			return err
		}
		tx.Event(store.Pair{}, "FreezeDeleted", "deleted %s", freeze.Describe())
		audit.Changed(tx, audit.Target{}, audit.Diff(freeze.Freeze, nil))
		thawed, err := s.replan(ctx, tx, freeze)
		resp = &towlinev1.DeleteFreezeResponse{ThawedCount: thawed}
		return err
	})
	return resp, err
}
