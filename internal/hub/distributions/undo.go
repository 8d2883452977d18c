package distributions

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// Undo makes a new revision with the objects of an earlier one, which goes to every cluster at once.
func (s *Service) Undo(
	ctx context.Context, user *towlinev1.User, req *towlinev1.UndoRolloutRequest,
) (rollout *towlinev1.Rollout, err error) {
	err = s.db.UpdateWith(ctx, txn.Options{Author: user.GetName(), DryRun: req.GetValidateOnly()}, func(tx *txn.Tx) (err error) {
		rollout, err = s.undo(ctx, tx, user, req)
		return err
	})
	return rollout, err
}

func (s *Service) undo(
	ctx context.Context, tx *txn.Tx, user *towlinev1.User, req *towlinev1.UndoRolloutRequest,
) (*towlinev1.Rollout, error) {
	dist, err := rollouts.Find(ctx, tx, user, req)
	if err != nil {
		return nil, err
	}
	earlier, err := revisionToRestore(ctx, tx.Reader, dist, req.GetToRevision())
	if err != nil {
		return nil, err
	}
	objects, err := s.content.Blobs(ctx, tx.Reader).Load(earlier)
	if err != nil {
		return nil, err
	}
	apply := &towlinev1.ApplyDistributionRequest{
		Name:        dist.GetName(),
		Labels:      dist.GetLabels(),
		Spec:        specAfterUndo(dist, earlier),
		Note:        fmt.Sprint(undoNote, earlier.GetRevision()),
		PastFreezes: req.GetPastFreezes(),
	}
	tx.Event(about(dist.GetName()), "RolloutUndone", "revision %d: back to the objects of revision %d",
		dist.GetRevision(), earlier.GetRevision())
	d := draftOf(user, apply, dist, objects)
	d.kind = undoDraft
	if err := d.checkTeam(user); err != nil {
		return nil, err
	}
	if err := s.recordAlone(ctx, tx, d); err != nil {
		return nil, err
	}
	if _, err := s.commit(ctx, tx, d, rollouts.Options{Undo: true}); err != nil {
		return nil, err
	}
	rollout := proto.CloneOf(d.after.Progress.GetRollout())
	rollout.RestoredRevision = earlier.GetRevision()
	return rollout, nil
}

// CheckPin refuses to pin a revision that the hub does not keep, or that is out of a team's reach, as an undo does.
func (s *Service) CheckPin(ctx context.Context, db store.Reader, user *towlinev1.User, dist *store.Distribution, number int64) error {
	pinned, err := readRevision(ctx, db, dist, number)
	if err != nil || len(dist.GetNamespaces()) == 0 {
		return err
	}
	objects, err := s.content.Blobs(ctx, db).Load(pinned)
	if err != nil {
		return err
	}
	apply := &towlinev1.ApplyDistributionRequest{Name: dist.GetName(), Spec: specAfterUndo(dist, pinned)}
	return draftOf(user, apply, dist, objects).checkTeam(user)
}

// specAfterUndo returns an earlier revision's spec, with what an undo keeps of the newest.
func specAfterUndo(newest, earlier *store.Distribution) *towlinev1.DistributionSpec {
	spec := proto.CloneOf(earlier.GetSpec())
	spec.Targets = newest.GetSpec().GetTargets()
	spec.DependsOn = newest.GetSpec().GetDependsOn()
	spec.Rollout = newest.GetSpec().GetRollout()
	return spec
}

// revisionToRestore returns the revision of a number, or for zero the last that was healthy with other objects.
func revisionToRestore(ctx context.Context, db store.Reader, dist *store.Distribution, number int64) (*store.Distribution, error) {
	history, err := store.All(db.Revisions(ctx, dist.GetName(), dist.GetRevision()+1))
	if err != nil {
		return nil, err
	}
	if number == 0 {
		return lastHealthyWithOtherObjects(ctx, db, dist, history)
	}
	earlier, err := readRevision(ctx, db, dist, number)
	if err != nil {
		return nil, err
	}
	if content.SameButForRestarts(earlier, dist) {
		return nil, status.Errorf(codes.FailedPrecondition,
			"revision %d of %s has the same objects as the newest, so there is nothing to undo", number, dist.GetName())
	}
	if restarted := plan.BeforeRestarts(history, number); restarted != number {
		return nil, status.Errorf(codes.FailedPrecondition,
			"revision %d of %s is a restart; go back to revision %d, which has its objects", number, dist.GetName(), restarted)
	}
	return earlier, nil
}

func lastHealthyWithOtherObjects(
	ctx context.Context, db store.Reader, dist *store.Distribution, history []*towlinev1.Revision,
) (*store.Distribution, error) {
	for _, number := range plan.UndoCandidates(history) {
		earlier, err := content.AtRevision(ctx, db, dist, plan.BeforeRestarts(history, number))
		if err != nil || !content.SameButForRestarts(earlier, dist) {
			return earlier, err
		}
	}
	return nil, status.Errorf(codes.FailedPrecondition,
		"no earlier revision of %[1]s has completed with other objects and not failed; pick one from `towline rollout history %[1]s`",
		dist.GetName())
}

// readRevision returns the revision that a user names.
func readRevision(ctx context.Context, db store.Reader, dist *store.Distribution, number int64) (*store.Distribution, error) {
	stored, err := content.ReadRevision(ctx, db, dist, number)
	if errors.Is(err, store.ErrNotFound) {
		return nil, rpcerr.NotFound("the hub keeps no revision %d of %[2]s; `towline rollout history %[2]s` lists them", number, dist.GetName())
	}
	return stored, err
}
