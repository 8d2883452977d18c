package agent

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/agent/state"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/version"
)

// A new replica may be a broken one. Until it has reached the hub it is not ready, so Kubernetes keeps the
// one before it, and it does not run for the Lease, so that one stays the leader.
//
// But a cluster must work without its hub. So the build that last held a link runs for the Lease at once,
// and any other takes a Lease that nobody wants, for a while at a time.
const (
	// vacantLeases is how many durations a Lease must have lain unrenewed, which lets a proven replica go first.
	vacantLeases = 2
	// trialLeases is how long an unproven replica then holds it, before it gives a proven one that has come back its chance.
	trialLeases = 10
	// knockInterval is the pace of a replica's tries to reach the hub, before they back off.
	knockInterval = 15 * time.Second
)

// probation is what a replica has shown so far.
type probation struct {
	// passed is closed once it has reached the hub.
	passed chan struct{}
	pass   func()
	// failure is why it last did not.
	failure atomic.Pointer[error]
	// competing says that it runs for the Lease.
	competing atomic.Bool
}

func newProbation() *probation {
	p := &probation{passed: make(chan struct{})}
	p.pass = sync.OnceFunc(func() { close(p.passed) })
	return p
}

func (p *probation) hasPassed() bool {
	select {
	case <-p.passed:
		return true
	default:
		return false
	}
}

// obstacle returns why the replica has not passed, or nil if it has.
func (p *probation) obstacle() error {
	if p.hasPassed() {
		return nil
	} else if failure := p.failure.Load(); failure != nil {
		return fmt.Errorf("this replica has yet to reach the hub: %w", *failure)
	}
	return errors.New("this replica has yet to reach the hub")
}

// build names what decides whether a replica can reach the hub, as far as it can know.
func (a *agent) build() string {
	route := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", a.Hubs, a.Name, a.dialer.Proxy.Settings(), a.ProxyCA))
	return fmt.Sprintf("%s %x", version.String(), route[:8])
}

// knock has a replica that does not lead prove itself, until it has or ctx ends. A leader does that with its link.
func (a *agent) knock(ctx context.Context) {
	l := link.New(a.linkConfig(state.New(a.core.Secrets(a.Namespace), 0)))
	for failures := 0; ; {
		select {
		case <-time.After(link.Backoff(failures, knockInterval)):
		case <-a.probation.passed:
			return
		case <-ctx.Done():
			return
		}
		if now := a.election.standing(); now.leading || now.holder == "" && a.probation.competing.Load() || now.contact != nil {
			continue
		}
		err := l.Vouched(ctx)
		if err == nil {
			a.log.Info("reached the hub")
			a.probation.pass()
		} else if failures++; a.probation.failure.Swap(&err) == nil && ctx.Err() == nil {
			a.log.Warn("not ready until this replica has reached the hub; `towline-agent check` finds the cause", "error", err)
		}
	}
}

// vouch records that this build works, once the leader has a link.
func (a *agent) vouch(ctx context.Context, store *state.Store, linked wake.Signal) {
	for {
		select {
		case <-linked:
		case <-ctx.Done():
			return
		}
		a.probation.pass()
		if store.SaveProven(ctx, a.build()) == nil { // Otherwise the next link tries again.
			return
		}
	}
}

// compete runs for the Lease whenever this replica may, until ctx ends.
func (a *agent) compete(ctx context.Context) error {
	if a.Standby {
		a.standBy(ctx)
		return nil
	}
	defer a.election.release(ctx)
	for fresh := true; ctx.Err() == nil; fresh = false {
		trusted := a.awaitTurn(ctx, fresh)
		turn, end := context.WithCancel(ctx)
		limit := time.AfterFunc(trialLeases*a.LeaseDuration, func() {
			if !trusted && !a.probation.hasPassed() {
				end()
			}
		})
		a.probation.competing.Store(true)
		err := a.election.run(turn)
		a.probation.competing.Store(false)
		limit.Stop()
		if end(); err != nil {
			return err
		}
	}
	return nil
}

// standBy only reads the Lease, which shows that the cluster answers.
func (a *agent) standBy(ctx context.Context) {
	for ctx.Err() == nil {
		_, _, _ = a.election.Get(ctx) // The election keeps the outcome.
		select {
		case <-time.After(a.election.retryPeriod()):
		case <-ctx.Done():
		}
	}
}

// awaitTurn returns when this replica may run for the Lease, and says whether that is for good.
func (a *agent) awaitTurn(ctx context.Context, fresh bool) (trusted bool) {
	var (
		store     = state.New(a.core.Secrets(a.Namespace), 0)
		last      []byte
		unchanged time.Time
	)
	for {
		record, raw, err := a.election.Get(ctx)
		if err == nil && !bytes.Equal(raw, last) || err != nil && !apierrors.IsNotFound(err) || unchanged.IsZero() {
			last, unchanged = raw, time.Now()
		}
		if proven, err := store.LoadProven(ctx); err == nil && (proven == "" || proven == a.build()) {
			return true
		}
		if fresh && err == nil && record.HolderIdentity == a.ReplicaID || time.Since(unchanged) > vacantLeases*a.LeaseDuration {
			return false
		}
		select {
		case <-time.After(a.election.retryPeriod()):
		case <-a.probation.passed:
			return true
		case <-ctx.Done():
			return false
		}
	}
}
