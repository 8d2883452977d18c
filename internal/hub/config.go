package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/proxy"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol"
)

// Config is the hub's settings. The flags of `towline-hub serve` describe them.
type Config struct {
	DataDir, KeyFile string
	// Database is PostgreSQL's URL, or empty for SQLite in the data folder.
	Database, DatabaseFile string

	PeerAdvertise    string
	Lease, HandOver  time.Duration
	MaxClusterSeries int

	GRPCListen, HTTPSListen, OpsListen       string
	Advertise, GRPCAdvertise, HTTPSAdvertise string
	// Listen opens the address that a flag names. It is nil for TCP; tests listen in memory.
	Listen func(ctx context.Context, flag, address string) (net.Listener, error)

	AgentImage                              string
	AgentHubs                               []string
	KeepRevisions                           int64
	Heartbeat, CertificateTTL, RenewalGrace time.Duration

	TLSCert, TLSKey, HTTPSCA string
	TrustedProxies           []string
	AnonymousRate            int
	Tunnels                  proxy.Limits
	Window                   protocol.Window
}

var errNoDataDir = errors.New("--data-dir is required; name the folder for the hub's database and keys")

func (c Config) check() error {
	switch {
	case c.DataDir == "":
		return errNoDataDir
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
	return nil
}

func (c Config) throttle() (*auth.Throttle, error) {
	var trusted []netip.Prefix
	for _, given := range c.TrustedProxies {
		prefix, err := netip.ParsePrefix(given)
		if address, addressErr := netip.ParseAddr(given); addressErr == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("--trusted-proxy %q is not an IP address or a range such as 10.0.0.0/8", given)
		}
		trusted = append(trusted, prefix)
	}
	return auth.NewThrottle(c.AnonymousRate, trusted), nil
}

func (c Config) keyFile() string { return cmp.Or(c.KeyFile, filepath.Join(c.DataDir, keyFileName)) }

// addresses is where the hub tells others to dial it.
type addresses struct {
	grpc, https, peer string
	// hosts go in the hub's certificate, for clients such as grpcurl that check by name.
	hosts []string
}

func advertise(config Config, p ports) (addresses, error) {
	advertised := strings.Trim(config.Advertise, "[]")
	if advertised != "" && protocol.CheckHostPort(net.JoinHostPort(advertised, "1")) != nil {
		return addresses{}, fmt.Errorf("--advertise %q is not a host name or an IP address; to advertise a port too, use --grpc-advertise and --https-advertise", config.Advertise)
	}
	a := addresses{hosts: []string{"localhost", "127.0.0.1", "::1"}}
	resolve := func(flag, address string, listener net.Listener) (string, error) {
		if address == "" {
			host, port, _ := net.SplitHostPort(listener.Addr().String())
			if net.ParseIP(host).IsUnspecified() {
				machine, _ := os.Hostname()
				host = cmp.Or(machine, "localhost")
			}
			address = net.JoinHostPort(cmp.Or(advertised, host), port)
		}
		if err := protocol.CheckHostPort(address); err != nil {
			return "", fmt.Errorf("%s: %w", flag, err)
		}
		if host, _, _ := net.SplitHostPort(address); !slices.Contains(a.hosts, host) {
			a.hosts = append(a.hosts, host)
		}
		return address, nil
	}
	if a.peer = cmp.Or(config.PeerAdvertise, ownAddress(p.grpc)); protocol.CheckHostPort(a.peer) != nil {
		return a, fmt.Errorf("--peer-advertise: %w", protocol.CheckHostPort(a.peer))
	}
	var grpcErr, httpsErr error
	a.grpc, grpcErr = resolve("--grpc-advertise", config.GRPCAdvertise, p.grpc)
	a.https, httpsErr = resolve("--https-advertise", config.HTTPSAdvertise, p.https)
	return a, cmp.Or(grpcErr, httpsErr)
}

// ownAddress returns where other machines are likely to reach a listener. In a pod, that is the pod's IP address.
func ownAddress(listener net.Listener) string {
	bound, _ := netip.ParseAddrPort(listener.Addr().String())
	if !bound.Addr().IsUnspecified() {
		return bound.String()
	}
	host := "127.0.0.1"
	own, _ := net.InterfaceAddrs()
	for _, address := range own {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			host = network.IP.String()
			break
		}
	}
	return net.JoinHostPort(host, fmt.Sprint(bound.Port()))
}
