package rollouts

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

	// changed has the distributions that commits have touched since the last round, and wakeUp says that there are some.
	mu      sync.Mutex
	changed sets.Set[string]
	wakeUp  wake.Signal
}

// Run advances rollouts when something happens to their clusters, or their time comes, until ctx ends.
func (s *Service) Run(ctx context.Context, log hclog.Logger) {
	d := &driver{Service: s, log: log, due: map[string]time.Time{}, changed: sets.New(allDistributions), wakeUp: wake.New()}
	unsubscribe := s.db.Store.Subscribe(d.notify)
	defer unsubscribe()
	for ctx.Err() == nil {
		d.scheduleChanged()
		d.scheduleAll(ctx)
		locked := d.advanceDue(ctx)
		d.wait(ctx, max(minRest, restFactor*locked))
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

// advanceDue advances the rollouts whose time has come, and gives each its next. It returns how long it had the write lock.
func (d *driver) advanceDue(ctx context.Context) (locked time.Duration) {
	for name, at := range maps.Clone(d.due) {
		if name == allDistributions || at.After(time.Now()) {
			continue
		}
		next, took, err := d.advanceOne(ctx, name)
		locked += took
		switch {
		case err != nil && !errors.Is(err, store.ErrNotFound):
			d.retryLater(ctx, name, err)
		case next.IsZero():
			delete(d.due, name)
		default:
			d.due[name] = next
		}
	}
	return locked
}

func (d *driver) advanceOne(ctx context.Context, name string) (next time.Time, locked time.Duration, _ error) {
	// Most commits concern a distribution with no rollout, which must not cost a transaction.
	dist, err := d.db.Store.Distribution(ctx, name)
	if err != nil || !underWay(dist) {
		return time.Time{}, 0, err
	}
	var began time.Time
	err = d.db.Update(ctx, func(tx *txn.Tx) error {
		began = tx.Now
		dist, err := tx.Distribution(ctx, name)
		if err != nil {
			return err
		}
		next, err = d.Advance(ctx, tx, dist)
		return err
	})
	if !began.IsZero() {
		locked = time.Since(began)
	}
	return next, locked, err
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
