package links

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

// ErrStopping is the cause with which the hub ends streams when it stops. A link that ends this way
// is no news about its cluster.
var ErrStopping = status.Error(codes.Unavailable, "the hub is stopping")

var errSilent = status.Error(codes.Unavailable, "the agent missed three heartbeats")

// silence is how long a link may carry nothing.
func (s *Server) silence() time.Duration { return protocol.MissedHeartbeats * s.heartbeat }

// Connect implements AgentService.
func (s *Server) Connect(stream agentv1.AgentService_ConnectServer) error {
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	agent := auth.Agent(ctx)
	if err := admit(ctx, s.admissions); err != nil {
		return err
	}
	if err := s.fleet.Admit(ctx, agent); err != nil {
		return err
	}

	l := newLink(ctx, s, agent, stream, end)
	watchdog := time.AfterFunc(s.silence(), func() { end(errSilent) })
	defer watchdog.Stop()
	hellos, opened := make(chan *agentv1.Hello, 1), make(chan struct{})
	s.goroutines.Go(func() { end(l.read(ctx, watchdog, hellos, opened)) })
	select {
	case l.hello = <-hellos:
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	cluster, err := s.claim(ctx, l)
	if err != nil {
		return err
	}
	close(opened)
	l.log.Info("link opened", "replica", text.Clip(l.hello.GetReplicaId(), 100))
	s.goroutines.Go(func() { end(l.write(ctx, cluster)) })
	<-ctx.Done()
	s.release(ctx, l)
	return context.Cause(ctx)
}

// claim makes l its cluster's link, unless a live one has a better right.
func (s *Server) claim(ctx context.Context, l *link) (*store.Cluster, error) {
	name := l.Cluster
	s.mu.Lock()
	busy, old := s.claiming[name] != nil, s.links[name]
	if !busy {
		s.claiming[name] = make(chan struct{})
	}
	s.mu.Unlock()
	if busy {
		return nil, status.Error(codes.Aborted, "another link of this cluster is being opened; try again shortly")
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.claiming[name])
		delete(s.claiming, name)
	}()

	if old != nil && bytes.Equal(old.Key(), l.Key()) && !l.outranks(old) && old.answersProbe(ctx) {
		old.refusedClone(fmt.Sprintf("a second agent with this cluster's key is being refused (replica %s); "+
			"if it runs in a copy of this cluster, apply a join manifest with another name there", text.Clip(l.hello.GetReplicaId(), 100)))
		return nil, rpcerr.New(codes.AlreadyExists, towlinev1.ErrorReason_ERROR_REASON_DUPLICATE_AGENT,
			"another agent with this key is connected as %s; if this cluster is a copy, apply a join manifest with another name to it", name)
	}

	// The old link stays until the new one is stored, so the cluster is never seen without one.
	cluster, err := s.fleet.OpenLink(ctx, l.Agent, l.hello)
	if err != nil {
		return nil, err
	}
	l.Generation = cluster.Generation
	s.mu.Lock()
	s.links[name] = l
	s.mu.Unlock()
	if old != nil {
		old.end(fleet.ErrDisplaced)
	}
	return cluster, nil
}

// outranks reports whether l comes from the leader that followed old's, which has lost its API and
// so cannot know. The term alone would not do: a clone's term grows too, each time its pod is replaced.
func (l *link) outranks(old *link) bool {
	old.mu.Lock()
	defer old.mu.Unlock()
	return old.lostAPI && l.hello.GetLeaseTerm() > old.hello.GetLeaseTerm()
}

func (l *link) answersProbe(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, l.server.heartbeat)
	defer cancel()
	_, answered := l.ask(ctx, func(number uint64) *agentv1.HubMessage {
		return &agentv1.HubMessage{Message: &agentv1.HubMessage_Probe{Probe: &agentv1.Probe{Number: number}}}
	})
	return answered
}

// release records the end of a link, whose context has ended. It never touches a newer link.
func (s *Server) release(ended context.Context, l *link) {
	cause := context.Cause(ended)
	l.log.Info("link closed", "cause", status.Convert(cause).Message())
	if !errors.Is(cause, ErrStopping) {
		reason, message := "LinkClosed", "the agent's link closed"
		if errors.Is(cause, errSilent) {
			reason, message = "HeartbeatsMissed", "the agent missed three heartbeats"
		}
		ctx := context.WithoutCancel(ended)
		s.persist(ctx, func() error { return s.fleet.CloseLink(ctx, l.Link, l.lastHeard(), reason, message) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.links[l.Cluster] == l {
		delete(s.links, l.Cluster)
	}
}
