// Package agent assembles the agent from its parts.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/towline-io/towline/internal/agent/apply"
	"github.com/towline-io/towline/internal/agent/facts"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/agent/proxy"
	"github.com/towline-io/towline/internal/agent/state"
	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/transport/dial"
	"github.com/towline-io/towline/internal/version"
)

const (
	// factsTimeout is how long a new leader waits for its facts before it connects without them.
	factsTimeout = 20 * time.Second
	// loadInterval is the wait between tries to read the stored state.
	loadInterval = 2 * time.Second
)

type agent struct {
	Config
	*clients
	log       hclog.Logger
	election  *election
	probation *probation
	dialer    dial.Dialer
	gateway   *proxy.Proxy
	link      atomic.Pointer[link.Link] // Nil on a standby.
}

// newAgent returns an agent that can reach its cluster and the hub, and no more.
func newAgent(config Config, log hclog.Logger) (*agent, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	routeKlog(log.Named("kubernetes"))
	clients, err := newClients(config)
	if err != nil {
		return nil, err
	}
	dialer, err := config.dialer()
	return &agent{Config: config, clients: clients, log: log, dialer: dialer}, err
}

// Run runs one replica of the agent until ctx ends.
func Run(ctx context.Context, config Config, log hclog.Logger) error {
	a, err := newAgent(config, log)
	if err != nil {
		return err
	}
	if a.gateway, err = proxy.New(proxy.Config{Access: config.Tunnel, Forwards: config.Forwards, API: a.api, Log: log.Named("proxy")}); err != nil {
		return err
	}
	a.probation, a.election = newProbation(), &election{
		duration: config.LeaseDuration, changed: wake.New(),
		Interface: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: config.Namespace, Name: install.AgentName},
			Client:     a.leases,
			LockConfig: resourcelock.ResourceLockConfig{Identity: config.ReplicaID},
		},
	}

	group, ctx := errgroup.WithContext(ctx)
	if config.OpsListen != "" {
		listener, err := daemon.Listen(ctx, "--ops-listen", config.OpsListen)
		if err != nil {
			return err
		}
		log = log.With("ops", listener.Addr().String())
		ops := daemon.OpsMux(a.metrics(), a.ready)
		daemon.AddProfiles(ops)
		group.Go(func() error { return daemon.ServeHTTP(ctx, listener, ops, a.log.Named("ops")) })
	}
	log.Info("starting", "version", version.String(), "replica", config.ReplicaID)

	group.Go(func() error { a.gateway.Run(ctx); return nil })
	group.Go(func() error { a.knock(ctx); return nil })
	// The Lease is held until all work has stopped.
	electionCtx, resign := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { return a.compete(electionCtx) })
	group.Go(func() error {
		defer resign()
		return a.serve(ctx)
	})
	return group.Wait()
}

// serve leads whenever this replica has the Lease.
func (a *agent) serve(ctx context.Context) error {
	for before := (standing{}); ctx.Err() == nil; {
		now := a.election.standing()
		a.logContact(before, now)
		if before = now; now.leading {
			if err := a.lead(ctx, now.term); err != nil {
				return err
			}
			continue
		}
		select {
		case <-a.election.changed:
		case <-ctx.Done():
		}
	}
	return nil
}

func (a *agent) logContact(before, now standing) {
	switch {
	case now.contact != nil && before.contact == nil:
		a.log.Warn("cannot use the Lease; check that the cluster's API is up and that the join manifest is applied", "error", now.contact)
	case now.contact == nil && before.contact != nil:
		a.log.Info("the cluster's API answers again")
	case now.holder != before.holder && now.holder != a.ReplicaID:
		a.log.Info("standing by", "leader", now.holder)
	}
}

// lead does the agent's work for one term of the Lease. While the Lease cannot be renewed it writes
// nothing, but it keeps the link, so that the hub hears what is wrong.
func (a *agent) lead(ctx context.Context, term int64) error {
	a.log.Info("leading", "term", term)
	ctx, depose := context.WithCancel(ctx)
	defer depose()
	group, ctx := errgroup.WithContext(ctx)
	store, observer := state.New(a.core.Secrets(a.Namespace), term), facts.New(a.core, a.api.Host)
	loaded := make(chan *apply.Applier, 1)

	group.Go(func() error { observer.Run(ctx); return nil })
	group.Go(func() error {
		applier := a.load(ctx, store)
		if applier == nil {
			return nil
		}
		config := a.linkConfig(store)
		config.LeaseTerm, config.Observer, config.Holder, config.Gateway, config.Linked = term, observer, applier, a.gateway, wake.New()
		l := link.New(config)
		group.Go(func() error { a.vouch(ctx, store, config.Linked); return nil })
		applier.SetLeading(a.election.standing().leading) // Before its first pass, which would say otherwise.
		loaded <- applier
		group.Go(func() error { applier.Run(ctx, l.Reach); return nil })
		select {
		case <-observer.Loaded():
		case <-time.After(factsTimeout):
		case <-ctx.Done():
		}
		a.link.Store(l)
		defer a.link.Store(nil)
		return l.Run(ctx)
	})

	var applier *apply.Applier
	for before := a.election.standing(); ctx.Err() == nil; {
		now := a.election.standing()
		a.logContact(before, now)
		if before = now; now.holder != a.ReplicaID || now.term != term {
			depose()
		}
		observer.SetContact(now.contact)
		if applier != nil {
			applier.SetLeading(now.leading)
		}
		select {
		case applier = <-loaded:
		case <-a.election.changed:
		case <-ctx.Done():
		}
	}
	return group.Wait()
}

// linkConfig has what it takes to ask the hub a question. A link needs more.
func (a *agent) linkConfig(keeper link.Keeper) link.Config {
	return link.Config{
		Hubs: a.Hubs, Dialer: a.dialer, Window: a.Window, Name: a.Name, Token: a.Token, ReplicaID: a.ReplicaID, Keeper: keeper, Now: time.Now, Log: a.log.Named("link"),
	}
}

// load reads the stored state, however long that takes. It returns nil if ctx ends first.
func (a *agent) load(ctx context.Context, store *state.Store) *apply.Applier {
	for {
		applier, err := apply.Load(ctx, apply.Config{
			Dynamic: a.dynamic, Discovery: a.core.RESTClient(), State: store, Namespace: a.Namespace, Log: a.log.Named("apply"),
		})
		if err == nil || ctx.Err() != nil {
			return applier
		}
		a.log.Warn("cannot read the stored state, retrying", "error", err)
		select {
		case <-time.After(loadInterval):
		case <-ctx.Done():
		}
	}
}

// ready says why the replica could not take over, or is not working. It must have reached the hub
// once. After that the hub plays no part: an agent whose hub is down is doing its job.
func (a *agent) ready(context.Context) error {
	switch now := a.election.standing(); {
	case now.contact != nil:
		return fmt.Errorf("the cluster's API does not answer: %w", now.contact)
	case now.holder == "":
		return cmp.Or(a.probation.obstacle(), errors.New("no replica has the Lease yet"))
	}
	return a.probation.obstacle()
}

func (a *agent) metrics() *prometheus.Registry {
	registry := daemon.NewRegistry()
	gauge := func(name, help string, is func() bool) {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			if is() {
				return 1
			}
			return 0
		}))
	}
	gauge("towline_agent_leading", "Whether this replica holds the Lease: 1 or 0.", func() bool { return a.election.standing().leading })
	gauge("towline_agent_connected", "Whether this replica holds a link to the hub: 1 or 0.", func() bool {
		l := a.link.Load()
		return l != nil && l.Connected()
	})
	return registry
}
