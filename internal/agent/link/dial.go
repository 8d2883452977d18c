package link

import (
	"crypto/tls"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/trust"
	"github.com/towline-io/towline/internal/version"
)

// minPatience is the least time that a call, or the opening of a link, may take.
const minPatience = 15 * time.Second

var errWrongHub = errors.New("the server does not have the CA")

// connection serves one attempt. Reconnecting is Run's business, not gRPC's.
type connection struct {
	agentv1.AgentServiceClient
	conn    *grpc.ClientConn
	wrongCA atomic.Bool
}

// dial returns a connection that accepts only a hub under pin, and presents certificates, if any.
func (l *Link) dial(hub string, pin trust.Pin, certificates ...tls.Certificate) (*connection, error) {
	c := &connection{}
	config := pin.TLSConfig(l.Now, func() { c.wrongCA.Store(true) })
	config.Certificates = certificates
	var err error
	// With passthrough, a proxy from HTTPS_PROXY resolves the name, which the agent may be unable to.
	c.conn, err = grpc.NewClient("passthrough:///"+hub,
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithStaticStreamWindowSize(protocol.Window),
		grpc.WithStaticConnWindowSize(protocol.Window),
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
	return err
}

func (l *Link) patience() time.Duration {
	return max(minPatience, protocol.MissedHeartbeats*l.heartbeat)
}
