package dial

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/transport/socket"
)

// Client is a gRPC connection to a hub.
type Client struct {
	*grpc.ClientConn
	failure atomic.Pointer[error]
}

// Failure returns why the latest attempt to connect failed, if it did. gRPC passes that on only as text.
func (c *Client) Failure() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// NewClient returns a client of the hub at an address, which connects when it is first used.
func (d Dialer) NewClient(address string, config *tls.Config, options ...grpc.DialOption) (*Client, error) {
	parsed, err := protocol.ParseAddress(address)
	if err != nil {
		return nil, err
	}
	c := &Client{}
	// With passthrough, a proxy resolves the name, which this machine may be unable to.
	c.ClientConn, err = grpc.NewClient("passthrough:///"+parsed.HostPort, append(options,
		grpc.WithTransportCredentials(observed{socket.Batched(credentials.NewTLS(config)), c}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := d.Dial(ctx, address)
			c.failure.Store(&err)
			return conn, err
		}))...)
	return c, err
}

// observed credentials tell their client of a handshake that fails.
type observed struct {
	credentials.TransportCredentials
	client *Client
}

func (o observed) Clone() credentials.TransportCredentials {
	return observed{o.TransportCredentials.Clone(), o.client}
}

func (o observed) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := o.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if err != nil {
		failure := fmt.Errorf("TLS with %s: %w; if something in between ends TLS, the address must start with wss://", authority, err)
		o.client.failure.Store(&failure)
	}
	return conn, info, err
}
