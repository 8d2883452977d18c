package hub

import (
	"context"
	"sync"
	"time"

	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/hub/proxy"
	"github.com/towline-io/towline/internal/hub/recovery"
	"github.com/towline-io/towline/internal/hub/server"
)

// sweepInterval is how often old events, old tokens and unused content are deleted. It is also how
// often last-seen times are stored, so a crash loses no more of them than that.
const sweepInterval = time.Hour

// runJobs does what every replica does in the background, beside keeping its lease, until ctx ends.
func (h *hub) runJobs(ctx context.Context, linked *links.Server, tunnels *proxy.Proxy) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(func() { linked.Run(ctx) })
	jobs.Go(func() { tunnels.Run(ctx) })
	jobs.Go(func() { server.PaceGarbageCollector(ctx) })
	jobs.Go(func() { h.dir.FollowCA(ctx, h.log) })
	jobs.Go(func() { h.repeat(ctx, sweepInterval, "cannot store last-seen times", h.replica.MarkSeen) })
}

// runOldestJobs does what only one replica, the oldest, needs to do, until ctx ends.
func (h *hub) runOldestJobs(ctx context.Context) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	if h.auditOutput != nil {
		jobs.Go(func() { h.auditLog.Run(ctx) })
	}
	jobs.Go(func() { h.rollouts.Run(ctx, h.log.Named("rollouts")) })
	jobs.Go(func() { h.freezes.Run(ctx, h.log.Named("freezes")) })
	jobs.Go(func() { h.notifiers.Run(ctx) })
	jobs.Go(func() { h.repeat(ctx, sweepInterval, "cannot delete old records", h.sweep) })
	jobs.Go(func() {
		h.repeat(ctx, h.config.Heartbeat, "cannot record which agents are gone", h.clusters.ExpireAwaited)
	})
}

func (h *hub) sweep(ctx context.Context) error {
	if err := recovery.Sweep(ctx, h.dir.DB, h.content, h.config.Retention); err != nil {
		return err
	}
	h.log.Debug("deleted old records")
	return nil
}

// repeat runs a job now and after each interval, until ctx ends. It logs an error under the message failure.
func (h *hub) repeat(ctx context.Context, interval time.Duration, failure string, job func(context.Context) error) {
	for ctx.Err() == nil {
		if err := job(ctx); err != nil && ctx.Err() == nil {
			h.log.Error(failure, "error", err)
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
		}
	}
}
