package link

import (
	"cmp"
	"crypto/tls"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/socket"
	"github.com/towline-io/towline/internal/trust"
	"github.com/towline-io/towline/internal/tunnel"
	"github.com/towline-io/towline/internal/version"
)

// minPatience is the least time that a call, or the opening of a link, may take.
const minPatience = 15 * time.Second

// writeBuffer lets a tunnel's frames share a system call, and is little for a heartbeat to wait behind.
const writeBuffer = 128 << 10

var errWrongHub = errors.New("the server does not have the CA")

// connection serves one attempt. Reconnecting is Run's business, not gRPC's.
type connection struct {
	agentv1.AgentServiceClient
	conn    *grpc.ClientConn
	wrongCA atomic.Bool
	dialErr atomic.Pointer[error]
}

// dial returns a connection that accepts only a hub under pin, and presents certificates, if any.
func (l *Link) dial(hub string, pin trust.Pin, certificates ...tls.Certificate) (*connection, error) {
	c := &connection{}
	config := pin.TLSConfig(l.Now, func() { c.wrongCA.Store(true) })
	config.Certificates = certificates
	dialer, window := l.Dialer, cmp.Or(l.Window, protocol.DefaultWindow)
	dialer.Hub = pin
	var err error
	c.conn, err = dialer.NewClient(hub, func(err error) { c.dialErr.Store(&err) },
		grpc.WithTransportCredentials(socket.Batched(credentials.NewTLS(config))),
		grpc.WithStaticStreamWindowSize(int32(window)),
		grpc.WithStaticConnWindowSize(window.ForConnection()),
		grpc.WithWriteBufferSize(writeBuffer),
		experimental.WithBufferPool(tunnel.Buffers),
		grpc.WithReadBufferSize(0), // TLS buffers already.
		grpc.WithUserAgent("towline-agent/"+version.String()),
	)
	c.AgentServiceClient = agentv1.NewAgentServiceClient(c.conn)
	return c, err
}

// close closes the connection, and returns the real cause of a call's error.
func (c *connection) close(err error) error {
	_ = c.conn.Close()
	if err != nil && c.wrongCA.Load() {
		return errWrongHub
	}
	if cause := c.dialErr.Load(); err != nil && cause != nil && *cause != nil {
		return status.Error(codes.Unavailable, (*cause).Error())
	}
	return err
}

func (l *Link) patience() time.Duration {
	return max(minPatience, protocol.MissedHeartbeats*l.heartbeat)
}
