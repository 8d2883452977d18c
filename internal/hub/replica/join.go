package replica

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/version"
)

// join takes a new lease. former is the ID that this process had before, if any.
func (r *Replica) join(ctx context.Context, former string) error {
	lease := &Lease{ID: strings.ToLower(rand.Text()[:10]), secret: secret(rand.Text()), began: time.Now()}
	if r.db.Shared() { // One that hung while it wrote has the lock that joining needs.
		if _, err := r.fenceExpired(ctx); err != nil {
			return err
		}
	}
	err := r.config.DB.Update(ctx, func(tx *txn.Tx) error { return r.register(ctx, tx, lease, former) })
	if err != nil {
		return err
	}
	if r.db.Shared() {
		if lease.position, err = r.db.Position(ctx); err != nil {
			return err
		}
	}
	if err := r.config.Joined(ctx); err != nil {
		return err
	}
	lease.Context, lease.end = context.WithCancelCause(context.Background())
	r.lease.Store(lease)
	return nil
}

func (r *Replica) register(ctx context.Context, tx *txn.Tx, lease *Lease, former string) error {
	othersServe, err := r.removeGone(ctx, tx, former)
	if err != nil {
		return err
	}
	// Nobody may have seen what happened meanwhile, so it counts against no cluster.
	if !othersServe || former != "" {
		if err := tx.AwaitLonger(ctx, tx.Now.Add(r.config.Grace)); err != nil {
			return err
		}
		if err := rollouts.RestartClocks(ctx, tx); err != nil {
			return err
		}
	}
	// The database may be an older copy of itself.
	if err := tx.StartEpoch(ctx); err != nil {
		return err
	}
	record := &towlinev1.Replica{Id: lease.ID, Address: r.config.Address, Version: version.String(), StartTime: timestamppb.New(lease.began)}
	return tx.AddReplica(ctx, store.Replica{Replica: record, Secret: string(lease.secret)}, r.config.LeaseTime)
}

// removeGone removes the replicas that no longer serve, and reports whether any others do.
func (r *Replica) removeGone(ctx context.Context, tx *txn.Tx, former string) (othersServe bool, _ error) {
	others, err := tx.Replicas(ctx)
	if err != nil {
		return false, err
	}
	for _, other := range others {
		if r.db.Shared() && !other.Expired && other.GetId() != former {
			othersServe = true
			continue
		}
		if err := tx.RemoveReplica(ctx, other.GetId(), tx.Now.Add(r.config.Grace)); err != nil {
			return false, err
		}
	}
	return othersServe, nil
}

// rejoin tries to join until it works, or ctx ends. It fails only if a newer hub has migrated the database,
// or the key file has been rotated.
func (r *Replica) rejoin(ctx context.Context, former string) error {
	for tries := 0; ctx.Err() == nil; tries++ {
		err := r.tryRejoin(ctx, former)
		if err == nil {
			r.config.Log.Info("joined again", "replica", r.Lease().ID)
			return nil
		}
		if errors.Is(err, store.ErrNewerSchema) || errors.Is(err, store.ErrKeyRotated) {
			return err
		}
		if tries == 0 {
			r.config.Log.Warn("cannot join again, retrying", "error", err)
		}
		pause(ctx, min(time.Second, r.renewalInterval()))
	}
	return nil
}

func (r *Replica) tryRejoin(ctx context.Context, former string) error {
	ctx, cancel := context.WithTimeout(ctx, r.config.LeaseTime)
	defer cancel()
	if _, err := r.db.Inspect(ctx); err != nil { // Of all queries, only this one is sure to work on a newer schema.
		return err
	}
	return r.join(ctx, former)
}

// remove removes a replica that has stopped, or has lost its lease. Its agents have the grace period to come back.
func (r *Replica) remove(ctx context.Context, id string) error {
	return r.config.DB.Update(ctx, func(tx *txn.Tx) error {
		there, err := tx.HasReplica(ctx, id)
		if err != nil || !there {
			return err
		}
		return tx.RemoveReplica(ctx, id, tx.Now.Add(r.config.Grace))
	})
}
