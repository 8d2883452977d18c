package freezes

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

const (
	// retryInterval is the wait after an error.
	retryInterval = 5 * time.Second
	// maxSleep bounds a wait, since a timer does not notice when the clock is set.
	maxSleep = time.Minute
)

// Run starts and ends freezes when their times come, until ctx ends. In between it commits nothing.
func (s *Service) Run(ctx context.Context, log hclog.Logger) {
	changed := wake.New()
	unsubscribe := s.db.Store.Subscribe(func(change store.Change) {
		if change.Topic == store.TopicFreeze {
			changed.Raise()
		}
	})
	defer unsubscribe()
	for ctx.Err() == nil {
		next, err := s.catchUp(ctx)
		if err != nil && ctx.Err() == nil {
			log.Error("cannot start or end a freeze, retrying", "error", err)
			next = time.Now().Add(retryInterval)
		}
		var alarm <-chan time.Time
		if !next.IsZero() {
			alarm = time.After(min(time.Until(next), maxSleep))
		}
		select {
		case <-changed:
		case <-alarm:
		case <-ctx.Done():
		}
	}
}

// catchUp starts and ends the freezes that are due. It returns when the next one is, or zero.
func (s *Service) catchUp(ctx context.Context) (next time.Time, _ error) {
	now := time.Now()
	freezes, err := s.delivery.Freezes(ctx, s.db.Store.Reader, now)
	if err != nil {
		return time.Time{}, err
	}
	if len(due(freezes.All, now)) == 0 {
		return freezes.NextChange(), nil
	}
	return freezes.NextChange(), s.db.Update(ctx, func(tx *txn.Tx) error { return s.startAndEnd(ctx, tx) })
}

// due returns the freezes whose start or end has come, and has yet to be applied.
func due(all []*plan.Freeze, now time.Time) []*plan.Freeze {
	return slices.DeleteFunc(slices.Clone(all), func(f *plan.Freeze) bool {
		startsNow := !f.Started && f.ActiveAt(now)
		return !startsNow && !f.EndedAt(now)
	})
}

// startAndEnd applies all that is due at once, so that nothing slips between one freeze's end and the next one's start.
func (s *Service) startAndEnd(ctx context.Context, tx *txn.Tx) error {
	freezes, err := s.delivery.Planner(tx).Freezes(ctx)
	if err != nil {
		return err
	}
	changed := due(freezes.All, tx.Now)
	if len(changed) == 0 {
		return nil
	}
	for _, freeze := range changed {
		if freeze.EndedAt(tx.Now) {
			err = end(ctx, tx, freeze)
		} else {
			err = start(ctx, tx, freeze)
		}
		if err != nil {
			return err
		}
	}
	_, err = s.replan(ctx, tx, changed...)
	return err
}

func start(ctx context.Context, tx *txn.Tx, freeze *plan.Freeze) error {
	stored, err := tx.Freeze(ctx, freeze.GetName())
	if err != nil {
		return err
	}
	stored.Started = true
	record(tx, freeze, "FreezeStarted", "started "+freeze.Describe())
	return tx.PutFreeze(ctx, stored)
}

func end(ctx context.Context, tx *txn.Tx, freeze *plan.Freeze) error {
	record(tx, freeze, "FreezeEnded", freeze.Title()+" has ended")
	return tx.DeleteFreeze(ctx, freeze.GetName())
}
