package fleet

import (
	"cmp"
	"context"
	"time"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// overdueAtOnce bounds the edit that marks clusters as offline.
const overdueAtOnce = 500

// Join gives a replica a lease. former is the ID that its process had before, if any. The agents of
// replicas that are gone have patience to come back.
func (f *Fleet) Join(ctx context.Context, replica store.Replica, former string, lease, patience time.Duration) error {
	return f.update(ctx, "", false, func(e *edit) error {
		others, err := e.Replicas(ctx)
		served, until := false, e.now.Add(patience)
		for _, other := range others {
			if f.Store.Shared() && !other.Expired && other.GetId() != former {
				served = true
			} else if err == nil {
				err = e.RemoveReplica(ctx, other.GetId(), until)
			}
		}
		if !served || former != "" { // What happened meanwhile, nobody could see.
			err = cmp.Or(err, e.AwaitLonger(ctx, until), e.changeRollouts(ctx, func(p *storev1.Progress) *storev1.Progress { return plan.RestartClocks(p, e.now) }))
		}
		// The database may be an older copy of itself.
		return cmp.Or(err, e.StartEpoch(ctx), e.AddReplica(ctx, replica, lease))
	})
}

// Leave removes a replica that has stopped, or has lost its lease. Its agents have patience to come back.
func (f *Fleet) Leave(ctx context.Context, id string, patience time.Duration) error {
	return f.update(ctx, "", false, func(e *edit) error {
		if there, err := e.HasReplica(ctx, id); !there {
			return err
		}
		return e.RemoveReplica(ctx, id, e.now.Add(patience))
	})
}

// MarkSeen stores that a replica's agents have been seen until now, which heartbeats do not.
func (f *Fleet) MarkSeen(ctx context.Context, replica string) error {
	return f.update(ctx, "", false, func(e *edit) error { return e.MarkSeen(ctx, replica, e.now) })
}

// ExpireAwaited marks as offline the clusters whose agents have not come back in time.
func (f *Fleet) ExpireAwaited(ctx context.Context) error {
	for {
		if some, err := f.Store.Overdue(ctx, f.Now(), 1); len(some) == 0 {
			return err
		}
		if err := f.update(ctx, "", false, func(e *edit) error { return e.expireAwaited(ctx) }); err != nil {
			return err
		}
	}
}

func (e *edit) expireAwaited(ctx context.Context) error {
	names, err := e.Overdue(ctx, e.now, overdueAtOnce)
	if err := cmp.Or(err, e.prefetchClusters(ctx, names)); err != nil {
		return err
	}
	for _, name := range names {
		cluster, err := e.Cluster(ctx, name)
		if err != nil {
			return err
		}
		e.setOffline(cluster, "NotReturned", "the agent did not come back after the hub that had its link stopped")
		if err := e.save(ctx, cluster); err != nil {
			return err
		}
	}
	return nil
}
