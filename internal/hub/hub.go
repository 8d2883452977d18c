// Package hub assembles the hub from its parts.
package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/hub/api"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/hub/proxy"
	"github.com/towline-io/towline/internal/socket"
	"github.com/towline-io/towline/internal/tunnel"
	"github.com/towline-io/towline/internal/version"
)

// sweepInterval is how often old events, old tokens and unused content are deleted.
const sweepInterval = time.Hour

// Run serves until ctx ends, and then lets calls under way finish.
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

	f := folder.fleet
	if err := f.Start(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	agents := links.NewServer(f, config.Heartbeat, ctx.Done(), log.Named("links"))
	defer f.Store.Subscribe(agents.Notify)()

	registry, tlsConfig := daemon.NewRegistry(), f.CA.ServerConfig(addresses.hosts, f.Now)
	registry.MustRegister(fleetMetrics{f.Store})
	guard := auth.Guard{Store: f.Store, CA: f.CA, Now: f.Now, Throttle: throttle}
	server, err := newGRPCServer(ctx, api.Config{
		Fleet: f, Links: agents, GRPCAddress: addresses.grpc, HTTPSAddress: addresses.https, AgentImage: config.AgentImage,
		HTTPSCA: func() []byte { return identity.bundle(f.CA.Bundle()) },
	}, guard, config.Window, tlsConfig, registry, log.Named("api"))
	if err != nil {
		return err
	}
	ops := daemon.OpsMux(registry, func(ctx context.Context) error {
		_, err := f.Store.Authority(ctx)
		return err
	})
	daemon.AddProfiles(ops)

	log.Info("serving", "version", version.String(), "advertise", addresses.grpc,
		"grpc", ports.grpc.Addr().String(), "https", ports.https.Addr().String(), "ops", ports.ops.Addr().String())
	tunnels := proxy.New(proxy.Config{Guard: guard, Links: agents, Limits: config.Tunnels, Heartbeat: config.Heartbeat, Metrics: registry, Log: log})
	webSockets := tunnel.NewListener()
	// The proxy outlasts its requests, so that each of them gets its audit record.
	serving, served := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { tunnels.Run(serving); return nil })
	group.Go(func() error { return server.serve(ctx, socket.Listener{Listener: ports.grpc}, webSockets) })
	group.Go(func() error {
		defer served()
		listener := tls.NewListener(socket.Listener{Listener: ports.https}, identity.tlsConfig(tlsConfig))
		err := daemon.ServeHTTP(ctx, listener, httpsHandler(tunnels, webSockets, throttle, f.CA.Bundle()), log.Named("https"))
		draining, cancel := context.WithTimeout(serving, daemon.DrainTimeout)
		defer cancel()
		tunnels.Drain(draining)
		return err
	})
	group.Go(func() error { return daemon.ServeHTTP(ctx, ports.ops, ops, log.Named("ops")) })
	group.Go(func() error { agents.ExpireAwaited(ctx); return nil })
	group.Go(func() error { sweep(ctx, f, log); return nil })
	group.Go(func() error { f.DriveRollouts(ctx, log.Named("rollouts")); return nil })
	err = group.Wait()
	agents.Wait()
	log.Info("stopped")
	// The last sweep stores that the agents which were connected have been seen until now.
	return errors.Join(err, f.Sweep(context.WithoutCancel(ctx)))
}

func sweep(ctx context.Context, f *fleet.Fleet, log hclog.Logger) {
	for {
		if err := f.Sweep(ctx); err != nil && ctx.Err() == nil {
			log.Error("cannot delete old records", "error", err)
		}
		select {
		case <-time.After(sweepInterval):
		case <-ctx.Done():
			return
		}
	}
}

type ports struct {
	grpc, https, ops net.Listener
}

func listen(ctx context.Context, config Config) (p ports, err error) {
	if p.grpc, err = daemon.Listen(ctx, "--grpc-listen", config.GRPCListen); err != nil {
		return p, err
	}
	if p.https, err = daemon.Listen(ctx, "--https-listen", config.HTTPSListen); err != nil {
		return p, err
	}
	p.ops, err = daemon.Listen(ctx, "--ops-listen", config.OpsListen)
	return p, err
}

func (p ports) close() {
	for _, listener := range []net.Listener{p.grpc, p.https, p.ops} {
		if listener != nil {
			_ = listener.Close()
		}
	}
}
