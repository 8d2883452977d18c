package replica

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/towline-io/towline/internal/hub/store"
)

// serve returns when a term has ended.
func (m *Member) serve(t *Term, chores func(context.Context)) {
	var work sync.WaitGroup
	defer work.Wait()
	if !m.Fleet.Store.Shared() {
		chores(t)
		return
	}
	work.Go(func() { m.renew(t) })
	work.Go(func() { m.follow(t) })
	for leading := false; t.Err() == nil; pause(t, m.Lease/renewalsPerLease) {
		// No older member can appear, so the oldest stays so for the rest of its term.
		if m.tidy(t) && !leading {
			leading = true
			m.Log.Info("driving rollouts, as the oldest replica")
			work.Go(func() { chores(t) })
		}
	}
}

// renew renews the lease, and ends the term no later than the others could find that it has run out.
func (m *Member) renew(t *Term) {
	expiry := time.AfterFunc(m.Lease-time.Since(t.began), func() { t.end(errors.New("it could not be renewed in time")) })
	defer expiry.Stop()
	for failures := 0; t.Err() == nil; {
		asked := time.Now()
		trying, cancel := context.WithTimeout(t, m.Lease/2)
		renewed, err := m.Fleet.Store.RenewLease(trying, t.ID, m.Lease)
		cancel()
		switch {
		case renewed:
			expiry.Reset(m.Lease - time.Since(asked))
			failures = 0
			pause(t, m.Lease/renewalsPerLease)
		case err == nil:
			t.end(errors.New("the database no longer has it"))
		case t.Err() == nil:
			if failures++; failures == 1 {
				m.Log.Warn("cannot renew the lease, retrying", "error", err)
			}
			pause(t, retryRenewal)
		}
	}
}

// follow passes on commits, and ends the term if it falls behind.
func (m *Member) follow(t *Term) {
	behind := time.AfterFunc(m.Lease, func() { t.end(errors.New("changes could not be read in time")) })
	defer behind.Stop()
	t.end(m.Fleet.Store.Follow(t, t.position, func(err error) {
		if err == nil {
			behind.Reset(m.Lease)
		}
	}))
}

// tidy removes the members whose leases have run out, and reports whether this is the oldest of the rest.
func (m *Member) tidy(t *Term) bool {
	ctx, cancel := context.WithTimeout(t, m.Lease)
	defer cancel()
	gone := m.Peers.ids() // Any that come later may be too new for the list.
	replicas, err := m.fenceExpired(ctx)
	if err != nil {
		m.Log.Debug("cannot look for replicas that are gone", "error", err)
		return false
	}
	var live []store.Replica
	for _, r := range replicas {
		if !r.Expired {
			live, gone = append(live, r), slices.DeleteFunc(gone, func(id string) bool { return id == r.GetId() })
		} else if err := m.Fleet.Leave(ctx, r.GetId(), m.Patience); err == nil {
			m.Log.Warn("removed a replica whose lease ran out", "replica", r.GetId(), "address", r.GetAddress())
		} else if t.Err() == nil {
			m.Log.Warn("cannot remove a replica whose lease ran out, retrying", "replica", r.GetId(), "error", err)
		}
	}
	m.Peers.drop(gone)
	return len(live) > 0 && live[0].GetId() == t.ID
}

// fenceExpired frees whatever lock the members whose leases have run out still hold, and returns all members.
func (m *Member) fenceExpired(ctx context.Context) ([]store.Replica, error) {
	replicas, err := m.Fleet.Store.Replicas(ctx)
	for _, r := range replicas {
		if r.Expired && err == nil {
			err = m.Fleet.Store.Fence(ctx, r)
		}
	}
	return replicas, err
}
