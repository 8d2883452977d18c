// Package apply makes a cluster match what its agent is assigned, and says how that is going.
//
// Each distribution has a worker with a goroutine of its own, so none can stall another. The worker reconciles
// whenever an assignment arrives, a watch reports a change, or a retry is due. A reconcile gathers facts, asks
// package decide what to do, does that through package kube, and reports. It stores what it is about to own
// before it writes it, and prunes only once the whole revision is applied.
package apply

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/agent/prepull"
	"github.com/towline-io/towline/internal/agent/state"
	"github.com/towline-io/towline/internal/agent/team"
	"github.com/towline-io/towline/internal/agent/upgrade"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/manifest"
)

const (
	// settleTime is how long after its last write the agent takes itself for idle.
	settleTime = 3 * time.Second
	// leaseWait is the wait between looks at whether settings that are not stored yet may be.
	leaseWait = time.Second
)

// Config is what an Applier works with.
type Config struct {
	Cluster *kube.Client
	State   *state.Store
	Teams   *team.Guard
	// Namespace is the agent's own.
	Namespace string
	// ReportSiteFreeze is told of each change of the freeze on site, and with nil of its end. It must not block.
	ReportSiteFreeze func(*towlinev1.SiteFreeze)
	Log              hclog.Logger
}

// Applier carries out assignments. It is where the link and the workers meet.
type Applier struct {
	Config
	owners *owners
	puller *prepull.Puller
	// agentWorkload is the workload that runs the agent, if any does.
	agentWorkload manifest.Key
	// probeHub tries the hub on a new connection.
	probeHub func(context.Context) error

	changed, added, reconfigured, worked, freezeChanged wake.Signal

	mu        sync.Mutex
	mailboxes map[string]*mailbox
	unstarted []*worker
	// arriving says since when a revision has been on its way, by the name of its distribution.
	arriving    map[string]time.Time
	removed     map[string]*agentv1.Removed
	repairs     *agentv1.Repairs // Nil while there are none to tell of.
	lastRemoval *agentv1.Stamp
	settings    *agentv1.Settings
	leading     bool
	// siteFreeze is the freeze on site that is in force, or nil. freezeSightings counts what the watch has told of it.
	siteFreeze      *towlinev1.SiteFreeze
	freezeSightings int
	// writes is done whenever the agent may not write: its cluster is suspended, or it is unsure of its Lease.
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
	holdings, err := config.State.Holdings(ctx)
	if err != nil {
		return nil, err
	}
	agentWorkload, err := upgrade.FindWorkload(ctx, config.Cluster, config.Namespace)
	if err != nil {
		return nil, err
	}
	a := &Applier{
		Config:        config,
		owners:        newOwners(),
		agentWorkload: agentWorkload,
		changed:       wake.New(),
		added:         wake.New(),
		reconfigured:  wake.New(),
		worked:        wake.New(),
		freezeChanged: wake.New(),
		mailboxes:     map[string]*mailbox{},
		arriving:      map[string]time.Time{beforeRestart: time.Now()},
		removed:       map[string]*agentv1.Removed{},
		lastRemoval:   lastRemoval,
		settings:      settings,
	}
	if _, err := a.readSiteFreeze(ctx); err != nil {
		return nil, err
	}
	if a.puller, err = a.loadPuller(ctx); err != nil {
		return nil, err
	}
	a.writes, a.stopWrites = context.WithCancel(context.WithoutCancel(ctx))
	a.stopWrites()
	for _, holding := range holdings {
		w := a.addWorker(holding.Name, holding.Slot)
		w.restore(holding)
		a.mailboxes[holding.Name].stored = w.current.Assignment
	}
	return a, nil
}

// addWorker makes a worker and its mailbox, for Run to start. The caller has locked mu, or is Load.
func (a *Applier) addWorker(name string, slot *state.Slot) *worker {
	w := newWorker(a, name, slot)
	a.mailboxes[name] = &mailbox{worker: w.handle}
	a.unstarted = append(a.unstarted, w)
	a.added.Raise()
	return w
}

// Run applies until ctx ends. probeHub tries the hub on a new connection.
func (a *Applier) Run(ctx context.Context, probeHub func(context.Context) error) {
	a.probeHub = probeHub
	defer a.Cluster.Watches.Wait()
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { a.keepSettings(ctx) })
	group.Go(func() { a.giveMemoryBack(ctx) })
	group.Go(func() { a.puller.Run(ctx) })
	group.Go(func() { a.watchSiteFreeze(ctx) })
	group.Go(func() { a.endSiteFreezes(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.added:
		}
		a.mu.Lock()
		for _, w := range a.unstarted {
			group.Go(func() { w.run(ctx) })
		}
		a.unstarted = nil
		a.mu.Unlock()
	}
}

// SetLeading says whether the agent is sure that it has its Lease.
func (a *Applier) SetLeading(leading bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.leading = leading
	a.updateWrites()
}

// updateWrites allows or stops writes, as the settings and the Lease say. The caller has locked mu.
func (a *Applier) updateWrites() {
	allowed := a.leading && !a.settings.GetFrozen()
	wasAllowed := a.writes.Err() == nil
	if allowed == wasAllowed {
		return
	}
	a.stopWrites()
	if allowed {
		a.writes, a.stopWrites = context.WithCancel(context.WithoutCancel(a.writes))
		for name := range a.arriving {
			a.arriving[name] = time.Now() // It could not be taken until now.
		}
	}
	a.wakeAll()
}

// wakeAll has every worker reconcile. The caller has locked mu.
func (a *Applier) wakeAll() {
	for _, box := range a.mailboxes {
		box.worker.wake.Raise()
	}
}

// keepSettings stores the settings, so that a suspended cluster stays so after a restart with no hub.
func (a *Applier) keepSettings(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.reconfigured:
		case <-retry:
		}
		retry = a.saveSettings(ctx)
	}
}

// saveSettings returns when to try again, or nil if the settings are stored.
func (a *Applier) saveSettings(ctx context.Context) <-chan time.Time {
	a.mu.Lock()
	settings := a.settings
	leading := a.leading
	a.mu.Unlock()
	if !leading {
		return time.After(leaseWait)
	}
	if err := a.State.SaveSettings(ctx, settings); err != nil {
		a.Log.Warn("cannot store the settings, retrying", "error", err)
		return time.After(decide.MaxRetry)
	}
	return nil
}

// giveMemoryBack frees what a burst of work has left, once it is over. An idle program makes too
// little garbage for Go to get round to that for many minutes.
func (a *Applier) giveMemoryBack(ctx context.Context) {
	quiet := time.After(settleTime)
	for {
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
