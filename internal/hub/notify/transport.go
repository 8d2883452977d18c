package notify

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"

	"golang.org/x/net/http/httpproxy"

	"github.com/towline-io/towline/internal/text"
)

const (
	maxCAFile          = 1 << 20
	maxResponseHeaders = 64 << 10
)

// Settings say how the hub reaches receivers. The flags of `towline-hub serve` describe them.
type Settings struct {
	CAFile, Proxy, NoProxy string
	// Transport, if set, takes the place of the network.
	Transport http.RoundTripper
}

func (s Settings) transport() (http.RoundTripper, error) {
	if s.Transport != nil {
		return s.Transport, nil
	}
	proxy, err := s.proxy()
	if err != nil {
		return nil, err
	}
	roots, err := s.roots()
	if err != nil {
		return nil, fmt.Errorf("--notifier-ca: %w", err)
	}
	dialer := &net.Dialer{Control: checkDial}
	return &http.Transport{
		Proxy:                  func(req *http.Request) (*url.URL, error) { return proxy(req.URL) },
		OnProxyConnectResponse: checkProxyAnswer,
		DialContext:            dialer.DialContext,
		TLSClientConfig:        &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    requestTimeout,
		MaxResponseHeaderBytes: maxResponseHeaders,
		// Messages are rare. Go would also log whatever a receiver sends on a connection that is idle.
		DisableKeepAlives: true,
	}, nil
}

// proxy returns the function that picks the proxy for an address. What the settings leave out, the environment says.
func (s Settings) proxy() (func(*url.URL) (*url.URL, error), error) {
	config := httpproxy.FromEnvironment()
	if s.NoProxy != "" {
		config.NoProxy = s.NoProxy
	}
	if s.Proxy == "" {
		return config.ProxyFunc(), nil
	}
	parsed, err := url.Parse(s.Proxy)
	if err != nil || parsed.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5"}, parsed.Scheme) {
		return nil, errors.New("--notifier-proxy must be an http://, https:// or socks5:// URL, such as http://proxy.example.com:3128")
	}
	config.HTTPProxy = s.Proxy
	config.HTTPSProxy = s.Proxy
	return config.ProxyFunc(), nil
}

// roots returns nil for the system's CAs alone.
func (s Settings) roots() (*x509.CertPool, error) {
	if s.CAFile == "" {
		return nil, nil
	}
	bundle, err := text.ReadFile(s.CAFile, maxCAFile)
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("%s has no PEM certificate", s.CAFile)
	}
	return roots, nil
}
