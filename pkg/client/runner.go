package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime/debug"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
)

// runner is the goroutine that looks after the runs under one cluster name.
type runner struct {
	*supervisor
	name    string
	latest  atomic.Pointer[towlinev1.Cluster]
	changed wake.Signal
	state   RunState
}

var unusableStates = map[error]RunState{
	ErrClusterOffline:       StateOffline,
	ErrClusterInMaintenance: StateMaintenance,
	ErrClusterPending:       StatePending,
	ErrTunnelOff:            StateTunnelOff,
}

func (r *runner) update(cluster *towlinev1.Cluster) {
	r.latest.Store(cluster)
	r.changed.Raise()
}

func (r *runner) enter(state RunState, err error) {
	if state == r.state || state == StateGone && r.state == "" {
		return
	}
	r.hookMu.Lock()
	defer r.hookMu.Unlock()
	r.hook(Transition{Cluster: r.name, From: r.state, To: state, Err: err})
	r.state = state
	if state == StateGone {
		r.state = ""
	}
}

func (r *runner) loop(ctx context.Context) {
	for {
		cluster := r.latest.Load()
		switch err := unusable(cluster); {
		case cluster == nil:
			r.enter(StateGone, nil)
			if r.remove() {
				return
			}
		case ctx.Err() != nil:
			<-r.changed
		case err != nil:
			why, _ := errors.AsType[statusError](err)
			r.enter(unusableStates[why.kind], err)
			<-r.changed
		default:
			r.serve(ctx, cluster)
		}
	}
}

// remove takes the runner off the list, unless its cluster has come back.
func (r *runner) remove() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	gone := r.latest.Load() == nil
	if gone {
		delete(r.runners, r.name)
	}
	return gone
}

// serve makes runs for as long as a cluster stays as it is, and returns when the last has.
func (r *runner) serve(ctx context.Context, cluster *towlinev1.Cluster) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		started time.Time
		ended   <-chan error // Nil while there is no run.
		due     = time.After(0)
		wait    = r.minBackoff
	)
	for ctx.Err() == nil {
		select {
		case <-due:
			now := r.latest.Load()
			if !canContinue(cluster, now) {
				return
			}
			r.enter(StateRunning, nil)
			started = time.Now()
			ended = r.start(ctx, now)
		case err := <-ended:
			ended = nil
			if ctx.Err() != nil || !canContinue(cluster, r.latest.Load()) {
				return
			}
			if err == nil {
				r.enter(StateFinished, nil)
				continue
			}
			if time.Since(started) > r.maxBackoff {
				wait = r.minBackoff
			}
			r.enter(StateFailed, err)
			due = time.After(wait/2 + rand.N(wait/2+1)) //nolint:gosec // Jitter is no secret.
			wait = min(2*wait, r.maxBackoff)
		case <-r.changed:
			if !canContinue(cluster, r.latest.Load()) {
				cancel()
			}
		case <-ctx.Done():
		}
	}
	if ended != nil {
		r.enter(StateStopping, nil)
		<-ended
	}
}

func (r *runner) start(ctx context.Context, cluster *towlinev1.Cluster) <-chan error {
	ended := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithCancel(ctx) // Whatever a run leaves behind ends with it.
		err := errors.New("the run ended its goroutine without returning")
		defer func() {
			if cause := recover(); cause != nil {
				err = &PanicError{cause, debug.Stack()}
			}
			cancel()
			ended <- err
		}()
		if config, configErr := r.config(ctx, r.name); configErr != nil {
			err = configErr
		} else {
			err = r.run(ctx, Member{proto.CloneOf(cluster), config})
		}
	}()
	return ended
}
