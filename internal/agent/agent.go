// Package agent assembles the agent from its parts.
package agent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/agent/apply"
	"github.com/towline-io/towline/internal/agent/election"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/agent/proxy"
	"github.com/towline-io/towline/internal/agent/state"
	"github.com/towline-io/towline/internal/agent/team"
	"github.com/towline-io/towline/internal/agent/upgrade"
	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/transport/dial"
	"github.com/towline-io/towline/internal/version"
)

// agent is one replica.
type agent struct {
	Config
	*clients
	log    hclog.Logger
	dialer dial.Dialer

	// Run sets the rest.
	election *election.Election
	gate     *upgrade.Gate
	gateway  *proxy.Proxy
	teams    *team.Guard
	losses   chan *agentv1.Loss
	// Both are nil on a standby.
	link    atomic.Pointer[link.Link]
	applier atomic.Pointer[apply.Applier]
}

// newAgent returns an agent that can reach its cluster and the hub, and no more.
func newAgent(config Config, log hclog.Logger) (*agent, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	kube.RouteKlog(log.Named("kubernetes"))
	clients, err := newClients(config)
	if err != nil {
		return nil, err
	}
	dialer, err := config.dialer()
	if err != nil {
		return nil, err
	}
	return &agent{Config: config, clients: clients, log: log, dialer: dialer}, nil
}

// Run runs one replica of the agent until ctx ends.
func Run(ctx context.Context, config Config, log hclog.Logger) error {
	a, err := newAgent(config, log)
	if err != nil {
		return err
	}
	a.teams, err = team.NewGuard(a.api, config.Namespace)
	if err != nil {
		return err
	}
	a.gateway, err = proxy.New(proxy.Config{
		Access: config.Tunnel, Forwards: config.Forwards, API: a.api, Teams: a.teams, DryRun: a.dryRun, Log: log.Named("proxy"),
	})
	if err != nil {
		return err
	}
	a.losses = make(chan *agentv1.Loss, maxLosses)
	a.election = election.New(a.leases, config.Namespace, config.ReplicaID, config.LeaseDuration)
	a.gate = upgrade.NewGate(a.election, a.store(noTerm), a.build(), log)

	group, ctx := errgroup.WithContext(ctx)
	if config.OpsListen != "" {
		listener, err := daemon.Listen(ctx, "--ops-listen", config.OpsListen)
		if err != nil {
			return err
		}
		log = log.With("ops", listener.Addr().String())
		ops := daemon.OpsMux(a.metrics(), a.gate.Ready)
		daemon.AddProfiles(ops)
		group.Go(func() error { return daemon.ServeHTTP(ctx, listener, ops, a.log.Named("ops")) })
	}
	log.Info("starting", "version", version.String(), "replica", config.ReplicaID)

	start(group, func() { a.gateway.Run(ctx) })
	start(group, func() { a.gate.ProbeHub(ctx, a.idleLink().CheckAny) })
	// The Lease is kept until all work has stopped.
	electionCtx, resign := context.WithCancel(context.WithoutCancel(ctx))
	if config.Standby {
		start(group, func() { a.election.Observe(electionCtx) })
	} else {
		group.Go(func() error { return a.gate.Compete(electionCtx) })
	}
	group.Go(func() error {
		defer resign()
		return a.leadWhenElected(ctx)
	})
	return group.Wait()
}

// start runs a task that cannot fail in a group.
func start(group *errgroup.Group, task func()) {
	group.Go(func() error {
		task()
		return nil
	})
}

// noTerm is the term of a store that writes no distribution.
const noTerm = 0

func (a *agent) store(term int64) *state.Store { return state.New(a.secrets, term) }

// build names what decides whether a replica can reach the hub, as far as it can know.
func (a *agent) build() string {
	route := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", a.Hubs, a.Name, a.dialer.Proxy.Settings(), a.ProxyCA))
	return fmt.Sprintf("%s %x", version.String(), route[:8])
}

// linkConfig has what it takes to ask the hub a question. A link that runs needs more.
func (a *agent) linkConfig(keeper link.Keeper) link.Config {
	return link.Config{
		Hubs:      a.Hubs,
		Dialer:    a.dialer,
		Window:    a.Window,
		Name:      a.Name,
		Token:     a.Token,
		ReplicaID: a.ReplicaID,
		Keeper:    keeper,
		Now:       time.Now,
		Log:       a.log.Named("link"),
	}
}

// idleLink returns a link that is never run, and only asks the hub questions.
func (a *agent) idleLink() *link.Link { return link.New(a.linkConfig(a.store(noTerm))) }

func (a *agent) metrics() *prometheus.Registry {
	leading := func() bool { return a.election.Status().Leading }
	connected := func() bool {
		l := a.link.Load()
		return l != nil && l.Connected()
	}
	registry := daemon.NewRegistry()
	registry.MustRegister(
		boolGauge("towline_agent_leading", "Whether this replica holds the Lease: 1 or 0.", leading),
		boolGauge("towline_agent_connected", "Whether this replica holds a link to the hub: 1 or 0.", connected),
	)
	return registry
}

func boolGauge(name, help string, is func() bool) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
		if is() {
			return 1
		}
		return 0
	})
}
