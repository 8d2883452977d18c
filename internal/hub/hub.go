// Package hub wires the hub's packages together. It has no rule of its own.
package hub

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/hub/notify"
	"github.com/towline-io/towline/internal/hub/replica"
	"github.com/towline-io/towline/internal/hub/server"
	"github.com/towline-io/towline/internal/hub/signin"
	"github.com/towline-io/towline/internal/hub/store"
)

// Run serves until ctx ends. It then hands its agents over to any other replicas, and lets calls under way finish.
func Run(ctx context.Context, config Config, log hclog.Logger) (err error) {
	if err := config.check(); err != nil {
		return err
	}
	// Ports come first, so that one which is in use leaves no trace in the data folder.
	config.MaxTunnels = config.Tunnels.PerHub
	listening, err := server.Listen(ctx, config.Settings, log)
	if err != nil {
		return err
	}
	defer listening.Close()

	dir, err := datadir.Open(ctx, config.Location, listening.Addresses.GRPC, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()

	var auditOutput *audit.Output
	if config.AuditLog != "" {
		if auditOutput, err = audit.OpenOutput(config.AuditLog); err != nil {
			return fmt.Errorf("--audit-log: %w", err)
		}
		defer auditOutput.Close()
	}

	signIns, err := signin.New(signin.Config{
		Settings:     config.SignIn,
		DB:           dir.DB,
		Vault:        dir.Vault,
		GRPCAddress:  listening.Addresses.GRPC,
		HTTPSAddress: listening.Addresses.HTTPS,
		Log:          log.Named("signin"),
	})
	if err != nil {
		return err
	}
	defer signIns.Wait()

	notifiers, err := notify.New(notify.Config{
		Settings:     config.Notify,
		DB:           dir.DB,
		Vault:        dir.Vault,
		HTTPSAddress: listening.Addresses.HTTPS,
		Log:          log.Named("notify"),
	})
	if err != nil {
		return err
	}

	self, err := replica.Join(ctx, replica.Config{
		DB:        dir.DB,
		Key:       dir.Vault.PeerKey(),
		Address:   listening.Addresses.Peer,
		Window:    config.Window,
		LeaseTime: config.Lease,
		Grace:     links.Grace(config.Heartbeat),
		Joined:    dir.Authority.Load,
		Log:       log.Named("replica"),
	})
	if err != nil {
		return err
	}
	defer self.Peers.Close()

	h := &hub{config: config, log: log, server: listening, dir: dir, replica: self, subjects: newSubjects(config, dir, log)}
	h.auditOutput = auditOutput
	h.signIns = signIns
	h.notifiers = notifiers
	return h.serve(ctx)
}

// hub is a replica that has joined, and has yet to serve.
type hub struct {
	config    Config
	log       hclog.Logger
	server    *server.Server
	dir       *datadir.Dir
	replica   *replica.Replica
	signIns   *signin.Service
	notifiers *notify.Service
	subjects
	// auditOutput is nil without --audit-log. auditLog is then not run, and only has its metrics.
	auditOutput *audit.Output
	auditLog    *audit.Log
}

// serve serves until ctx ends or a newer hub migrates the database, and then stops each part in order.
func (h *hub) serve(ctx context.Context) error {
	// The jobs outlast the servers: the lease must cover every call, and each tunnelled request must get its audit record.
	running, stopJobs := context.WithCancel(context.WithoutCancel(ctx))
	defer stopJobs()
	serving, stopServing := context.WithCancel(running)
	defer stopServing()

	handlers := h.newHandlers(serving)
	h.auditLog = audit.NewLog(h.dir.DB.Store, h.auditOutput, handlers.Metrics, h.log.Named("audit"))
	unsubscribe := h.dir.DB.Store.Subscribe(handlers.API.Links.Notify)
	defer unsubscribe()
	var jobs sync.WaitGroup
	outdated := make(chan error, 1)
	jobs.Go(func() { outdated <- h.replica.Run(running, h.runOldestJobs) })
	jobs.Go(func() { handlers.API.Trail.Run(running) })
	jobs.Go(func() { h.runJobs(running, handlers.API.Links, handlers.API.Tunnels) })

	served := make(chan error, 1)
	go func() { served <- h.server.Serve(serving, handlers) }()
	var err error
	select {
	case err = <-served:
		stopServing()
	case err = <-outdated:
		h.server.MarkStopping()
		stopServing()
		err = errors.Join(err, <-served)
	case <-ctx.Done():
		h.server.MarkStopping()
		h.handOver(serving, handlers.API.Links)
		stopServing()
		err = <-served
	}
	handlers.API.Links.Wait()
	stopJobs()
	jobs.Wait()
	if !errors.Is(err, store.ErrNewerSchema) { // Otherwise it can write nothing, and the newer replicas remove it.
		h.leave(context.WithoutCancel(ctx))
	}
	h.log.Info("stopped")
	return err
}

func (h *hub) handOver(ctx context.Context, linked *links.Server) {
	ctx, cancel := context.WithTimeout(ctx, daemon.DrainTimeout)
	defer cancel()
	if h.replica.HasOthers(ctx) {
		h.log.Info("handing agents over to the other replicas")
		linked.HandOver(h.config.HandOver)
	}
}

func (h *hub) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, daemon.DrainTimeout)
	defer cancel()
	if err := h.replica.Leave(ctx); err != nil {
		h.log.Warn("cannot record that this replica has stopped, so that waits for its lease to run out", "error", err)
	}
}
