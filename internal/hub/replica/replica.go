// Package replica keeps one process a member of its hub.
//
// A member has a lease in the database, and hears of every commit. A term lasts for as long as both
// hold. Links, watches and tunnels end with their term, since they could miss a revocation after it,
// and the process then joins again under a new ID. Any member removes one whose lease has run out,
// and the oldest does the chores that need doing only once.
//
// On SQLite there is one member, which the lock on the data folder keeps alone. Its lease never runs out.
package replica

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/version"
)

const (
	// renewalsPerLease lets an outage take most of a lease, whenever it starts.
	renewalsPerLease = 5
	// retryRenewal is the wait after one that fails.
	retryRenewal = 200 * time.Millisecond
)

// Config is what a Member works with.
type Config struct {
	Fleet *fleet.Fleet
	Peers *Peers
	// Address is where the others reach it.
	Address string
	// Lease is how long it can be out of touch. Patience is how long the agents of one that is gone have to come back.
	Lease, Patience time.Duration
	Log             hclog.Logger
}

// Term is one membership. As a context, it ends when that does.
type Term struct {
	context.Context
	ID string

	end      context.CancelCauseFunc
	pass     pass
	began    time.Time
	position store.Position
}

// Member is this process's place in the hub.
type Member struct {
	Config
	term atomic.Pointer[Term]
}

// Join returns a member in its first term, which must be Run.
func Join(ctx context.Context, config Config) (*Member, error) {
	m := &Member{Config: config}
	return m, m.join(ctx, "")
}

// Term returns the newest term, which may have ended.
func (m *Member) Term() *Term { return m.term.Load() }

func (m *Member) join(ctx context.Context, former string) (err error) {
	t, db := &Term{ID: strings.ToLower(rand.Text()[:10]), pass: pass(rand.Text()), began: time.Now()}, m.Fleet.Store
	if db.Shared() { // One that froze while it wrote has the lock that joining needs.
		if _, err := m.fenceExpired(ctx); err != nil {
			return err
		}
	}
	record := &towlinev1.Replica{Id: t.ID, Address: m.Address, Version: version.String(), StartTime: timestamppb.New(t.began)}
	if err := m.Fleet.Join(ctx, store.Replica{Replica: record, Pass: string(t.pass)}, former, m.Lease, m.Patience); err != nil {
		return err
	}
	if db.Shared() {
		if t.position, err = db.Position(ctx); err != nil {
			return err
		}
	}
	if err := m.Fleet.LoadCA(ctx); err != nil {
		return err
	}
	t.Context, t.end = context.WithCancelCause(context.Background())
	m.term.Store(t)
	return nil
}

// Run keeps the membership until ctx ends. It runs chores whenever this is the oldest member.
func (m *Member) Run(ctx context.Context, chores func(context.Context)) {
	for ctx.Err() == nil {
		t := m.Term()
		stop := context.AfterFunc(ctx, func() { t.end(nil) })
		m.serve(t, chores)
		if stop() {
			m.Log.Warn("the lease has ended, so links and watches are closed", "cause", context.Cause(t))
			m.rejoin(ctx, t.ID)
		}
	}
	m.Term().end(nil)
}

func (m *Member) rejoin(ctx context.Context, former string) {
	for logged := false; ctx.Err() == nil; logged = true {
		trying, cancel := context.WithTimeout(ctx, m.Lease)
		err := m.join(trying, former)
		cancel()
		if err == nil {
			m.Log.Info("joined again", "replica", m.Term().ID)
			return
		} else if !logged {
			m.Log.Warn("cannot join again, retrying", "error", err)
		}
		pause(ctx, min(time.Second, m.Lease/renewalsPerLease))
	}
}

// Leave ends the membership, once Run has returned.
func (m *Member) Leave(ctx context.Context) error {
	id := m.Term().ID
	return cmp.Or(m.Fleet.MarkSeen(ctx, id), m.Fleet.Leave(ctx, id, m.Patience))
}

// HasCompany reports whether another member could take this one's agents.
func (m *Member) HasCompany(ctx context.Context) bool {
	replicas, _ := m.Fleet.Store.Replicas(ctx) // Without the database, none could.
	return slices.ContainsFunc(replicas, func(r store.Replica) bool { return !r.Expired && r.GetId() != m.Term().ID })
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
