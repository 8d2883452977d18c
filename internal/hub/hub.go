// Package hub assembles the hub from its parts.
package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/hub/api"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/hub/proxy"
	"github.com/towline-io/towline/internal/hub/replica"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/transport/socket"
	"github.com/towline-io/towline/internal/tunnel"
	"github.com/towline-io/towline/internal/version"
)

// Run serves until ctx ends. It then hands its agents over to any other replicas, and lets calls under way finish.
func Run(ctx context.Context, config Config, log hclog.Logger) (err error) {
	if err := config.check(); err != nil {
		return err
	}
	throttle, err := config.throttle()
	if err != nil {
		return err
	}
	identity, err := loadHTTPSIdentity(config, log.Named("https"))
	if err != nil {
		return err
	}
	// Ports come first, so that one which is in use leaves no trace in the data folder.
	ports, err := listen(ctx, config)
	defer ports.close()
	if err != nil {
		return err
	}
	addresses, err := advertise(config, ports)
	if err != nil {
		return err
	}
	folder, err := openFolder(ctx, config, addresses.grpc, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, folder.close()) }()

	h := &hub{Config: config, fleet: folder.fleet, ports: ports, addresses: addresses, https: identity, throttle: throttle, log: log}
	if h.identity, err = replica.NewIdentity(h.fleet.Vault.PeerKey()); err != nil {
		return err
	}
	peers := replica.NewPeers(h.fleet.Store, h.identity, config.Window)
	defer peers.Close()
	h.member, err = replica.Join(ctx, replica.Config{
		Fleet: h.fleet, Peers: peers, Address: addresses.peer, Lease: config.Lease, Patience: links.Patience(config.Heartbeat), Log: log.Named("replica"),
	})
	if err != nil {
		return err
	}
	return h.serve(ctx)
}

// hub is a replica that has joined, and has yet to serve.
type hub struct {
	Config
	fleet     *fleet.Fleet
	member    *replica.Member
	identity  replica.Identity
	ports     ports
	addresses addresses
	https     httpsIdentity
	throttle  *auth.Throttle
	log       hclog.Logger
}

// serve serves until it is asked to stop, which is when asked ends.
func (h *hub) serve(asked context.Context) error {
	f, log, registry := h.fleet, h.log, daemon.NewRegistry()
	registry.MustRegister(f.Store, fleetMetrics{f, h.https, h.MaxClusterSeries})
	// The membership outlasts the servers, and the proxy outlasts its requests, so that each gets its audit record.
	lasting, finish := context.WithCancel(context.WithoutCancel(asked))
	defer finish()
	serving, stop := context.WithCancel(lasting)
	defer stop()
	servers, ctx := errgroup.WithContext(serving)

	agents := links.NewServer(ctx, h.member, h.Heartbeat, registry, log.Named("links"))
	defer f.Store.Subscribe(agents.Notify)()
	guard := auth.Guard{Store: f.Store, CA: f.CA, Replicas: h.identity, Member: h.member, Now: f.Now, Throttle: h.throttle}
	certificate := ca.ServerCertificate(f.CA, h.addresses.hosts, f.Now)
	tunnels := proxy.New(proxy.Config{Guard: guard, Links: agents, Member: h.member, Limits: h.Tunnels, Heartbeat: h.Heartbeat, Metrics: registry, Log: log})
	services := api.Config{
		Fleet: f, Links: agents, Tunnels: tunnels, GRPCAddress: h.addresses.grpc, HTTPSAddress: h.addresses.https, AgentImage: h.AgentImage, AgentHubs: h.AgentHubs,
		HTTPSCA: func() []byte { return h.https.bundle(f.CA().Bundle()) },
	}
	server, err := h.newGRPCServer(ctx, services, guard, certificate, registry)
	if err != nil {
		return err
	}
	dashboard, serveDashboard, err := h.newDashboard(ctx, services, guard)
	if err != nil {
		return err
	}
	ops := daemon.OpsMux(registry, func(ctx context.Context) error { return h.ready(ctx, asked) })
	daemon.AddProfiles(ops)
	webSockets := tunnel.NewListener()
	log.Info("serving", "version", version.String(), "advertise", h.addresses.grpc, "replica", h.member.Term().ID,
		"grpc", h.ports.grpc.Addr().String(), "https", h.ports.https.Addr().String(), "ops", h.ports.ops.Addr().String())

	var background sync.WaitGroup
	background.Go(func() { h.member.Run(lasting, func(ctx context.Context) { doChores(ctx, f, h.Heartbeat, log) }) })
	background.Go(func() { agents.Run(lasting) })
	background.Go(func() { paceCollector(lasting) })
	background.Go(func() { tunnels.Run(lasting) })
	background.Go(func() { followCA(lasting, f, h.DataDir, log) })
	background.Go(func() {
		repeat(lasting, sweepInterval, log, "cannot store last-seen times", func(ctx context.Context) error { return f.MarkSeen(ctx, h.member.Term().ID) })
	})
	servers.Go(serveDashboard)
	servers.Go(func() error {
		return serveGRPC(ctx, server.Server, socket.Listener{Listener: h.ports.grpc}, webSockets)
	})
	servers.Go(func() error {
		listener := tls.NewListener(socket.Listener{Listener: h.ports.https}, h.https.tlsConfig(certificate))
		err := daemon.ServeHTTP(ctx, listener, httpsHandler(tunnels, dashboard, webSockets, h.throttle, f.CA), log.Named("https"))
		draining, cancel := context.WithTimeout(lasting, daemon.DrainTimeout)
		defer cancel()
		tunnels.Drain(draining)
		return err
	})
	servers.Go(func() error { return daemon.ServeHTTP(ctx, h.ports.ops, ops, log.Named("ops")) })

	select {
	case <-ctx.Done():
	case <-asked.Done():
		server.health.Shutdown()
		h.handOver(ctx, agents)
	}
	stop()
	err = servers.Wait()
	agents.Wait()
	finish()
	background.Wait()
	leaving, cancel := context.WithTimeout(context.WithoutCancel(asked), daemon.DrainTimeout)
	defer cancel()
	if err := h.member.Leave(leaving); err != nil {
		log.Warn("cannot record that this replica has stopped, so that waits for its lease to run out", "error", err)
	}
	log.Info("stopped")
	return err
}

func (h *hub) handOver(ctx context.Context, agents *links.Server) {
	ctx, cancel := context.WithTimeout(ctx, daemon.DrainTimeout)
	defer cancel()
	if h.member.HasCompany(ctx) {
		h.log.Info("handing agents over to the other replicas")
		agents.HandOver(h.HandOver)
	}
}

// ready says why a load balancer should send this replica nothing.
func (h *hub) ready(ctx, asked context.Context) error {
	if asked.Err() != nil {
		return errors.New("the hub is stopping")
	}
	if _, err := h.fleet.Store.Replicas(ctx); err != nil || h.member.Term().Err() != nil {
		return store.ErrUnavailable
	}
	return nil
}

type ports struct {
	grpc, https, ops net.Listener
}

func listen(ctx context.Context, config Config) (p ports, err error) {
	open := config.Listen
	if open == nil {
		open = daemon.Listen
	}
	if p.grpc, err = open(ctx, "--grpc-listen", config.GRPCListen); err != nil {
		return p, err
	}
	if p.https, err = open(ctx, "--https-listen", config.HTTPSListen); err != nil {
		return p, err
	}
	p.ops, err = open(ctx, "--ops-listen", config.OpsListen)
	return p, err
}

func (p ports) close() {
	for _, listener := range []net.Listener{p.grpc, p.https, p.ops} {
		if listener != nil {
			_ = listener.Close()
		}
	}
}
