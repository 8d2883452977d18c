// Package links serves agents: it enrols them, holds one link for each cluster, and watches that
// each is alive. proto/towline/agent/v1 describes the conversation.
package links

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/rpcerr"
)

const (
	// admissionsPerSecond is how fast links open in a storm, so that users are served meanwhile.
	admissionsPerSecond = 500
	// enrolmentsPerSecond is apart from that, since anyone can ask, and must not crowd agents out.
	enrolmentsPerSecond = 200
	// maxAdmissionWait is how long an agent may queue before it is told to come back later.
	maxAdmissionWait = 10 * time.Second
	// returnHeartbeats is how long agents get to come back after the hub has started: time to notice
	// that their link is dead, to wait out a back-off, and to queue.
	returnHeartbeats = 8
	// chunkSize keeps a piece of content, with its framing, inside gRPC's 32 KiB buffers.
	chunkSize = 32_000
)

// Server implements AgentService.
type Server struct {
	agentv1.UnimplementedAgentServiceServer

	fleet                  *fleet.Fleet
	log                    hclog.Logger
	heartbeat              time.Duration
	stopping               <-chan struct{}
	admissions, enrolments *rate.Limiter
	// goroutines counts readers and writers. One that is blocked on its stream is released only when
	// the handler returns, so the handler cannot wait for it: Wait does.
	goroutines sync.WaitGroup

	mu    sync.Mutex
	links map[string]*link
	// claiming has the clusters for which a link is being opened, each with a channel that is closed after.
	claiming map[string]chan struct{}
}

// NewServer returns a server that asks for a heartbeat at this interval. stopping is closed when
// the hub stops.
func NewServer(f *fleet.Fleet, heartbeat time.Duration, stopping <-chan struct{}, log hclog.Logger) *Server {
	return &Server{
		fleet: f, log: log, heartbeat: heartbeat, stopping: stopping,
		admissions: rate.NewLimiter(admissionsPerSecond, admissionsPerSecond/5),
		enrolments: rate.NewLimiter(enrolmentsPerSecond, enrolmentsPerSecond/5),
		links:      map[string]*link{}, claiming: map[string]chan struct{}{},
	}
}

// Notify wakes the link that a change in the store concerns.
func (s *Server) Notify(change store.Change) {
	if change.Topic != store.TopicOrders {
		return
	}
	if l := s.link(change.Cluster); l != nil {
		l.reordered.Raise()
	}
}

// ExpireAwaited gives the agents that the hub had when it last ran time to come back, and then
// marks the rest as offline.
func (s *Server) ExpireAwaited(ctx context.Context) {
	select {
	case <-time.After(returnHeartbeats * s.heartbeat):
		s.persist(ctx, func() error { return s.fleet.ExpireAwaitedLinks(ctx) })
	case <-ctx.Done():
	}
}

// persist retries a write that nobody else would repeat, until it works or the hub stops.
func (s *Server) persist(ctx context.Context, write func() error) {
	for err := write(); err != nil && ctx.Err() == nil; err = write() {
		s.log.Error("cannot record that a link is gone", "error", err)
		select {
		case <-time.After(s.heartbeat):
		case <-s.stopping:
			return
		}
	}
}

// Wait returns when every link's goroutines have ended. Call it once the gRPC server has stopped.
func (s *Server) Wait() { s.goroutines.Wait() }

func (s *Server) link(cluster string) *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.links[cluster]
}

// Heard returns when a cluster's link last carried anything, or zero if it has none.
func (s *Server) Heard(cluster string) time.Time {
	if l := s.link(cluster); l != nil {
		return l.lastHeard()
	}
	return time.Time{}
}

// Objects asks a cluster's agent for a page of a distribution's objects.
func (s *Server) Objects(ctx context.Context, cluster string, query *agentv1.ObjectsQuery) (*agentv1.ObjectsAnswer, error) {
	offline := rpcerr.New(codes.FailedPrecondition, towlinev1.ErrorReason_ERROR_REASON_CLUSTER_OFFLINE,
		"the cluster %s is not connected, and only its agent knows each object; try again when it is back", cluster)
	l := s.link(cluster)
	if l == nil {
		return nil, offline
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.silence(), status.Error(codes.DeadlineExceeded, "the agent did not answer in time"))
	defer cancel()
	reply, answered := l.ask(ctx, func(id uint64) *agentv1.HubMessage {
		query.Id = id
		return &agentv1.HubMessage{Message: &agentv1.HubMessage_Objects{Objects: query}}
	})
	switch {
	case answered:
		return reply.GetObjects(), nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	return nil, offline
}

// Enroll implements AgentService.
func (s *Server) Enroll(ctx context.Context, req *agentv1.EnrollRequest) (*agentv1.EnrollResponse, error) {
	if err := admit(ctx, s.enrolments); err != nil {
		return nil, err
	}
	return s.fleet.Enroll(ctx, req)
}

// Renew implements AgentService.
func (s *Server) Renew(ctx context.Context, _ *agentv1.RenewRequest) (*agentv1.RenewResponse, error) {
	certificate, err := s.fleet.Renew(ctx, auth.Agent(ctx))
	return &agentv1.RenewResponse{Certificate: certificate}, err
}

// FetchContent implements AgentService.
func (s *Server) FetchContent(req *agentv1.FetchContentRequest, stream agentv1.AgentService_FetchContentServer) error {
	return s.fleet.Content(stream.Context(), auth.Agent(stream.Context()), req, func(blob []byte) error {
		left := len(blob)
		for chunk := range slices.Chunk(blob, chunkSize) {
			left -= len(chunk)
			if err := stream.Send(&agentv1.FetchContentResponse{Data: chunk, Last: left == 0}); err != nil {
				return err
			}
		}
		return nil
	})
}

// admit paces agents that arrive all at once.
func admit(ctx context.Context, pace *rate.Limiter) error {
	ctx, cancel := context.WithTimeout(ctx, maxAdmissionWait)
	defer cancel()
	if pace.Wait(ctx) != nil {
		return status.Error(codes.ResourceExhausted, "the hub is busy with other agents; try again shortly")
	}
	return nil
}
