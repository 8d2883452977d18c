package hub

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
)

// sweepInterval is how often old events, old tokens and unused content are deleted. It is also how
// often last-seen times are stored, so a crash loses no more of them than that.
const sweepInterval = time.Hour

// doChores does what needs doing by only one replica, until ctx ends.
func doChores(ctx context.Context, f *fleet.Fleet, heartbeat time.Duration, log hclog.Logger) {
	var chores sync.WaitGroup
	defer chores.Wait()
	chores.Go(func() {
		repeat(ctx, sweepInterval, log, "cannot delete old records", func(ctx context.Context) error {
			err := f.Sweep(ctx)
			if err == nil {
				log.Debug("deleted old records")
			}
			return err
		})
	})
	chores.Go(func() { repeat(ctx, heartbeat, log, "cannot record which agents are gone", f.ExpireAwaited) })
	f.DriveRollouts(ctx, log.Named("rollouts"))
}

// repeat runs a chore now and after each interval, until ctx ends.
func repeat(ctx context.Context, interval time.Duration, log hclog.Logger, complaint string, chore func(context.Context) error) {
	for ctx.Err() == nil {
		if err := chore(ctx); err != nil && ctx.Err() == nil {
			log.Error(complaint, "error", err)
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
		}
	}
}

// followCA takes up a rotation, whichever replica has made it, until ctx ends.
func followCA(ctx context.Context, f *fleet.Fleet, dir string, log hclog.Logger) {
	changed := wake.New()
	defer f.Store.Subscribe(func(change store.Change) {
		if change.Topic == store.TopicAuthority {
			changed.Raise()
		}
	})()
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if err := cmp.Or(f.LoadCA(ctx), keepFile(filepath.Join(dir, caFile), f.CA().Bundle())); err != nil && ctx.Err() == nil {
			log.Error("cannot take up the CA, retrying", "error", err)
			retry = time.After(5 * time.Second)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}
