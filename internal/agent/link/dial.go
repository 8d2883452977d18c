package link

import (
	"cmp"
	"crypto/tls"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/trust"
	"github.com/towline-io/towline/internal/transport/dial"
	"github.com/towline-io/towline/internal/tunnel"
	"github.com/towline-io/towline/internal/version"
)

// minCallTimeout is the shortest that callTimeout can be.
const minCallTimeout = 15 * time.Second

// writeBuffer lets a tunnel's frames share a system call, and is little for a heartbeat to wait behind.
const writeBuffer = 128 << 10

var errWrongHub = errors.New("the server does not have the CA")

// checkAddress is the advice that goes with errWrongHub.
const checkAddress = "check --hub, which must start with wss:// if a proxy ends TLS"

// connection serves one attempt. Reconnecting is Run's business, not gRPC's.
type connection struct {
	agentv1.AgentServiceClient
	conn *dial.Client
}

// dial returns a connection that accepts only a hub under pin, and presents certificates, if any.
func (l *Link) dial(hub string, pin trust.Pin, certificates ...tls.Certificate) (*connection, error) {
	config := pin.TLSConfig(l.Now)
	config.Certificates = certificates
	config.NextProtos = []string{protocol.AgentALPN}
	dialer := l.Dialer
	dialer.Hub = pin
	window := cmp.Or(l.Window, protocol.DefaultWindow)
	conn, err := dialer.NewClient(hub, config,
		grpc.WithStaticStreamWindowSize(int32(window)),
		grpc.WithStaticConnWindowSize(window.ForConnection()),
		grpc.WithWriteBufferSize(writeBuffer),
		experimental.WithBufferPool(tunnel.Buffers),
		grpc.WithReadBufferSize(0), // TLS buffers already.
		grpc.WithUserAgent("towline-agent/"+version.String()),
	)
	if err != nil {
		return nil, err
	}
	return &connection{agentv1.NewAgentServiceClient(conn), conn}, nil
}

// close closes the connection, and returns the real cause of a call's error.
func (c *connection) close(err error) error {
	cause := c.conn.Failure()
	_ = c.conn.Close()
	if err == nil || cause == nil {
		return err
	}
	if errors.Is(cause, trust.ErrWrongCA) {
		return errWrongHub
	}
	return status.Error(codes.Unavailable, cause.Error())
}

// callTimeout is how long a call, or the opening of a link, may take.
func (l *Link) callTimeout() time.Duration {
	return max(minCallTimeout, protocol.MissedHeartbeats*l.heartbeat)
}
