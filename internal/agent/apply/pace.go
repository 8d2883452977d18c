package apply

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

const (
	// minRetry and maxRetry bound the wait before what failed is tried again. It doubles in between.
	minRetry = 250 * time.Millisecond
	maxRetry = 30 * time.Second
	// reconcileInterval and reconcileBurst keep an object that changes without end from taking all the CPU.
	// A new assignment does not wait for them.
	reconcileInterval = 100 * time.Millisecond
	reconcileBurst    = 20
)

// schedule is when a reconcile wants the next one, even if nothing else happens.
type schedule struct {
	// retry asks for one after a while.
	retry bool
	// at asks for one at a time. Only a time after started counts.
	at, started time.Time
}

// retryIf asks for a retry, if a condition is met.
func (s *schedule) retryIf(condition bool) { s.retry = s.retry || condition }

// wakeAt asks for a reconcile at the first of some times that is still to come.
func (s *schedule) wakeAt(times ...time.Time) {
	for _, at := range times {
		if at.After(s.started) && (s.at.IsZero() || at.Before(s.at)) {
			s.at = at
		}
	}
}

// pacer does a worker's waiting between reconciles.
type pacer struct {
	worker  *handle
	limiter *rate.Limiter
	// due says that a timer has started this reconcile, and not a mere change.
	due   bool
	retry <-chan time.Time
	delay time.Duration
}

func newPacer(worker *handle) *pacer {
	return &pacer{worker: worker, limiter: rate.NewLimiter(rate.Every(reconcileInterval), reconcileBurst), due: true, delay: minRetry}
}

// reset has what has failed tried again now, and soon after that.
func (p *pacer) reset() {
	p.due = true
	p.delay = minRetry
}

// takeRetryDue reports whether the reconcile that is about to start may try again what has failed.
func (p *pacer) takeRetryDue() bool {
	asked := p.worker.retryAsked.Swap(false)
	return asked || p.due
}

// awaitRate keeps to the limit on reconciles, and reports whether there is to be another.
func (p *pacer) awaitRate(ctx context.Context) bool {
	if !p.limiter.Allow() {
		select {
		case <-time.After(reconcileInterval):
			p.limiter.Allow()
		case <-p.worker.offered:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// awaitNext returns when there is a reason for another reconcile, or ctx ends.
func (p *pacer) awaitNext(ctx context.Context, next schedule) {
	switch {
	case !next.retry:
		p.retry = nil
		p.delay = minRetry
	case p.due || p.retry == nil: // Otherwise a retry is on its way, and a mere change must not put it off.
		p.retry = time.After(p.delay)
		p.delay = min(2*p.delay, maxRetry)
	}
	var alarm <-chan time.Time
	if !next.at.IsZero() {
		alarm = time.After(time.Until(next.at))
	}

	select {
	case <-ctx.Done():
	case <-p.retry:
		p.due = true
	case <-alarm:
		p.due = true
	case <-p.worker.wake:
		p.due = false
	}
}
