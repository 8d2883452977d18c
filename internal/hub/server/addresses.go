package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/protocol"
)

type listeners struct {
	grpc, https, ops net.Listener
}

// listen opens the three ports. After an error, the result has those that it did open.
func listen(ctx context.Context, settings Settings) (l listeners, err error) {
	open := settings.Listen
	if open == nil {
		open = daemon.Listen
	}
	if l.grpc, err = open(ctx, "--grpc-listen", settings.GRPCListen); err != nil {
		return l, err
	}
	if l.https, err = open(ctx, "--https-listen", settings.HTTPSListen); err != nil {
		return l, err
	}
	l.ops, err = open(ctx, "--ops-listen", settings.OpsListen)
	return l, err
}

func (l listeners) close() {
	for _, listener := range []net.Listener{l.grpc, l.https, l.ops} {
		if listener != nil {
			_ = listener.Close()
		}
	}
}

// Addresses is where the hub tells others to dial it. Peer is for other replicas.
type Addresses struct {
	GRPC, HTTPS, Peer string
	// hosts go in the hub's certificate, for clients such as grpcurl that check by name.
	hosts []string
}

func advertise(settings Settings, l listeners) (Addresses, error) {
	host := strings.Trim(settings.Advertise, "[]")
	if host != "" && protocol.CheckHostPort(net.JoinHostPort(host, "1")) != nil {
		return Addresses{}, fmt.Errorf("--advertise %q is not a host name or an IP address; "+
			"to advertise a port too, use --grpc-advertise and --https-advertise", settings.Advertise)
	}
	a := Addresses{
		GRPC:  cmp.Or(settings.GRPCAdvertise, publicAddress(host, l.grpc)),
		HTTPS: cmp.Or(settings.HTTPSAdvertise, publicAddress(host, l.https)),
		Peer:  cmp.Or(settings.PeerAdvertise, ownAddress(l.grpc)),
		hosts: []string{"localhost", "127.0.0.1", "::1"},
	}
	if err := protocol.CheckHostPort(a.Peer); err != nil {
		return Addresses{}, fmt.Errorf("--peer-advertise: %w", err)
	}
	if err := protocol.CheckHostPort(a.GRPC); err != nil {
		return Addresses{}, fmt.Errorf("--grpc-advertise: %w", err)
	}
	if err := protocol.CheckHostPort(a.HTTPS); err != nil {
		return Addresses{}, fmt.Errorf("--https-advertise: %w", err)
	}
	for _, address := range []string{a.GRPC, a.HTTPS} {
		if host, _, _ := net.SplitHostPort(address); !slices.Contains(a.hosts, host) {
			a.hosts = append(a.hosts, host)
		}
	}
	return a, nil
}

// publicAddress returns a listener's port on the advertised host, or without one, on the host that it is bound to.
func publicAddress(advertised string, listener net.Listener) string {
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	if net.ParseIP(host).IsUnspecified() {
		machine, _ := os.Hostname()
		host = cmp.Or(machine, "localhost")
	}
	return net.JoinHostPort(cmp.Or(advertised, host), port)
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
