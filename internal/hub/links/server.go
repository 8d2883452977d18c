// Package links serves agents: it enrols them, holds one link for each cluster, and watches that
// each is alive. proto/towline/agent/v1 describes the conversation.
package links

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/clusters"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/enrollment"
	"github.com/towline-io/towline/internal/hub/replica"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/trust"
)

const (
	// admissionsPerSecond is how fast links open in a storm, so that users are served meanwhile.
	admissionsPerSecond = 1000
	// enrolmentsPerSecond is apart from that, since anyone can ask, and must not crowd agents out.
	enrolmentsPerSecond = 200
	// maxAdmissionWait is how long an agent may queue before it is told to come back later.
	maxAdmissionWait = 10 * time.Second
	// handOverInterval is between the links that a stopping replica ends, if it has the time.
	handOverInterval = 20 * time.Millisecond
	// retryInterval is the wait after trouble with the database, and readTimeout gives up on one that is silent.
	retryInterval, readTimeout = time.Second, 10 * time.Second
	// returnHeartbeats is how long agents get to come back after their hub has stopped: time to notice
	// that their link is dead, to wait out a back-off, and to queue.
	returnHeartbeats = 8
	// chunkSize keeps a piece of content, with its framing, inside gRPC's 32 KiB buffers.
	chunkSize = 32_000
)

// Grace returns how long agents get to come back after their hub has stopped.
func Grace(heartbeat time.Duration) time.Duration { return returnHeartbeats * heartbeat }

// Config is what a Server works with.
type Config struct {
	Store      *store.Store
	CA         func() *ca.CA
	Enrollment *enrollment.Service
	Clusters   *clusters.Service
	Delivery   *delivery.Service
	Replica    *replica.Replica
	// Heartbeat is the interval at which the hub and its agents show that they are alive.
	Heartbeat time.Duration
	Metrics   prometheus.Registerer
	Log       hclog.Logger
}

// Server implements AgentService.
type Server struct {
	agentv1.UnimplementedAgentServiceServer
	db                     *store.Store
	ca                     func() *ca.CA
	enrollment             *enrollment.Service
	clusters               *clusters.Service
	delivery               *delivery.Service
	replica                *replica.Replica
	log                    hclog.Logger
	heartbeat              time.Duration
	serving                context.Context
	metrics                metrics
	admissions, enrolments *rate.Limiter
	// These keep a whole fleet from logging the same trouble.
	errorLog, peerErrorLog rate.Sometimes
	// unresponsive has the time until which a replica is not asked what it has heard, by ID.
	unresponsive sync.Map
	handingOver  atomic.Bool
	// reads counts the dispatcher's queries, and wakeUp tells it of woken.
	reads  atomic.Int64
	wakeUp wake.Signal
	// goroutines counts readers. One that is blocked on its stream is released only when
	// the handler returns, so the handler cannot wait for it: Wait does.
	goroutines sync.WaitGroup

	mu    sync.Mutex
	links map[string]*link
	// claiming has the clusters for which a link is being opened, each with a channel that is closed after.
	claiming   map[string]chan struct{}
	woken      []*link
	allowances map[trust.Fingerprint]*allowance
}

// NewServer returns a server, which must be Run. serving ends when the hub stops.
func NewServer(serving context.Context, config Config) *Server {
	s := &Server{
		db:           config.Store,
		ca:           config.CA,
		enrollment:   config.Enrollment,
		clusters:     config.Clusters,
		delivery:     config.Delivery,
		replica:      config.Replica,
		log:          config.Log,
		heartbeat:    config.Heartbeat,
		serving:      serving,
		admissions:   rate.NewLimiter(admissionsPerSecond, admissionsPerSecond/10),
		enrolments:   rate.NewLimiter(enrolmentsPerSecond, enrolmentsPerSecond/5),
		errorLog:     rate.Sometimes{Interval: 10 * time.Second},
		peerErrorLog: rate.Sometimes{Interval: 10 * time.Second},
		wakeUp:       wake.New(),
		links:        map[string]*link{},
		claiming:     map[string]chan struct{}{},
		allowances:   map[trust.Fingerprint]*allowance{},
	}
	s.metrics = newMetrics(config.Metrics, func() float64 {
		s.mu.Lock()
		defer s.mu.Unlock()
		return float64(len(s.links))
	})
	return s
}

// retry waits after a failure of the database, and reports whether to try again.
func (s *Server) retry(ctx context.Context, failure error) bool {
	if ctx.Err() == nil {
		s.errorLog.Do(func() { s.log.Error("cannot use the database for links, retrying", "error", failure) })
	}
	select {
	case <-time.After(retryInterval):
		return true
	case <-ctx.Done():
		return false
	}
}

// Wait returns when every link's goroutines have ended. Call it once the gRPC server has stopped.
func (s *Server) Wait() { s.goroutines.Wait() }

func (s *Server) link(cluster string) *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.links[cluster]
}

// Enroll implements AgentService.
func (s *Server) Enroll(ctx context.Context, req *agentv1.EnrollRequest) (*agentv1.EnrollResponse, error) {
	if err := admit(ctx, s.enrolments, 1); err != nil {
		return nil, err
	}
	return s.enrollment.Enroll(ctx, req)
}

// Renew implements AgentService.
func (s *Server) Renew(ctx context.Context, _ *agentv1.RenewRequest) (*agentv1.RenewResponse, error) {
	_, leave, err := s.enter(ctx, auth.Agent(ctx), 1, renewCost)
	if err != nil {
		return nil, err
	}
	defer leave()
	certificate, err := s.enrollment.Renew(ctx, auth.Agent(ctx))
	return &agentv1.RenewResponse{Certificate: certificate}, err
}

// CheckToken implements AgentService.
func (s *Server) CheckToken(ctx context.Context, req *agentv1.CheckTokenRequest) (*agentv1.CheckResponse, error) {
	return s.enrollment.CheckToken(ctx, req)
}

// CheckKey implements AgentService.
func (s *Server) CheckKey(ctx context.Context, _ *agentv1.CheckKeyRequest) (*agentv1.CheckResponse, error) {
	_, leave, err := s.enter(ctx, auth.Agent(ctx), 1, 1)
	if err != nil {
		return nil, err
	}
	defer leave()
	return s.enrollment.CheckKey(ctx, auth.Agent(ctx))
}

// FetchContent implements AgentService.
func (s *Server) FetchContent(req *agentv1.FetchContentRequest, stream agentv1.AgentService_FetchContentServer) error {
	ctx := stream.Context()
	allowance, leave, err := s.enter(ctx, auth.Agent(ctx), 1, min(2+len(req.GetDigests())/64, allowanceBurst))
	if err != nil {
		return err
	}
	defer leave()
	return s.delivery.Fetch(ctx, auth.Agent(ctx), req, func(blob []byte) error {
		if err := s.charge(ctx, allowance, len(blob)/contentBytes); err != nil {
			return err
		}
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
func admit(ctx context.Context, pace *rate.Limiter, cost int) error {
	ctx, cancel := context.WithTimeout(ctx, maxAdmissionWait)
	defer cancel()
	if pace.WaitN(ctx, cost) != nil {
		return status.Error(codes.ResourceExhausted, "the hub is busy with other agents; try again shortly")
	}
	return nil
}
