package rollouts

import (
	"context"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Options say how a new revision is to go out.
type Options struct {
	IgnoreWindow bool
	// Undo sends it to every cluster at once, as a rollback.
	Undo bool
}

// Begin begins the rollout of a distribution's newest revision. before is the distribution as it was.
func (s *Service) Begin(ctx context.Context, tx *txn.Tx, before, dist *store.Distribution, options Options) error {
	start := plan.BeginOptions{
		Distribution: dist.GetName(),
		UID:          dist.GetUid(),
		Revision:     dist.GetRevision(),
		IgnoreWindow: options.IgnoreWindow,
		Undo:         options.Undo,
		AtOnce:       options.Undo || dist.GetSpec().GetRollout() == nil,
		Restart:      dist.GetLastRestart() == dist.GetRevision(),
		SameObjects:  content.SameObjects(before, dist),
	}
	previous := before.Progress.GetRollout()
	if number := previous.GetCompletedRevision(); !start.AtOnce && number != 0 {
		completed, err := content.AtRevision(ctx, tx.Reader, dist, number)
		if err != nil {
			return err
		}
		// Objects that have been through the waves need not go through them again.
		start.AtOnce = content.SameObjects(completed, dist)
		start.Undo = start.AtOnce && number != before.GetRevision()
	}
	thawUnderWay := plan.Active(before.Progress) && plan.Reopened(before.Progress)
	start.ContinuesThaw = thawUnderWay && start.SameObjects && dist.GetSpec().GetRollout() != nil
	if err := closeRevision(ctx, tx, before, start.SameObjects); err != nil {
		return err
	}
	if err := s.findAddedTargets(ctx, tx, before, dist, &start); err != nil {
		return err
	}
	cutShort := plan.Active(before.Progress) && !thawUnderWay
	if cutShort && previous.GetState() != towlinev1.RolloutState_ROLLOUT_STATE_FAILED {
		err := tx.SetRolloutState(ctx, dist.GetName(), before.GetRevision(), towlinev1.RolloutState_ROLLOUT_STATE_SUPERSEDED)
		if err != nil {
			return err
		}
	}
	return putProgress(ctx, tx, dist, plan.Begin(before.Progress, start, tx.Now))
}

// IgnoreWindow lets a distribution's newest revision go out without waiting for its window.
func IgnoreWindow(ctx context.Context, tx *txn.Tx, dist *store.Distribution) error {
	progress := proto.CloneOf(dist.Progress)
	progress.Rollout.IgnoreWindow = true
	return putProgress(ctx, tx, dist, progress)
}
