package api

import (
	"cmp"
	"regexp"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/trust"
	"github.com/towline-io/towline/internal/transport/dial"
)

const (
	maxHubAddresses = 16
	maxProxySetting = 4 << 10
	// maxProxyCA has room for a company's chain. kubectl apply keeps a copy in an annotation.
	maxProxyCA = 64 << 10
)

// noProxyList has no '$', which a kubelet would expand.
var noProxyList = regexp.MustCompile(`^[A-Za-z0-9.,:/*\[\]_ -]*$`)

// installOptions checks all that a request says but its token.
func (s *accessService) installOptions(req *towlinev1.CreateJoinManifestRequest) (install.Options, error) {
	options := install.Options{
		Namespace: cmp.Or(req.GetNamespace(), install.DefaultNamespace),
		Image:     cmp.Or(req.GetImage(), s.AgentImage),
		Hubs:      req.GetHubAddresses(),
		Cluster:   req.GetCluster(),
		DaemonSet: req.GetDaemonSet(),
		Tunnel:    protocol.TunnelWord(req.GetTunnel()),
		Forwards:  req.GetForwards(),
		Proxy:     req.GetProxy(),
		NoProxy:   req.GetNoProxy(),
	}
	if len(options.Hubs) == 0 {
		options.Hubs = s.AgentHubs
	}
	if len(options.Hubs) == 0 {
		options.Hubs = []string{s.GRPCAddress}
	}
	if err := install.CheckImage(options.Image); err != nil {
		return options, rpcerr.Invalid("image", "%v", err)
	}
	if options.Cluster != "" {
		if err := request.CheckName("cluster", "cluster", options.Cluster); err != nil {
			return options, err
		}
	}
	if err := checkRoute(options); err != nil {
		return options, err
	}
	certificates, err := proxyCA(req.GetProxyCa())
	if err != nil {
		return options, err
	}
	options.ProxyCA = certificates
	if err := checkTunnel(req); err != nil {
		return options, err
	}
	return options, request.CheckNamespace("namespace", options.Namespace)
}

// checkRoute checks how the agent is to reach the hub.
func checkRoute(options install.Options) error {
	switch {
	case len(options.Hubs) > maxHubAddresses:
		return rpcerr.Invalid("hub_addresses", "%d addresses are over the limit of %d", len(options.Hubs), maxHubAddresses)
	case len(options.Proxy) > maxProxySetting:
		return rpcerr.Invalid("proxy", "the proxy's URL is over the limit of 4 KiB")
	case len(options.NoProxy) > maxProxySetting || !noProxyList.MatchString(options.NoProxy):
		return rpcerr.Invalid("no_proxy",
			"the hosts to dial without the proxy must be at most 4 KiB of names, addresses and ranges, with commas between")
	}
	for _, address := range options.Hubs {
		if _, err := protocol.ParseAddress(address); err != nil {
			return rpcerr.Invalid("hub_addresses", "%v", err)
		}
	}
	if _, err := dial.ParseProxy(options.Proxy, options.NoProxy); err != nil {
		return rpcerr.Invalid("proxy", "%v", err)
	}
	return nil
}

// proxyCA returns the certificates in a bundle and nothing else, since a file may hold a key too.
func proxyCA(bundle string) (string, error) {
	if bundle == "" {
		return "", nil
	}
	if len(bundle) > maxProxyCA {
		return "", rpcerr.Invalid("proxy_ca", "the proxy's CA is over the limit of 64 KiB; give only the certificates that it needs")
	}
	certificates, err := trust.Certificates([]byte(bundle))
	if err != nil {
		return "", rpcerr.Invalid("proxy_ca", "the proxy's CA: %v", err)
	}
	return string(certificates), nil
}

func checkTunnel(req *towlinev1.CreateJoinManifestRequest) error {
	level := cmp.Or(req.GetTunnel(), towlinev1.TunnelAccess_TUNNEL_ACCESS_FULL)
	switch err := protocol.CheckForwards(req.GetForwards()); {
	case protocol.TunnelWord(level) == "":
		return rpcerr.Invalid("tunnel", "the tunnel must be full, read-only or off")
	case err != nil:
		return rpcerr.Invalid("forwards", "%v", err)
	case len(req.GetForwards()) > 0 && level != towlinev1.TunnelAccess_TUNNEL_ACCESS_FULL:
		return rpcerr.Invalid("forwards", "a tunnel that is %s allows no forwards; leave one or the other out", protocol.TunnelWord(level))
	}
	return nil
}
