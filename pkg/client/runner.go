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

// keeper is the goroutine that looks after the runs under one cluster name.
type keeper struct {
	*supervisor
	name    string
	latest  atomic.Pointer[towlinev1.Cluster]
	changed wake.Signal
	state   RunState
}

var unusableStates = map[error]RunState{
	ErrClusterOffline: StateOffline, ErrClusterInMaintenance: StateMaintenance, ErrClusterPending: StatePending, ErrTunnelOff: StateTunnelOff,
}

func (k *keeper) tell(cluster *towlinev1.Cluster) {
	k.latest.Store(cluster)
	k.changed.Raise()
}

func (k *keeper) enter(state RunState, err error) {
	if state == k.state || state == StateGone && k.state == "" {
		return
	}
	k.hooking.Lock()
	defer k.hooking.Unlock()
	k.hook(Transition{Cluster: k.name, From: k.state, To: state, Err: err})
	if k.state = state; state == StateGone {
		k.state = ""
	}
}

func (k *keeper) keep(ctx context.Context) {
	for {
		cluster := k.latest.Load()
		switch err := unusable(cluster); {
		case cluster == nil:
			if k.enter(StateGone, nil); k.retire() {
				return
			}
		case ctx.Err() != nil:
			<-k.changed
		case err != nil:
			why, _ := errors.AsType[statusError](err)
			k.enter(unusableStates[why.kind], err)
			<-k.changed
		default:
			k.serve(ctx, cluster)
		}
	}
}

// retire takes the keeper off the list, unless its cluster has come back.
func (k *keeper) retire() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	gone := k.latest.Load() == nil
	if gone {
		delete(k.keepers, k.name)
	}
	return gone
}

// serve makes runs for as long as a cluster stays as it is, and returns when the last has.
func (k *keeper) serve(ctx context.Context, cluster *towlinev1.Cluster) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		started time.Time
		ended   <-chan error // Nil while there is no run.
		due     = time.After(0)
		wait    = k.first
	)
	for ctx.Err() == nil {
		select {
		case <-due:
			now := k.latest.Load()
			if !outlasts(cluster, now) {
				return
			}
			k.enter(StateRunning, nil)
			started, ended = time.Now(), k.start(ctx, now)
		case err := <-ended:
			if ended = nil; ctx.Err() != nil || !outlasts(cluster, k.latest.Load()) {
				return
			} else if err == nil {
				k.enter(StateFinished, nil)
				continue
			}
			if time.Since(started) > k.most {
				wait = k.first
			}
			k.enter(StateFailed, err)
			due, wait = time.After(wait/2+rand.N(wait/2+1)), min(2*wait, k.most) //nolint:gosec // Jitter is no secret.
		case <-k.changed:
			if !outlasts(cluster, k.latest.Load()) {
				cancel()
			}
		case <-ctx.Done():
		}
	}
	if ended != nil {
		k.enter(StateStopping, nil)
		<-ended
	}
}

func (k *keeper) start(ctx context.Context, cluster *towlinev1.Cluster) <-chan error {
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
		if config, configErr := k.config(ctx, k.name); configErr != nil {
			err = configErr
		} else {
			err = k.run(ctx, Member{proto.CloneOf(cluster), config})
		}
	}()
	return ended
}
