package links

import (
	"bytes"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	peerv1 "github.com/towline-io/towline/gen/towline/peer/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/tunnel"
)

// dialTimeout leaves an agent ten seconds for its own dial, at the far end of a slow link.
const dialTimeout = 20 * time.Second

// ErrDialTimeout is the error of a Dial that the agent does not answer.
var ErrDialTimeout = errors.New("its agent did not answer in time")

// Dial returns a connection to a service of a cluster, or to its API if service is empty, over the
// link of one generation. If that link is gone, the error is [tunnel.ErrReset].
func (s *Server) Dial(ctx context.Context, cluster string, generation int64, service string) (*tunnel.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, ErrDialTimeout)
	defer cancel()
	id := &peerv1.Link{Cluster: cluster, Generation: generation}
	if l := s.find(ctx, id); l != nil {
		return l.dialer.Dial(ctx, service)
	}
	stored, err := s.db.Cluster(ctx, cluster)
	if err == nil && stored.Generation == generation && s.elsewhere(stored) {
		return s.dialElsewhere(ctx, stored.Replica, &peerv1.DialRequest{Link: id, Service: service})
	}
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	return nil, tunnel.ErrReset
}

// Tunnel implements AgentService. A stream can answer only what was asked on its caller's own link.
func (s *Server) Tunnel(stream agentv1.AgentService_TunnelServer) error {
	agent := auth.Agent(stream.Context())
	l := s.link(agent.Cluster)
	if l == nil || !bytes.Equal(l.Key(), agent.Key()) {
		return status.Error(codes.FailedPrecondition, "this agent has no link, so the hub has asked it for no tunnel")
	}
	return l.dialer.Serve(stream.Context(), stream)
}
