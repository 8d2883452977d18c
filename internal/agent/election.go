package agent

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/towline-io/towline/internal/daemon/wake"
)

// standing is what a replica knows of the Lease.
type standing struct {
	// holder and term are as last read or written.
	holder string
	term   int64
	// leading says that this replica holds the Lease, and has renewed it in time.
	leading bool
	// contact is the failure of the last request about the Lease, if it failed.
	contact error
}

// election runs for a Lease. It wraps the lock, because each request about the Lease also tells
// who holds it, its term, and whether the API answers.
type election struct {
	resourcelock.Interface
	duration time.Duration
	changed  wake.Signal

	mu      sync.Mutex
	known   standing
	renewed context.Context // Done once renewals have failed for too long.
}

func (e *election) standing() standing {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.known
	s.leading = s.holder == e.Identity() && e.renewed != nil && e.renewed.Err() == nil
	return s
}

func (e *election) retryPeriod() time.Duration { return e.duration / 6 }

// run competes until ctx ends.
func (e *election) run(ctx context.Context) error {
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: e, LeaseDuration: e.duration, RenewDeadline: e.duration * 2 / 3, RetryPeriod: e.retryPeriod(),
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(renewed context.Context) {
					e.mu.Lock()
					defer e.mu.Unlock()
					e.renewed = renewed
					e.changed.Raise()
				},
				OnStoppedLeading: e.changed.Raise,
			},
		})
		if err != nil {
			return err
		}
		elector.Run(ctx)
	}

	return nil
}

// release gives the Lease up, so that a standby need not wait for it. The elector's own release goes by
// whom it last saw, and could take the Lease from a successor.
func (e *election) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if record, _, err := e.Get(ctx); err == nil && record.HolderIdentity == e.Identity() {
		record.HolderIdentity = ""
		_ = e.Update(ctx, *record) // If this fails, the Lease runs out instead.
	}
}

// Get implements resourcelock.Interface.
func (e *election) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := e.Interface.Get(ctx)
	if apierrors.IsNotFound(err) {
		return record, raw, err // Create comes next, and has the last word.
	}
	return record, raw, e.learn(record, err)
}

// Create implements resourcelock.Interface.
func (e *election) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.learn(&record, e.Interface.Create(ctx, record))
}

// Update implements resourcelock.Interface.
func (e *election) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return e.learn(&record, e.Interface.Update(ctx, record))
}

func (e *election) learn(record *resourcelock.LeaderElectionRecord, err error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.known.contact = err; err == nil {
		e.known.holder, e.known.term = record.HolderIdentity, int64(record.LeaderTransitions)
	} else if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		e.known.contact = nil
	}
	e.changed.Raise()
	return err
}
