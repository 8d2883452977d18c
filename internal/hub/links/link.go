package links

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/condition"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/tunnel"
	"github.com/towline-io/towline/internal/wake"
)

const (
	// maxSkew is more than a heartbeat can be delayed by default. The alarm ends at half of it.
	maxSkew = time.Minute
	// cloneHeartbeats is how long DuplicateAgent outlasts the last refusal: several of its retries.
	cloneHeartbeats = 4 * protocol.BackoffHeartbeats
)

// link is one agent's stream. It has one reader and one writer.
type link struct {
	// Fixed once the link is claimed.
	fleet.Link
	server *Server
	log    hclog.Logger
	stream agentv1.AgentService_ConnectServer
	hello  *agentv1.Hello
	done   <-chan struct{}
	end    context.CancelCauseFunc
	dialer *tunnel.Dialer

	// For the writer. questions has no buffer: whoever asks waits for the writer.
	reordered, alarmed wake.Signal
	questions          chan *agentv1.HubMessage

	mu       sync.Mutex
	heard    time.Time
	skew     time.Duration
	lostAPI  bool   // The agent cannot reach its cluster's API.
	clone    string // What the DuplicateAgent condition should say.
	cloneAt  time.Time
	lastID   uint64
	awaiting map[uint64]chan *agentv1.AgentMessage
}

// newLink returns a link that lasts as long as ctx.
func newLink(ctx context.Context, s *Server, agent fleet.Agent, stream agentv1.AgentService_ConnectServer, end context.CancelCauseFunc) *link {
	l := &link{
		Link: fleet.Link{Agent: agent}, server: s, log: s.log.With("cluster", agent.Cluster), stream: stream, done: ctx.Done(), end: end,
		reordered: wake.New(), alarmed: wake.New(), questions: make(chan *agentv1.HubMessage),
		awaiting: map[uint64]chan *agentv1.AgentMessage{},
	}
	l.dialer = tunnel.NewDialer(ctx, l.tell)
	return l
}

// receive returns the agent's next message, and notes that it is alive.
func (l *link) receive(watchdog *time.Timer) (*agentv1.AgentMessage, error) {
	watchdog.Reset(l.server.silence())
	frame, err := l.stream.Recv()
	// The time that the hub takes over a message is no silence of the agent's.
	watchdog.Stop()
	if errors.Is(err, io.EOF) {
		return nil, status.Error(codes.Canceled, "the agent closed the link")
	} else if err != nil {
		return nil, err
	}
	protocol.DiscardUnknown(frame)

	now := l.server.fleet.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.heard = now
	if clock := cmp.Or(frame.GetHeartbeat().GetTime(), frame.GetHello().GetTime()); clock != nil {
		l.skew = clock.AsTime().Sub(now)
	}
	if facts := cmp.Or(frame.GetFacts(), frame.GetHello().GetFacts()); facts != nil {
		l.lostAPI = facts.GetApiError() != ""
	}
	return frame, nil
}

// read hands over the Hello, waits for the link to be opened, and then takes reports one at a time.
// A slow store thus slows the agent down, and nothing queues here.
func (l *link) read(ctx context.Context, watchdog *time.Timer, hellos chan<- *agentv1.Hello, opened <-chan struct{}) error {
	first, err := l.receive(watchdog)
	if err != nil {
		return err
	}
	if first.GetHello() == nil {
		return status.Error(codes.InvalidArgument, "a link must open with Hello")
	}
	hellos <- first.GetHello()
	select {
	case <-opened:
	case <-ctx.Done():
		return nil
	}

	for f := l.server.fleet; err == nil; {
		var frame *agentv1.AgentMessage
		frame, err = l.receive(watchdog)
		switch m := frame.GetMessage().(type) {
		case *agentv1.AgentMessage_Heartbeat:
			l.answer(m.Heartbeat.GetProbe(), frame)
		case *agentv1.AgentMessage_Objects:
			l.answer(m.Objects.GetId(), frame)
		case *agentv1.AgentMessage_Facts:
			err = f.ReportFacts(ctx, l.Link, m.Facts)
		case *agentv1.AgentMessage_Nodes:
			err = f.ReportNodes(ctx, l.Link, m.Nodes)
		case *agentv1.AgentMessage_Holding:
			err = f.ReportHolding(ctx, l.Link, m.Holding)
		case *agentv1.AgentMessage_Removed:
			err = f.ReportRemoved(ctx, l.Link, m.Removed)
		case *agentv1.AgentMessage_Repairs:
			err = f.ReportRepairs(ctx, l.Link, m.Repairs)
		}
	}
	return err
}

func (l *link) lastHeard() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heard
}

// ask sends the question that build makes, and waits for the answer with its number.
func (l *link) ask(ctx context.Context, build func(id uint64) *agentv1.HubMessage) (_ *agentv1.AgentMessage, answered bool) {
	reply := make(chan *agentv1.AgentMessage, 1)
	l.mu.Lock()
	l.lastID++
	id := l.lastID
	l.awaiting[id] = reply
	l.mu.Unlock()
	defer l.answer(id, nil)

	for question, questions := build(id), l.questions; ; {
		select {
		case questions <- question:
			questions = nil
		case frame := <-reply:
			return frame, true
		case <-l.done:
			return nil, false
		case <-ctx.Done():
			return nil, false
		}
	}
}

func (l *link) answer(id uint64, frame *agentv1.AgentMessage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if reply, ok := l.awaiting[id]; ok {
		reply <- frame
		delete(l.awaiting, id)
	}
}

func (l *link) refusedClone(message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clone, l.cloneAt = message, l.server.fleet.Now()
	l.alarmed.Raise()
}

// writer is what the goroutine that writes to a link remembers.
type writer struct {
	*link
	settings *agentv1.Settings // Nil until they have been sent.
	// known has the stamp that the agent holds, or has been sent, under each name.
	known map[string]*agentv1.Stamp
	// raised has the alarms that are stored as true.
	raised map[string]bool
}

// write welcomes the agent, and then sends whatever differs from what it is known to have.
func (l *link) write(ctx context.Context, cluster *store.Cluster) error {
	w := writer{link: l, known: map[string]*agentv1.Stamp{}, raised: map[string]bool{}}
	for _, holding := range l.hello.GetHoldings() {
		w.known[holding.GetDistribution()] = holding.GetStamp()
	}
	for _, kind := range []string{condition.DuplicateAgent, condition.ClockSkew} {
		w.raised[kind] = condition.Of(cluster.Cluster, kind) == condition.True
	}
	err := l.stream.Send(&agentv1.HubMessage{Message: &agentv1.HubMessage_Welcome{Welcome: &agentv1.Welcome{
		HeartbeatInterval: durationpb.New(l.server.heartbeat), Time: timestamppb.New(l.server.fleet.Now()),
		CaBundle: l.server.fleet.CA.Bundle(), NodesDigest: cluster.NodesDigest,
	}}})

	l.reordered.Raise()
	l.alarmed.Raise()
	ticker := time.NewTicker(l.server.heartbeat)
	defer ticker.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			l.alarmed.Raise()
			err = l.stream.Send(&agentv1.HubMessage{Message: &agentv1.HubMessage_Heartbeat{Heartbeat: &agentv1.Heartbeat{}}})
		case question := <-l.questions:
			err = l.stream.Send(question)
		case <-l.reordered:
			err = w.sendOrders(ctx)
		case <-l.alarmed:
			err = w.storeAlarms(ctx)
		}
	}
	return err
}

func (w *writer) sendOrders(ctx context.Context) error {
	orders, err := w.server.fleet.Orders(ctx, w.Link, w.known, w.hello.GetCapabilities())
	if err != nil {
		return err
	}
	if len(orders.GetAssignments()) == 0 && proto.Equal(w.settings, orders.GetSettings()) {
		return nil
	}
	w.settings = orders.GetSettings()
	for _, a := range orders.GetAssignments() {
		w.known[a.GetDistribution()] = a.GetStamp()
	}
	return w.stream.Send(&agentv1.HubMessage{Message: &agentv1.HubMessage_Orders{Orders: orders}})
}

// storeAlarms writes to the store only when an alarm starts or ends.
func (w *writer) storeAlarms(ctx context.Context) error {
	alarms := map[string]string{condition.DuplicateAgent: "", condition.ClockSkew: ""}
	w.mu.Lock()
	if w.server.fleet.Now().Sub(w.cloneAt) < cloneHeartbeats*w.server.heartbeat {
		alarms[condition.DuplicateAgent] = w.clone
	}
	if off := w.skew.Abs(); off > maxSkew || off > maxSkew/2 && w.raised[condition.ClockSkew] {
		side := "ahead of"
		if w.skew < 0 {
			side = "behind"
		}
		alarms[condition.ClockSkew] = fmt.Sprintf("the agent's clock is %s %s the hub's; check time synchronisation on its node", off.Round(time.Second), side)
	}
	w.mu.Unlock()

	for kind, message := range alarms {
		if raise := message != ""; raise != w.raised[kind] {
			if err := w.server.fleet.SetAlarm(ctx, w.Link, kind, message); err != nil {
				return err
			}
			w.raised[kind] = raise
		}
	}
	return nil
}
