package replica

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/hub/store"
)

// Lease is one unbroken time as a replica. As a context, it ends when that does.
type Lease struct {
	context.Context
	// ID is the replica's, for as long as the lease lasts.
	ID string

	end      context.CancelCauseFunc
	secret   secret
	began    time.Time
	position store.Position
}

func (r *Replica) renewalInterval() time.Duration { return r.config.LeaseTime / renewalsPerLease }

// keep returns when a lease has ended.
func (r *Replica) keep(lease *Lease, jobs func(context.Context)) {
	if !r.db.Shared() {
		jobs(lease)
		return
	}
	var work sync.WaitGroup
	defer work.Wait()
	work.Go(func() { r.renew(lease) })
	work.Go(func() { r.follow(lease) })
	runsJobs := false
	for lease.Err() == nil {
		// No older replica can appear, so the oldest stays so for the rest of its lease.
		oldest := r.removeExpired(lease)
		if oldest == lease.ID && !runsJobs {
			runsJobs = true
			r.config.Log.Info("driving rollouts, as the oldest replica")
			work.Go(func() { jobs(lease) })
		}
		pause(lease, r.renewalInterval())
	}
}

// renew renews a lease, and ends it no later than the others could find that it has run out.
func (r *Replica) renew(lease *Lease) {
	length := r.config.LeaseTime
	expiry := time.AfterFunc(length-time.Since(lease.began), func() { lease.end(errors.New("it could not be renewed in time")) })
	defer expiry.Stop()
	failing := false
	for lease.Err() == nil {
		asked := time.Now()
		trying, cancel := context.WithTimeout(lease, length/2)
		renewed, err := r.db.RenewLease(trying, lease.ID, length)
		cancel()
		switch {
		case renewed:
			expiry.Reset(length - time.Since(asked))
			failing = false
			pause(lease, r.renewalInterval())
		case err == nil:
			lease.end(errors.New("the database no longer has it"))
		case lease.Err() == nil:
			if !failing {
				r.config.Log.Warn("cannot renew the lease, retrying", "error", err)
			}
			failing = true
			pause(lease, retryRenewal)
		}
	}
}

// follow tells subscribers of commits, and ends the lease if it falls behind.
func (r *Replica) follow(lease *Lease) {
	behind := time.AfterFunc(r.config.LeaseTime, func() { lease.end(errors.New("changes could not be read in time")) })
	defer behind.Stop()
	err := r.db.Follow(lease, lease.position, func(err error) {
		if err == nil {
			behind.Reset(r.config.LeaseTime)
		}
	})
	lease.end(err)
}

// removeExpired removes the replicas whose leases have run out. It returns the ID of the oldest of the rest, if it can tell.
func (r *Replica) removeExpired(lease *Lease) (oldest string) {
	ctx, cancel := context.WithTimeout(lease, r.config.LeaseTime)
	defer cancel()
	gone := sets.New(r.Peers.ids()...) // Any that come later may be too new for the list.
	all, err := r.fenceExpired(ctx)
	if err != nil {
		r.config.Log.Debug("cannot look for replicas that are gone", "error", err)
		return ""
	}
	for _, other := range all {
		id := other.GetId()
		if !other.Expired {
			oldest = cmp.Or(oldest, id)
			gone.Delete(id)
			continue
		}
		if err := r.remove(ctx, id); err == nil {
			r.config.Log.Warn("removed a replica whose lease ran out", "replica", id, "address", other.GetAddress())
		} else if lease.Err() == nil {
			r.config.Log.Warn("cannot remove a replica whose lease ran out, retrying", "replica", id, "error", err)
		}
	}
	r.Peers.drop(gone.UnsortedList())
	return oldest
}

// fenceExpired frees whatever lock the replicas whose leases have run out still have. It returns all replicas, oldest first.
func (r *Replica) fenceExpired(ctx context.Context) ([]store.Replica, error) {
	all, err := r.db.Replicas(ctx)
	if err != nil {
		return nil, err
	}
	for _, other := range all {
		if !other.Expired {
			continue
		}
		if err := r.db.Fence(ctx, other); err != nil {
			return nil, err
		}
	}
	return all, nil
}
