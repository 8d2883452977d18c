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

// minPatience is the least time that a call, or the opening of a link, may take.
const minPatience = 15 * time.Second

// writeBuffer lets a tunnel's frames share a system call, and is little for a heartbeat to wait behind.
const writeBuffer = 128 << 10

var errWrongHub = errors.New("the server does not have the CA")

// connection serves one attempt. Reconnecting is Run's business, not gRPC's.
type connection struct {
	agentv1.AgentServiceClient
	conn *dial.Client
}

// dial returns a connection that accepts only a hub under pin, and presents certificates, if any.
func (l *Link) dial(hub string, pin trust.Pin, certificates ...tls.Certificate) (*connection, error) {
	config := pin.TLSConfig(l.Now)
	config.Certificates, config.NextProtos = certificates, []string{protocol.AgentALPN}
	dialer, window := l.Dialer, cmp.Or(l.Window, protocol.DefaultWindow)
	dialer.Hub = pin
	conn, err := dialer.NewClient(hub, config,
		grpc.WithStaticStreamWindowSize(int32(window)),
		grpc.WithStaticConnWindowSize(window.ForConnection()),
		grpc.WithWriteBufferSize(writeBuffer),
		experimental.WithBufferPool(tunnel.Buffers),
		grpc.WithReadBufferSize(0), // TLS buffers already.
		grpc.WithUserAgent("towline-agent/"+version.String()),
	)
	return &connection{agentv1.NewAgentServiceClient(conn), conn}, err
}

// close closes the connection, and returns the real cause of a call's error.
func (c *connection) close(err error) error {
	cause := c.conn.Failure()
	_ = c.conn.Close()
	if err != nil && errors.Is(cause, trust.ErrWrongCA) {
		return errWrongHub
	} else if err != nil && cause != nil {
		return status.Error(codes.Unavailable, cause.Error())
	}
	return err
}

func (l *Link) patience() time.Duration {
	return max(minPatience, protocol.MissedHeartbeats*l.heartbeat)
}
