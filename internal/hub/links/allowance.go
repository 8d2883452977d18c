package links

import (
	"context"
	"maps"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/trust"
)

// What an agent asks of the hub is paid for from its allowance, in units of about one status report.
// One that runs out is slowed down, so that a flood takes no more than a small share of the database.
const (
	allowancePerSecond = 100
	// allowanceBurst covers the first contact of a cluster with 5,000 nodes.
	allowanceBurst = 5000
	connectCost    = 20
	renewCost      = 100
	// One unit pays for so many bytes of a report or of content, or for a look at so many stored nodes.
	reportBytes, contentBytes, nodesRead = 4 << 10, 256 << 10, 500
	// maxCalls is how many calls an agent may have open, besides tunnels.
	maxCalls = 4 * protocol.MaxFetches
	// connectCalls is how many of those a link counts as, since it keeps a message while it waits.
	connectCalls = 4
)

// allowance belongs to one key, and outlasts its links.
type allowance struct {
	*rate.Limiter
	calls int // Guarded by the server's mu.
}

// enter charges an agent for the start of a call, which counts as several of its calls. Call leave at its end.
func (s *Server) enter(ctx context.Context, agent agents.Agent, calls, cost int) (_ *allowance, leave func(), _ error) {
	key := trust.FingerprintOf(agent.Certificate)
	s.mu.Lock()
	a := s.allowances[key]
	if a == nil {
		a = &allowance{Limiter: rate.NewLimiter(allowancePerSecond, allowanceBurst)}
		s.allowances[key] = a
	}
	a.calls += calls
	crowded := a.calls > maxCalls
	s.mu.Unlock()
	leave = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		a.calls -= calls
	}
	if crowded || admit(ctx, a.Limiter, cost) != nil {
		leave()
		s.metrics.throttled.Inc()
		return nil, nil, status.Error(codes.ResourceExhausted, "this agent asks too much of the hub at once; try again shortly")
	}
	return a, leave, nil
}

// charge waits until an allowance covers a cost.
func (s *Server) charge(ctx context.Context, a *allowance, cost int) error {
	cost = min(cost, allowanceBurst)
	if a.AllowN(time.Now(), cost) {
		return nil
	}
	s.metrics.throttled.Inc()
	return a.WaitN(ctx, cost)
}

// forgetAllowances drops those that are as good as new.
func (s *Server) forgetAllowances() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.allowances, func(_ trust.Fingerprint, a *allowance) bool {
		return a.calls == 0 && a.Tokens() >= allowanceBurst
	})
}

func costOf(frame *agentv1.AgentMessage, bytes int) int {
	nodes := frame.GetNodes()
	return 1 + bytes/reportBytes + len(frame.GetHello().GetHoldings())/2 + len(frame.GetRepairs().GetRepairs()) +
		(len(nodes.GetUpdated())+len(nodes.GetRemoved()))/4
}
