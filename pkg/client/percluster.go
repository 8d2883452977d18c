package client

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
)

// Member is the cluster that a run is for.
type Member struct {
	// Cluster is as it was when the run started.
	Cluster *towlinev1.Cluster
	// Config reaches its API, as that of [Client.RESTConfig] does. It is the run's own.
	Config *rest.Config
}

// RunState is what [Client.RunPerCluster] is doing about a cluster. Its values are fit for a metric's label.
type RunState string

// The states of a cluster.
const (
	// StateRunning has a run.
	StateRunning RunState = "running"
	// StateStopping has a run that has been cancelled, and has yet to return.
	StateStopping RunState = "stopping"
	// StateFailed waits to run again.
	StateFailed RunState = "failed"
	// StateFinished has had a run that returned nil.
	StateFinished RunState = "finished"
	// StateOffline, StateMaintenance, StatePending and StateTunnelOff cannot be used.
	StateOffline     RunState = "offline"
	StateMaintenance RunState = "maintenance"
	StatePending     RunState = "pending"
	StateTunnelOff   RunState = "tunnel_off"
	// StateGone is each cluster's last: it was deleted or no longer matches, or RunPerCluster is ending.
	StateGone RunState = "gone"
)

// Transition is a cluster's change of state. To keep a gauge, subtract one from From unless that is
// empty, and add one to To unless that is [StateGone].
type Transition struct {
	Cluster string
	// From is empty for a cluster that is new.
	From, To RunState
	// Err is why it has failed or cannot be used.
	Err error
}

// RunOption is a setting of [Client.RunPerCluster].
type RunOption func(*supervisor)

// WithStateHook has hook called for every transition, one at a time and in order. It should be quick.
func WithStateHook(hook func(Transition)) RunOption { return func(s *supervisor) { s.hook = hook } }

// WithBackoff sets the wait after a failure, which doubles from first to most, with jitter. It starts over
// after a run that has lasted longer than most. The defaults are a second and a minute.
func WithBackoff(first, most time.Duration) RunOption {
	return func(s *supervisor) {
		s.minBackoff = max(first, time.Millisecond)
		s.maxBackoff = max(s.minBackoff, most)
	}
}

// PanicError is the failure of a run that has panicked.
type PanicError struct {
	// Value is what was given to panic.
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprint("panic: ", e.Value) }

// RunPerCluster calls run, in a goroutine of its own, for each cluster that matches a label selector and
// can be used. The empty selector matches all.
//
// A run's context ends when its cluster goes offline, enters maintenance, stops matching, is deleted or
// is replaced. It does not end when the hub restarts. A cluster never has two runs: the next waits for the
// last to return. One that fails or panics starts again after a back-off. One that returns nil does not, until
// its cluster has gone and come back. No cluster delays another. A panic in a goroutine that run has started
// cannot be contained.
//
// It returns once every run has: with nil when ctx ends, or else with the error of its watch. That is
// for a hub which cannot be reached at the start, or which refuses the token.
func (c *Client) RunPerCluster(ctx context.Context, selector string, run func(context.Context, Member) error, options ...RunOption) error {
	s := &supervisor{
		run:        run,
		config:     c.restConfig,
		hook:       func(Transition) {},
		minBackoff: time.Second,
		maxBackoff: time.Minute,
		runners:    map[string]*runner{},
	}
	for _, option := range options {
		option(s)
	}
	return s.follow(ctx, c.WatchClusters(ctx, &towlinev1.WatchClustersRequest{LabelSelector: selector}))
}

// supervisor is one call of RunPerCluster.
type supervisor struct {
	run        func(context.Context, Member) error
	config     func(context.Context, string) (*rest.Config, error)
	hook       func(Transition)
	minBackoff time.Duration
	maxBackoff time.Duration
	running    sync.WaitGroup
	// hookMu keeps the calls of hook one at a time.
	hookMu sync.Mutex

	mu      sync.Mutex
	runners map[string]*runner
}

func (s *supervisor) follow(ctx context.Context, updates iter.Seq2[Update[*towlinev1.Cluster], error]) error {
	defer s.running.Wait()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, r := range s.runners {
			r.update(nil)
		}
	}()
	for update, err := range updates {
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case update.Type == towlinev1.WatchEventType_WATCH_EVENT_TYPE_PUT:
			s.update(ctx, update.Resource.GetName(), update.Resource)
		case update.Type == towlinev1.WatchEventType_WATCH_EVENT_TYPE_DELETED:
			s.update(ctx, update.Resource.GetName(), nil)
		}
	}
	return nil
}

// update gives a cluster, or nil if it is gone, to its runner.
func (s *supervisor) update(ctx context.Context, name string, cluster *towlinev1.Cluster) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.runners[name]
	if r == nil && cluster != nil {
		r = &runner{supervisor: s, name: name, changed: wake.New()}
		s.runners[name] = r
		defer s.running.Go(func() { r.loop(ctx) })
	}
	if r != nil {
		r.update(cluster)
	}
}
