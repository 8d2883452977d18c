package hub

import (
	"errors"
	"fmt"
	"time"

	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/notify"
	"github.com/towline-io/towline/internal/hub/proxy"
	"github.com/towline-io/towline/internal/hub/recovery"
	"github.com/towline-io/towline/internal/hub/server"
	"github.com/towline-io/towline/internal/hub/signin"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol"
)

// Config is the hub's settings. The flags of `towline-hub serve` describe them.
type Config struct {
	datadir.Location
	server.Settings

	Lease, HandOver time.Duration
	Heartbeat       time.Duration
	Tunnels         proxy.Limits
	SignIn          signin.Settings
	Notify          notify.Settings

	AgentImage                   string
	AgentHubs                    []string
	KeepRevisions                int64
	CertificateTTL, RenewalGrace time.Duration

	Retention recovery.Retention
	AuditLog  string
}

func (c Config) check() error {
	switch {
	case c.DataDir == "":
		return datadir.ErrNoDataDir
	case c.Heartbeat < 100*time.Millisecond || c.Heartbeat > time.Hour:
		return errors.New("--heartbeat must be between 100ms and 1h")
	case c.CertificateTTL < 2*time.Second:
		return errors.New("--certificate-ttl must be at least 2s")
	case c.Lease < time.Second || c.Lease > 10*time.Minute:
		return errors.New("--lease must be between 1s and 10m")
	case c.HandOver < 0 || c.MaxClusterSeries < 0:
		return errors.New("--hand-over and --max-cluster-series cannot be negative")
	case c.KeepRevisions < 1:
		return errors.New("--keep-revisions must be at least 1")
	case min(c.Retention.Audit, c.Retention.Events) < time.Hour:
		return errors.New("--audit-retention and --event-retention must be at least 1h, as in 90d")
	case c.Retention.AuditRecords < 1:
		return errors.New("--keep-audit-records must be at least 1")
	case c.RenewalGrace < 0:
		return errors.New("--renewal-grace cannot be negative")
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together; give both, or neither for a certificate from the hub's own CA")
	case c.AnonymousRate < 1 || c.AnonymousRate > 1e6:
		return errors.New("--anonymous-rate must be between 1 and 1000000")
	case min(c.Tunnels.PerCluster, c.Tunnels.PerUser, c.Tunnels.PerHub) < 1:
		return errors.New("--max-tunnels, --max-tunnels-per-cluster and --max-tunnels-per-user must be at least 1")
	}
	for _, address := range c.AgentHubs {
		if _, err := protocol.ParseAddress(address); err != nil {
			return fmt.Errorf("--agent-hub: %w", err)
		}
	}
	if err := install.CheckImage(c.AgentImage); err != nil {
		return fmt.Errorf("--agent-image: %w", err)
	}
	return c.SignIn.Check()
}
