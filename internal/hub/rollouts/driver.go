package rollouts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

const (
	// minRest and restFactor pace the driver. A step reads all of a rollout's targets, so the driver rests in
	// proportion. However large the fleet, and however many reports come, it has the write lock for at
	// most a tenth of the time.
	minRest    = 50 * time.Millisecond
	restFactor = 9
	// retryInterval is the wait after an error.
	retryInterval = 5 * time.Second
)

// allDistributions stands for every distribution in the driver's schedule, until it has listed them.
const allDistributions = ""

// driver advances rollouts. It remembers nothing that it could not read again.
type driver struct {
	*Service
	log hclog.Logger
	// due has the time at which to advance each distribution. It belongs to Run's goroutine.
	due map[string]time.Time
	// nextScan has the time at which to look for overdue deliveries, for each distribution that has some at work.
	// locked is how long this round has had the write lock. Both belong to Run's goroutine too.
	nextScan map[string]time.Time
	locked   time.Duration

	// changed has the distributions that commits have touched since the last round, and wakeUp says that there are some.
	mu      sync.Mutex
	changed sets.Set[string]
	wakeUp  wake.Signal
}

// Run advances rollouts when something happens to their clusters, or their time comes, until ctx ends.
func (s *Service) Run(ctx context.Context, log hclog.Logger) {
	d := &driver{Service: s, log: log, due: map[string]time.Time{}, changed: sets.New(allDistributions), wakeUp: wake.New()}
	d.nextScan = map[string]time.Time{}
	unsubscribe := s.db.Store.Subscribe(d.notify)
	defer unsubscribe()
	for ctx.Err() == nil {
		d.scheduleChanged()
		d.scheduleAll(ctx)
		d.locked = 0
		d.advanceDue(ctx)
		d.wait(ctx, max(minRest, restFactor*d.locked))
	}
}

func (d *driver) notify(change store.Change) {
	if change.Distribution == "" {
		return
	}
	d.mu.Lock()
	d.changed.Insert(change.Distribution)
	d.mu.Unlock()
	d.wakeUp.Raise()
}

func (d *driver) scheduleChanged() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range d.changed {
		d.due[name] = time.Now()
	}
	clear(d.changed)
}

// scheduleAll replaces allDistributions with their names, if it is due.
func (d *driver) scheduleAll(ctx context.Context) {
	at, scheduled := d.due[allDistributions]
	if !scheduled || at.After(time.Now()) {
		return
	}
	delete(d.due, allDistributions)
	for dist, err := range d.db.Store.Distributions(ctx, "") {
		if err != nil {
			d.retryLater(ctx, allDistributions, err)
			return
		}
		d.due[dist.GetName()] = at
	}
}

// advanceDue advances the rollouts whose time has come, and gives each its next.
func (d *driver) advanceDue(ctx context.Context) {
	for name, at := range maps.Clone(d.due) {
		if name == allDistributions || at.After(time.Now()) {
			continue
		}
		next, err := d.advanceOne(ctx, name)
		switch {
		case err != nil && !errors.Is(err, store.ErrNotFound):
			d.retryLater(ctx, name, err)
		case next.IsZero():
			delete(d.due, name)
			delete(d.nextScan, name)
		default:
			d.due[name] = next
		}
	}
}

// advanceOne advances a distribution's rollout, and reviews its deliveries. A panic harms no other distribution.
func (d *driver) advanceOne(ctx context.Context, name string) (next time.Time, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	dist, err := d.db.Store.Distribution(ctx, name)
	if err != nil || dist.GetDeleteTime() != nil {
		return time.Time{}, err
	}
	// Most commits concern a distribution with no rollout, which must not cost a transaction.
	due, err := needsAdvance(ctx, d.db.Store.Reader, dist)
	if err != nil {
		return time.Time{}, err
	}
	if due {
		err = d.update(ctx, name, func(tx *txn.Tx, current *store.Distribution) (err error) {
			dist = current
			next, err = d.Advance(ctx, tx, current)
			return err
		})
		if err != nil {
			return time.Time{}, err
		}
	}
	nextReview, err := d.review(ctx, dist)
	if next.IsZero() || !nextReview.IsZero() && nextReview.Before(next) {
		next = nextReview
	}
	return next, err
}

// update runs fn on a distribution in a transaction, and notes how long that had the write lock.
func (d *driver) update(ctx context.Context, name string, fn func(*txn.Tx, *store.Distribution) error) error {
	var began time.Time
	err := d.db.Update(ctx, func(tx *txn.Tx) error {
		began = tx.Now
		dist, err := tx.Distribution(ctx, name)
		if err != nil {
			return err
		}
		return fn(tx, dist)
	})
	if !began.IsZero() {
		d.locked += time.Since(began)
	}
	return err
}

func (d *driver) retryLater(ctx context.Context, name string, err error) {
	d.due[name] = time.Now().Add(retryInterval)
	if ctx.Err() == nil {
		d.log.Error("cannot advance a rollout, retrying", "distribution", name, "error", err)
	}
}

// wait rests, and then returns once a distribution has changed or is due.
func (d *driver) wait(ctx context.Context, rest time.Duration) {
	var alarm <-chan time.Time
	if len(d.due) > 0 {
		first := slices.MinFunc(slices.Collect(maps.Values(d.due)), time.Time.Compare)
		alarm = time.After(time.Until(first))
	}
	select {
	case <-time.After(rest):
	case <-ctx.Done():
	}
	select {
	case <-d.wakeUp:
	case <-alarm:
	case <-ctx.Done():
	}
}
