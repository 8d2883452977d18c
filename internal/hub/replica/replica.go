// Package replica keeps one process a replica of its hub.
//
// A replica has a lease in the database, and hears of every commit. Its lease ends when either fails.
// Links, watches and tunnels end with their lease, since they could miss a revocation after it,
// and the process then joins again under a new ID. Any replica removes one whose lease has run out.
// The oldest runs the jobs that only one needs to.
//
// On SQLite there is one replica, which the lock on the data folder keeps alone. Its lease never runs out.
package replica

import (
	"context"
	"crypto/ed25519"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol"
)

const (
	// renewalsPerLease lets an outage take most of a lease, whenever it starts.
	renewalsPerLease = 5
	// retryRenewal is the wait after one that fails.
	retryRenewal = 200 * time.Millisecond
)

// Config is what a Replica works with.
type Config struct {
	DB *txn.DB
	// Key is how the replicas know one another, and Address is where the others reach this one.
	Key     ed25519.PrivateKey
	Address string
	Window  protocol.Window
	// LeaseTime is how long it can be out of touch with the database.
	LeaseTime time.Duration
	// Grace is how long the agents of a replica that is gone have to come back.
	Grace time.Duration
	// Joined is called before each lease begins, to read again what may have changed unheard.
	Joined func(context.Context) error
	Log    hclog.Logger
}

// Replica is this process's place in the hub.
type Replica struct {
	Identity Identity
	// Peers must be closed after use.
	Peers *Peers

	config Config
	db     *store.Store
	lease  atomic.Pointer[Lease]
}

// Join returns a replica with its first lease, which must be Run.
func Join(ctx context.Context, config Config) (*Replica, error) {
	identity, err := NewIdentity(config.Key)
	if err != nil {
		return nil, err
	}
	db := config.DB.Store
	r := &Replica{Identity: identity, Peers: newPeers(db, identity, config.Window), config: config, db: db}
	return r, r.join(ctx, "")
}

// Lease returns the newest lease, which may have ended.
func (r *Replica) Lease() *Lease { return r.lease.Load() }

// Run keeps the replica in the hub until ctx ends. It runs jobs whenever this is the oldest replica.
// It fails only with [store.ErrNewerSchema] or [store.ErrKeyRotated]. The process must then stop.
func (r *Replica) Run(ctx context.Context, jobs func(context.Context)) error {
	for ctx.Err() == nil {
		lease := r.Lease()
		stop := context.AfterFunc(ctx, func() { lease.end(nil) })
		r.keep(lease, jobs)
		if stop() {
			r.config.Log.Warn("the lease has ended, so links and watches are closed", "cause", context.Cause(lease))
			if err := r.rejoin(ctx, lease.ID); err != nil {
				return err
			}
		}
	}
	r.Lease().end(nil)
	return nil
}

// MarkSeen stores that this replica's agents have been seen until now, which heartbeats do not.
func (r *Replica) MarkSeen(ctx context.Context) error {
	return r.config.DB.Update(ctx, func(tx *txn.Tx) error { return tx.MarkSeen(ctx, r.Lease().ID, tx.Now) })
}

// Leave takes the replica out of the hub, once Run has returned.
func (r *Replica) Leave(ctx context.Context) error {
	// Leaving matters more than the last-seen times, so it is tried whatever became of those.
	seenErr := r.MarkSeen(ctx)
	if err := r.remove(ctx, r.Lease().ID); err != nil {
		return err
	}
	return seenErr
}

// HasOthers reports whether another replica could take this one's agents.
func (r *Replica) HasOthers(ctx context.Context) bool {
	all, _ := r.db.Replicas(ctx) // Without the database, none could.
	return slices.ContainsFunc(all, func(other store.Replica) bool { return !other.Expired && other.GetId() != r.Lease().ID })
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
