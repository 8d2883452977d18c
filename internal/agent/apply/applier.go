// Package apply makes a cluster match what its agent is assigned, and says how that is going.
//
// Each distribution has a goroutine of its own, so none can stall another. It runs a pass whenever
// an assignment arrives, a watch reports a change, or a retry is due. A pass stores what it is about
// to own before it writes it, and prunes only once the whole revision is applied.
package apply

import (
	"cmp"
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/agent/state"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

const (
	// arrivalTimeout is how long a revision that is on its way may hold up pruning.
	arrivalTimeout = 5 * time.Minute
	// settleTime is how long after its last write the agent takes itself for idle.
	settleTime = 3 * time.Second
)

// Config is what an Applier works with.
type Config struct {
	Dynamic dynamic.Interface
	// Discovery is any client of the API server, for paths under /api and /apis.
	Discovery rest.Interface
	State     *state.Store
	// Namespace is the agent's own.
	Namespace string
	Log       hclog.Logger
}

// Applier carries out assignments.
type Applier struct {
	Config
	kinds  *kinds
	live   *tracker
	owners *owners
	reach  func(context.Context) error
	// self is the workload that runs the agent, if any does.
	self manifest.Key

	changed, unstarted, reconfigured, worked wake.Signal

	mu       sync.Mutex
	holdings map[string]*holding
	// arriving says since when a revision has been on its way. It may want what another has dropped.
	// The name "" stands for whatever was on its way when the agent last stopped.
	arriving    map[string]time.Time
	starting    []*holding
	removed     map[string]*agentv1.Removed
	repairs     *agentv1.Repairs // Nil while there are none to tell of.
	lastRemoval *agentv1.Stamp
	settings    *agentv1.Settings
	leading     bool
	// writes is done whenever the agent may not write: it is frozen, or unsure of its Lease.
	writes     context.Context
	stopWrites context.CancelFunc
}

// Load returns an applier with what the cluster has stored. It writes no workload until SetLeading.
func Load(ctx context.Context, config Config) (*Applier, error) {
	settings, err := config.State.LoadSettings(ctx)
	if err != nil {
		return nil, err
	}
	lastRemoval, err := config.State.LoadLastRemoval(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := config.State.Holdings(ctx)
	if err != nil {
		return nil, err
	}
	self, err := findSelf(ctx, config.Dynamic, config.Namespace)
	if err != nil {
		return nil, err
	}
	a := &Applier{
		Config: config, self: self, kinds: newKinds(config.Discovery), live: newTracker(config.Dynamic), owners: newOwners(),
		changed: wake.New(), unstarted: wake.New(), reconfigured: wake.New(), worked: wake.New(),
		holdings: map[string]*holding{}, arriving: map[string]time.Time{"": time.Now()},
		removed: map[string]*agentv1.Removed{}, settings: settings, lastRemoval: lastRemoval,
	}
	a.writes, a.stopWrites = context.WithCancel(context.WithoutCancel(ctx))
	a.stopWrites()
	for _, s := range stored {
		a.add(s.Name, s.Slot).restore(s)
	}
	return a, nil
}

// add makes a holding, for Run to start. The caller holds mu, or is Load.
func (a *Applier) add(name string, slot *state.Slot) *holding {
	h := newHolding(a, name, slot)
	a.holdings[name], a.starting = h, append(a.starting, h)
	a.unstarted.Raise()
	return h
}

// Run applies until ctx ends. reach tries the hub on a new connection.
func (a *Applier) Run(ctx context.Context, reach func(context.Context) error) {
	a.reach = reach
	defer a.live.wait()
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { a.keepSettings(ctx) })
	group.Go(func() { a.giveMemoryBack(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.unstarted:
		}
		a.mu.Lock()
		for _, h := range a.starting {
			group.Go(func() { h.run(ctx) })
		}
		a.starting = nil
		a.mu.Unlock()
	}
}

// keepSettings stores the settings, so that a frozen agent stays so after a restart with no hub.
func (a *Applier) keepSettings(ctx context.Context) {
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-a.reconfigured:
		case <-retry:
		}
		a.mu.Lock()
		settings, leading := a.settings, a.leading
		a.mu.Unlock()
		if retry = time.After(time.Second); !leading {
			continue
		}
		if err := a.State.SaveSettings(ctx, settings); err != nil {
			a.Log.Warn("cannot store the settings, retrying", "error", err)
			retry = time.After(maxRetry)
		} else {
			retry = nil
		}
	}
}

// giveMemoryBack frees what a burst of work has left, once it is over. An idle program makes too
// little garbage for Go to get round to that for many minutes.
func (a *Applier) giveMemoryBack(ctx context.Context) {
	for quiet := time.After(settleTime); ; {
		select {
		case <-ctx.Done():
			return
		case <-a.worked:
			quiet = time.After(settleTime)
		case <-quiet:
			runtime.GC() // Pools keep their buffers for one more collection.
			debug.FreeOSMemory()
		}
	}
}

// SetLeading says whether the agent is sure that it holds its Lease.
func (a *Applier) SetLeading(leading bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.leading = leading
	a.regate()
}

// regate allows or stops writes, as the settings and the Lease say. The caller holds mu.
func (a *Applier) regate() {
	allowed := a.leading && !a.settings.GetFrozen()
	if allowed == (a.writes.Err() == nil) {
		return
	}
	if a.stopWrites(); allowed {
		a.writes, a.stopWrites = context.WithCancel(context.WithoutCancel(a.writes))
		for name := range a.arriving {
			a.arriving[name] = time.Now() // It could not be taken until now.
		}
	}
	for _, h := range a.holdings {
		h.wake.Raise()
	}
}

// Greet implements link.Holder.
func (a *Applier) Greet(hello *agentv1.Hello) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, h := range a.holdings {
		if h.shared.offer != nil {
			h.shared.offer = nil
			h.wake.Raise()
		}
		if h.shared.stored != nil {
			var reverted *agentv1.HoldingStatus
			if h.shared.report.GetStatus().GetReason() == protocol.ReasonReverted {
				reverted = h.shared.report.GetStatus()
			}
			hello.Holdings = append(hello.Holdings, holdingOf(h.shared.stored, reverted))
		}
	}
	hello.LastRemoval, hello.Settings = a.lastRemoval, a.settings
}

func holdingOf(a *agentv1.Assignment, status *agentv1.HoldingStatus) *agentv1.Holding {
	return &agentv1.Holding{Distribution: a.GetDistribution(), Uid: a.GetUid(), Stamp: a.GetStamp(), Content: a.GetHold().GetContent(), Status: status}
}

// Order implements link.Holder.
func (a *Applier) Order(orders *agentv1.Orders, fetch link.Fetch) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, assignment := range orders.GetAssignments() {
		name := assignment.GetDistribution()
		if assignment.GetAction() == nil {
			a.Log.Warn("ignoring an assignment that this agent does not understand", "distribution", name)
			continue
		}
		h := a.holdings[name]
		if h == nil {
			h = a.add(name, a.State.Slot(name))
		}
		h.shared.offer, a.arriving[name] = &offer{assignment: assignment, fetch: fetch}, time.Now()
		h.offered.Raise()
		h.wake.Raise()
	}
	// The first orders on a link repeat all that is still to come.
	for name := range a.arriving {
		if h := a.holdings[name]; h == nil || h.shared.offer == nil {
			a.arrived(name)
		}
	}
	if !proto.Equal(a.settings, orders.GetSettings()) {
		a.settings = orders.GetSettings()
		a.reconfigured.Raise()
		a.regate()
	}
}

// arrived notes that an offer has been dealt with, so that pruning can go on. The caller holds mu.
func (a *Applier) arrived(name string) {
	if delete(a.arriving, name); len(a.arriving) == 0 {
		for _, h := range a.holdings {
			h.wake.Raise()
		}
	}
}

// awaiting reports whether a revision may be on its way.
func (a *Applier) awaiting() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, since := range a.arriving {
		if time.Since(since) < arrivalTimeout {
			return true
		}
	}
	return false
}

// Statuses implements link.Holder.
func (a *Applier) Statuses() []*agentv1.Holding {
	a.mu.Lock()
	defer a.mu.Unlock()
	var statuses []*agentv1.Holding
	for _, h := range a.holdings {
		if h.shared.report != nil {
			statuses = append(statuses, h.shared.report)
		}
	}
	return statuses
}

// TakeRemoved implements link.Holder.
func (a *Applier) TakeRemoved() []*agentv1.Removed {
	a.mu.Lock()
	defer a.mu.Unlock()
	var removed []*agentv1.Removed
	for _, r := range a.removed {
		removed = append(removed, r)
	}
	clear(a.removed)
	return removed
}

// TakeRepairs implements link.Holder.
func (a *Applier) TakeRepairs() (repairs *agentv1.Repairs) {
	a.mu.Lock()
	defer a.mu.Unlock()
	repairs, a.repairs = a.repairs, nil
	return repairs
}

func (a *Applier) noteRepair(repair *agentv1.Repair) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.repairs = cmp.Or(a.repairs, &agentv1.Repairs{}); len(a.repairs.GetRepairs()) < protocol.MaxRepairs {
		a.repairs.Repairs = append(a.repairs.Repairs, repair)
	} else {
		a.repairs.Untold++
	}
	a.changed.Raise()
}

// Objects implements link.Holder.
func (a *Applier) Objects(distribution string) []*towlinev1.ObjectStatus {
	a.mu.Lock()
	defer a.mu.Unlock()
	if h := a.holdings[distribution]; h != nil {
		return h.shared.objects
	}
	return nil
}

// Changed implements link.Holder.
func (a *Applier) Changed() <-chan struct{} { return a.changed }
