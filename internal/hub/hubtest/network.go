package hubtest

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/test/bufconn"

	"github.com/towline-io/towline/internal/protocol/trust"
)

// The hub's addresses. They exist only in memory, and are reached with [Hub.Dial].
const (
	GRPCAddress  = "127.0.0.1:7443"
	HTTPSAddress = "127.0.0.1:7444"
	OpsAddress   = "127.0.0.1:7445"
)

// bufferSize is how many bytes a connection buffers in each direction.
const bufferSize = 32 << 10

// callerAddress is where the hub sees every connection come from.
var callerAddress = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 50000}

// network stands in for TCP, since a goroutine that waits on a real socket would stop the bubble's clock.
type network struct {
	mu        sync.Mutex
	listeners map[string]*bufconn.Listener
}

func newNetwork() *network { return &network{listeners: map[string]*bufconn.Listener{}} }

func (n *network) listen(_ context.Context, flag, address string) (net.Listener, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[address] = bufconn.Listen(bufferSize)
	return listener{n.listeners[address], net.TCPAddrFromAddrPort(parsed)}, nil
}

// listener gives an in-memory listener and its connections the TCP addresses that the hub expects.
type listener struct {
	net.Listener
	address net.Addr
}

func (l listener) Addr() net.Addr { return l.address }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, net.ErrClosed
	}
	return acceptedConn{conn, l.address}, nil
}

type acceptedConn struct {
	net.Conn
	local net.Addr
}

func (c acceptedConn) LocalAddr() net.Addr { return c.local }
func (acceptedConn) RemoteAddr() net.Addr  { return callerAddress }

// Dial opens a plain connection to one of the hub's addresses.
func (h *Hub) Dial(ctx context.Context, address string) (net.Conn, error) {
	h.network.mu.Lock()
	listener := h.network.listeners[address]
	h.network.mu.Unlock()
	if listener == nil {
		return nil, fmt.Errorf("nothing listens at %s", address)
	}
	return listener.DialContext(ctx)
}

// TLSConfig returns a client's configuration that accepts only this hub, by the ca.crt that is in its
// data folder at the time of each handshake.
func (h *Hub) TLSConfig() *tls.Config {
	config := trust.Pin{}.TLSConfig(time.Now)
	config.CurvePreferences = []tls.CurveID{tls.X25519} // The cheapest.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		bundle, err := os.ReadFile(filepath.Join(h.Config.DataDir, "ca.crt"))
		if err != nil {
			return err
		}
		pin, err := trust.PinBundle(bundle)
		if err != nil {
			return err
		}
		return pin.VerifyHub(state.PeerCertificates, time.Now())
	}
	return config
}

// DialGRPC returns a connection to the gRPC port. It is closed when the test ends.
func (h *Hub) DialGRPC(config *tls.Config, options ...grpc.DialOption) *grpc.ClientConn {
	h.t.Helper()
	options = append(options, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithContextDialer(h.Dial))
	conn, err := grpc.NewClient("passthrough:///"+GRPCAddress, options...)
	Check(h.t, err)
	h.t.Cleanup(func() { _ = conn.Close() })
	return conn
}
