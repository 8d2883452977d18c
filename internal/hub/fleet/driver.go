package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/store"
)

const (
	// minRest and restFactor pace the driver. A step reads all of a rollout's targets, so it rests in
	// proportion: however large the fleet, and however many reports come, it holds the database for at
	// most a tenth of the time.
	minRest    = 50 * time.Millisecond
	restFactor = 9
	// retryRollout is the wait after an error.
	retryRollout = 5 * time.Second
)

// DriveRollouts advances rollouts when something happens to their clusters, or their time comes, until
// ctx ends. It remembers nothing that it could not read again.
func (f *Fleet) DriveRollouts(ctx context.Context, log hclog.Logger) {
	var (
		mu      sync.Mutex
		touched = sets.New("") // The empty name stands for all.
		news    = wake.New()
		due     = map[string]time.Time{}
	)
	defer f.Store.Subscribe(func(change store.Change) {
		if change.Distribution != "" {
			mu.Lock()
			touched.Insert(change.Distribution)
			mu.Unlock()
			news.Raise()
		}
	})()
	for ctx.Err() == nil {
		mu.Lock()
		for name := range touched {
			due[name] = f.Now()
		}
		clear(touched)
		mu.Unlock()

		held := f.driveDue(ctx, due, log)
		var alarm <-chan time.Time
		if len(due) > 0 {
			alarm = time.After(slices.MinFunc(slices.Collect(maps.Values(due)), time.Time.Compare).Sub(f.Now()))
		}
		select {
		case <-time.After(max(minRest, restFactor*held)):
		case <-ctx.Done():
		}
		select {
		case <-news:
		case <-alarm:
		case <-ctx.Done():
		}
	}
}

// driveDue advances the rollouts whose time has come, and gives each its next. It returns how long it held the database.
func (f *Fleet) driveDue(ctx context.Context, due map[string]time.Time, log hclog.Logger) (held time.Duration) {
	failed := func(name string, err error) {
		if due[name] = f.Now().Add(retryRollout); ctx.Err() == nil {
			log.Error("cannot advance a rollout, retrying", "distribution", name, "error", err)
		}
	}
	if at, all := due[""]; all && !at.After(f.Now()) {
		delete(due, "")
		for dist, err := range f.Store.Distributions(ctx, "") {
			if err != nil {
				failed("", err)
			} else {
				due[dist.GetName()] = at
			}
		}
	}
	for name, at := range maps.Clone(due) {
		if name == "" || at.After(f.Now()) {
			continue
		}
		next, took, err := f.drive(ctx, name)
		if due[name], held = next, held+took; err != nil && !errors.Is(err, store.ErrNotFound) {
			failed(name, err)
		} else if next.IsZero() {
			delete(due, name)
		}
	}
	return held
}

func (f *Fleet) drive(ctx context.Context, name string) (next time.Time, held time.Duration, err error) {
	if dist, err := f.Store.Distribution(ctx, name); err != nil || !underWay(dist) {
		return next, 0, err
	}
	var started time.Time
	err = f.update(ctx, "", false, func(e *edit) error {
		started = time.Now()
		dist, err := e.Distribution(ctx, name)
		if err == nil {
			next, err = e.advance(ctx, dist)
		}
		return err
	})
	if !started.IsZero() {
		held = time.Since(started)
	}
	return next, held, err
}
