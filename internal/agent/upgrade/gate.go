package upgrade

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/towline-io/towline/internal/agent/election"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/agent/state"
	"github.com/towline-io/towline/internal/daemon/wake"
)

const (
	// vacantLeases is how many durations a Lease must have lain unrenewed before an unproven replica takes it.
	// That lets a proven replica go first.
	vacantLeases = 2
	// unprovenLeases is how many durations it then keeps it, before a proven replica that has come back gets its chance.
	unprovenLeases = 10
	// probeInterval is the pace of a replica's tries to reach the hub, before they back off.
	probeInterval = 15 * time.Second
)

// Gate keeps a new replica, which may be a broken one, from displacing one that works. Until it has reached the hub
// it is not ready, so Kubernetes keeps the replica before it. Nor does it run for the Lease, so that one stays the leader.
//
// But a cluster must work without its hub. So the build that last had a link, which is called proven, runs for the
// Lease at once. Any other build takes a Lease that nobody wants, for a while at a time.
type Gate struct {
	election *election.Election
	store    *state.Store
	build    string
	log      hclog.Logger

	// reached is closed by markReached, once the replica has reached the hub.
	reached     chan struct{}
	markReached func()
	// failure is why the last probe did not reach it.
	failure atomic.Pointer[error]
	// competing says that the replica runs for the Lease.
	competing atomic.Bool
}

// NewGate returns the gate of a replica that has not reached the hub yet.
// build names what decides whether a replica can reach the hub, as far as it can know.
func NewGate(e *election.Election, store *state.Store, build string, log hclog.Logger) *Gate {
	g := &Gate{election: e, store: store, build: build, log: log, reached: make(chan struct{})}
	g.markReached = sync.OnceFunc(func() { close(g.reached) })
	return g
}

func (g *Gate) hasReached() bool {
	select {
	case <-g.reached:
		return true
	default:
		return false
	}
}

// Ready says why the replica could not take over, or is not working. It must have reached the hub once.
// After that the hub plays no part: an agent whose hub is down is doing its job.
func (g *Gate) Ready(context.Context) error {
	lease := g.election.Status()
	if lease.Err != nil {
		return fmt.Errorf("the cluster's API does not answer: %w", lease.Err)
	}
	if !g.hasReached() {
		return g.whyNotReached()
	}
	if lease.Holder == "" {
		return errors.New("no replica has the Lease yet")
	}
	return nil
}

func (g *Gate) whyNotReached() error {
	if failure := g.failure.Load(); failure != nil {
		return fmt.Errorf("this replica has yet to reach the hub: %w", *failure)
	}
	return errors.New("this replica has yet to reach the hub")
}

// ProbeHub calls probe while the replica does not lead, until that works or ctx ends. A leader has its link instead.
func (g *Gate) ProbeHub(ctx context.Context, probe func(context.Context) error) {
	failures := 0
	for {
		select {
		case <-time.After(link.Backoff(failures, probeInterval)):
		case <-g.reached:
			return
		case <-ctx.Done():
			return
		}
		lease := g.election.Status()
		aboutToLead := lease.Holder == "" && g.competing.Load()
		if lease.Leading || aboutToLead || lease.Err != nil {
			continue
		}
		err := probe(ctx)
		if err == nil {
			g.log.Info("reached the hub")
			g.markReached()
			return
		}
		failures++
		g.failure.Store(&err)
		if failures == 1 && ctx.Err() == nil {
			g.log.Warn("not ready until this replica has reached the hub; `towline-agent check` finds the cause", "error", err)
		}
	}
}

// RecordProven stores that this build works, once the leader has a link.
func (g *Gate) RecordProven(ctx context.Context, linked wake.Signal) {
	for {
		select {
		case <-linked:
		case <-ctx.Done():
			return
		}
		g.markReached()
		if g.store.SaveProven(ctx, g.build) == nil { // Otherwise the next link tries again.
			return
		}
	}
}

// Compete runs for the Lease whenever this replica may, until ctx ends.
func (g *Gate) Compete(ctx context.Context) error {
	defer g.election.Release(ctx)
	for first := true; ctx.Err() == nil; first = false {
		proven := g.awaitPermission(ctx, first)
		if err := g.competeOnce(ctx, proven); err != nil {
			return err
		}
	}
	return nil
}

// competeOnce runs for the Lease until ctx ends, or until an unproven replica has had its time.
func (g *Gate) competeOnce(ctx context.Context, proven bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	limit := time.AfterFunc(unprovenLeases*g.election.Duration(), func() {
		if !proven && !g.hasReached() {
			stop()
		}
	})
	defer limit.Stop()
	g.competing.Store(true)
	defer g.competing.Store(false)
	return g.election.Run(ctx)
}

// awaitPermission returns when this replica may run for the Lease, and says whether that is for good.
// first says that it has not run for it since it started.
func (g *Gate) awaitPermission(ctx context.Context, first bool) (proven bool) {
	var (
		lastRecord []byte
		changedAt  time.Time
	)
	for {
		record, raw, err := g.election.Get(ctx)
		renewed := err == nil && !bytes.Equal(raw, lastRecord)
		unknown := err != nil && !apierrors.IsNotFound(err)
		if renewed || unknown || changedAt.IsZero() {
			lastRecord = raw
			changedAt = time.Now()
		}
		if g.isProven(ctx) {
			return true
		}
		restartedAsLeader := first && err == nil && record.HolderIdentity == g.election.Identity()
		vacant := time.Since(changedAt) > vacantLeases*g.election.Duration()
		if restartedAsLeader || vacant {
			return false
		}
		select {
		case <-time.After(g.election.RetryPeriod()):
		case <-g.reached:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

// isProven reports whether this build is the one that last had a link, or none has had one.
func (g *Gate) isProven(ctx context.Context) bool {
	proven, err := g.store.LoadProven(ctx)
	return err == nil && (proven == "" || proven == g.build)
}
