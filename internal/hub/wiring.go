package hub

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/api"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/budget"
	"github.com/towline-io/towline/internal/hub/clusters"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/enrollment"
	"github.com/towline-io/towline/internal/hub/freezes"
	"github.com/towline-io/towline/internal/hub/images"
	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/hub/proxy"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/server"
	"github.com/towline-io/towline/internal/hub/sets"
	"github.com/towline-io/towline/internal/hub/syncs"
)

// subjects has one service for each of the hub's subjects.
type subjects struct {
	access        *access.Service
	content       *content.Service
	delivery      *delivery.Service
	rollouts      *rollouts.Service
	freezes       *freezes.Service
	distributions *distributions.Service
	clusters      *clusters.Service
	sets          *sets.Service
	enrollment    *enrollment.Service
}

// newSubjects makes the services from the bottom up. Each is given only those below it.
func newSubjects(config Config, dir *datadir.Dir, log hclog.Logger) (s subjects) {
	db := dir.DB
	s.access = access.New(db)
	s.content = content.New(db, dir.Vault)
	s.delivery = delivery.New(db, s.content)
	s.rollouts = rollouts.New(db, s.delivery)
	s.freezes = freezes.New(db, s.delivery, s.rollouts)
	s.distributions = distributions.New(distributions.Config{
		DB:            db,
		Content:       s.content,
		Delivery:      s.delivery,
		Rollouts:      s.rollouts,
		KeepRevisions: config.KeepRevisions,
		AuditLog:      log.Named("audit"),
	})
	s.clusters = clusters.New(db, s.content, s.delivery)
	s.sets = sets.New(sets.Config{DB: db, Content: s.content, Delivery: s.delivery, Distributions: s.distributions, Clusters: s.clusters})
	s.enrollment = enrollment.New(enrollment.Config{
		DB:             db,
		Authority:      dir.Authority,
		Clusters:       s.clusters,
		Delivery:       s.delivery,
		CertificateTTL: config.CertificateTTL,
		RenewalGrace:   config.RenewalGrace,
	})
	return s
}

// newHandlers makes the ways in. serving ends when the hub stops.
func (h *hub) newHandlers(serving context.Context) server.Handlers {
	db, authority := h.dir.DB.Store, h.dir.Authority
	metrics := daemon.NewRegistry()
	metrics.MustRegister(h.delivery.Metrics(), h.notifiers.Metrics())
	guard := auth.Guard{Store: db, CA: authority.CA, Replica: h.replica, Now: time.Now, Throttle: h.server.Throttle, SignIns: h.signIns}
	linked := links.NewServer(serving, links.Config{
		Store:      db,
		CA:         authority.CA,
		Enrollment: h.enrollment,
		Clusters:   h.clusters,
		Delivery:   h.delivery,
		Replica:    h.replica,
		Heartbeat:  h.config.Heartbeat,
		Metrics:    metrics,
		Log:        h.log.Named("links"),
	})
	trail := audit.NewTrail(db, metrics, h.log.Named("audit"))
	tunnels := proxy.New(proxy.Config{
		Trail:     trail,
		Guard:     guard,
		Links:     linked,
		Replica:   h.replica,
		Limits:    h.config.Tunnels,
		Heartbeat: h.config.Heartbeat,
		Metrics:   metrics,
		Log:       h.log,
	})
	memory := budget.New()
	services := api.Config{
		Store:         db,
		Authority:     authority,
		Access:        h.access,
		SignIns:       h.signIns,
		Enrollment:    h.enrollment,
		Clusters:      h.clusters,
		Content:       h.content,
		Distributions: h.distributions,
		Sets:          h.sets,
		Rollouts:      h.rollouts,
		Freezes:       h.freezes,
		Links:         linked,
		Tunnels:       tunnels,
		Syncs:         syncs.New(h.dir.DB),
		Images:        images.New(db, h.content, memory),
		Notifiers:     h.notifiers,
		Budget:        memory,
		Trail:         trail,
		GRPCAddress:   h.server.Addresses.GRPC,
		HTTPSAddress:  h.server.Addresses.HTTPS,
		HTTPSCA:       func() []byte { return h.server.HTTPSCA(authority.CA()) },
		AgentImage:    h.config.AgentImage,
		AgentHubs:     h.config.AgentHubs,
	}
	return server.Handlers{API: services, Guard: guard, Metrics: metrics}
}
