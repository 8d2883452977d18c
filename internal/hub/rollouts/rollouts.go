// Package rollouts takes a revision through its waves. It begins a rollout, advances it as clusters
// report and time goes by, and lets users pause, resume and promote it.
//
// Package plan decides each step. This package reads what plan needs, and stores the outcome.
package rollouts

import (
	"context"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Service runs rollouts.
type Service struct {
	db       *txn.DB
	delivery *delivery.Service
}

// New returns a Service. Rollouts go on by themselves only while [Service.Run] runs on some replica.
func New(db *txn.DB, deliveries *delivery.Service) *Service {
	return &Service{db: db, delivery: deliveries}
}

// underWay reports whether a distribution has a rollout to advance.
func underWay(dist *store.Distribution) bool {
	return dist.GetDeleteTime() == nil && plan.Active(dist.Progress)
}

// putProgress gives a distribution its rollout's progress, and stores it if it has changed.
func putProgress(ctx context.Context, tx *txn.Tx, dist *store.Distribution, progress *storev1.Progress) error {
	if proto.Equal(dist.Progress, progress) {
		return nil
	}
	before := dist.Progress
	dist.Progress = progress
	if err := tx.PutDistribution(ctx, dist); err != nil {
		return err
	}
	revision, state := progress.GetRollout().GetRevision(), stateInHistory(progress)
	if before.GetRollout().GetRevision() == revision && stateInHistory(before) == state {
		return nil
	}
	return tx.SetRolloutState(ctx, dist.GetName(), revision, state)
}

// stateInHistory returns a rollout's state as its revision's history has it. There, one that has completed stays so.
func stateInHistory(progress *storev1.Progress) towlinev1.RolloutState {
	if plan.Reopened(progress) {
		return towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE
	}
	return progress.GetRollout().GetState()
}

// RestartClocks gives every cluster of every rollout a whole timeout from now, after a time when no hub could see them.
func RestartClocks(ctx context.Context, tx *txn.Tx) error {
	return changeAll(ctx, tx, func(progress *storev1.Progress) *storev1.Progress {
		return plan.RestartClocks(progress, tx.Now)
	})
}

// PauseAll pauses every rollout that can be paused. A rollback cannot be, and goes on.
func PauseAll(ctx context.Context, tx *txn.Tx, why string) error {
	return changeAll(ctx, tx, func(progress *storev1.Progress) *storev1.Progress {
		if paused, err := plan.Pause(progress, why); err == nil {
			return paused
		}
		return progress
	})
}

// changeAll changes the progress of every rollout that is under way.
func changeAll(ctx context.Context, tx *txn.Tx, change func(*storev1.Progress) *storev1.Progress) error {
	all, err := store.All(tx.Distributions(ctx, ""))
	if err != nil {
		return err
	}
	for _, dist := range all {
		if !underWay(dist) {
			continue
		}
		if err := putProgress(ctx, tx, dist, change(dist.Progress)); err != nil {
			return err
		}
	}
	return nil
}

// PassFreezes lets a distribution's newest revision past some freezes, by their IDs.
func PassFreezes(ctx context.Context, tx *txn.Tx, dist *store.Distribution, ids []int64) error {
	progress := proto.CloneOf(dist.Progress)
	progress.PastFreezes = sets.List(sets.New(progress.GetPastFreezes()...).Insert(ids...))
	return putProgress(ctx, tx, dist, progress)
}
