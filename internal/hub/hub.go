// Package hub assembles the hub from its parts.
package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/hub/api"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/version"
)

// sweepInterval is how often old events and tokens are deleted.
const sweepInterval = time.Hour

// Run serves until ctx ends, and then lets calls under way finish.
func Run(ctx context.Context, config Config, log hclog.Logger) (err error) {
	if err := config.check(); err != nil {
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
	server, err := newGRPCServer(ctx, api.Config{
		Fleet: f, Links: agents, GRPCAddress: addresses.grpc, HTTPSAddress: addresses.https, AgentImage: config.AgentImage,
	}, tlsConfig, registry, log.Named("api"))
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
	group.Go(func() error { return server.serve(ctx, ports.grpc) })
	group.Go(func() error {
		return daemon.ServeHTTP(ctx, tls.NewListener(ports.https, tlsConfig), publicMux(f), log.Named("https"))
	})
	group.Go(func() error { return daemon.ServeHTTP(ctx, ports.ops, ops, log.Named("ops")) })
	group.Go(func() error { agents.ExpireAwaited(ctx); return nil })
	group.Go(func() error { sweep(ctx, f, log); return nil })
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

// publicMux is what the HTTPS port serves.
func publicMux(f *fleet.Fleet) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", daemon.Healthz)
	mux.HandleFunc("GET /ca.crt", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-pem-file")
		_, _ = fmt.Fprintf(w, "%s", f.CA.Bundle())
	})
	return mux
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
