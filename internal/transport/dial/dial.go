// Package dial reaches a hub across whatever is in the way: a CONNECT proxy, or a load balancer that
// ends TLS. What it returns carries the same end-to-end TLS either way.
package dial

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/coder/websocket"

	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/trust"
	"github.com/towline-io/towline/internal/transport/socket"
)

// Dialer dials a hub. The zero value dials directly, and trusts the system's CAs.
type Dialer struct {
	Proxy Proxy
	// Roots are the CAs of proxies and load balancers. Nil means the system's.
	Roots *x509.CertPool
	// Hub lets a WebSocket end at the hub itself, under its own CA.
	Hub trust.Pin
}

// Roots returns the system's CAs, and those in a bundle from [trust.Certificates].
func Roots(bundle []byte) *x509.CertPool {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(bundle)
	return roots
}

// Dial returns a connection to the hub's gRPC server, at HOST:PORT or wss://HOST[:PORT].
func (d Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	parsed, err := protocol.ParseAddress(address)
	if err != nil {
		return nil, err
	}
	if !parsed.WebSocket {
		return d.TCP(ctx, parsed.HostPort)
	}
	transport := &http.Transport{
		DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return d.TLS(ctx, parsed.HostPort) },
	}
	defer transport.CloseIdleConnections()
	client := &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	//nolint:bodyclose // The library does.
	ws, resp, err := websocket.Dial(ctx, protocol.WebSocketScheme+parsed.HostPort+protocol.WebSocketPath, &websocket.DialOptions{
		HTTPClient: client, Host: withoutDefaultPort(parsed.HostPort),
	})
	switch {
	case err == nil:
		return socket.WebSocket(ws, nil), nil
	case resp != nil:
		return nil, fmt.Errorf("%s answered %d %s instead of opening a WebSocket; it must pass upgrades of %s on to the hub's HTTPS port",
			parsed.HostPort, resp.StatusCode, http.StatusText(resp.StatusCode), protocol.WebSocketPath)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return nil, request.Err
	}
	return nil, err
}

func withoutDefaultPort(hostPort string) string {
	if _, port, _ := net.SplitHostPort(hostPort); port == "443" {
		return hostPort[:len(hostPort)-len(":443")]
	}
	return hostPort
}

// TCP returns a connection to HOST:PORT, through the proxy if that applies.
func (d Dialer) TCP(ctx context.Context, hostPort string) (net.Conn, error) {
	if proxy := d.Proxy.forAddress(hostPort); proxy != nil {
		return d.connect(ctx, proxy, hostPort)
	}
	return direct(ctx, hostPort)
}

func direct(ctx context.Context, hostPort string) (net.Conn, error) {
	// Heartbeats do the work of keep-alive probes, which a metered link would pay for.
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", hostPort)
	return socket.Tune(conn), err
}

// TLS returns a connection for HTTP/1.1 to the hub's HTTPS port, or to what stands in front of it.
func (d Dialer) TLS(ctx context.Context, hostPort string) (*tls.Conn, error) {
	conn, err := d.TCP(ctx, hostPort)
	if err != nil {
		return nil, err
	}
	return d.handshake(ctx, conn, hostPort)
}

func (d Dialer) handshake(ctx context.Context, conn net.Conn, hostPort string) (*tls.Conn, error) {
	host, _, _ := net.SplitHostPort(hostPort)
	secured := tls.Client(conn, &tls.Config{
		ServerName:         host,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection makes the usual check, unless the server is the hub.
		VerifyConnection: func(state tls.ConnectionState) error {
			chain := state.PeerCertificates
			if d.Hub.VerifyHub(chain, time.Now()) == nil {
				return nil
			}
			options := x509.VerifyOptions{DNSName: host, Roots: d.Roots, Intermediates: x509.NewCertPool()}
			for _, cert := range chain[1:] {
				options.Intermediates.AddCert(cert)
			}
			_, err := chain[0].Verify(options)
			if errors.As(err, &x509.UnknownAuthorityError{}) {
				return fmt.Errorf("%w; if a proxy or a load balancer ends TLS there, give its CA as the proxy CA (--proxy-ca)", err)
			}
			return err
		},
	})
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS with %s: %w", hostPort, err)
	}
	return secured, nil
}
