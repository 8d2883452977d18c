package hubtest

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// link is one call of Connect, on a connection of its own.
type link struct {
	conn    *grpc.ClientConn
	service agentv1.AgentServiceClient
	stream  agentv1.AgentService_ConnectClient
	skew    time.Duration
	sending sync.Mutex

	// ended is closed when the reader has returned, and err then says why.
	ended chan struct{}
	err   error
}

// send drops an error, since the reader learns the cause of a broken link.
func (l *link) send(message *agentv1.AgentMessage) {
	l.sending.Lock()
	defer l.sending.Unlock()
	_ = l.stream.Send(message)
}

func (l *link) now() *timestamppb.Timestamp { return timestamppb.New(time.Now().Add(l.skew)) }

func (l *link) sendHeartbeat(probe uint64) {
	heartbeat := &agentv1.Heartbeat{Time: l.now(), Probe: probe}
	l.send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Heartbeat{Heartbeat: heartbeat}})
}

func (l *link) sendHolding(holding *agentv1.Holding) {
	l.send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: holding}})
}

// Connect opens a link, after closing any that the agent has.
func (a *Agent) Connect() {
	a.t.Helper()
	Check(a.t, a.TryConnect())
}

// TryConnect is Connect for a link that the hub may refuse.
func (a *Agent) TryConnect() error {
	a.closeLink()
	defer a.hub.Settle()
	l := &link{conn: a.Dial(), skew: a.Skew, ended: make(chan struct{})}
	l.service = agentv1.NewAgentServiceClient(l.conn)
	if err := a.open(l); err != nil {
		_ = l.conn.Close()
		return err
	}
	a.link = l
	go func() {
		defer close(l.ended)
		l.err = a.read(l)
		_ = l.conn.Close()
	}()
	return nil
}

// open says Hello, waits for Welcome, and reports the nodes and the status of each holding.
func (a *Agent) open(l *link) (err error) {
	l.stream, err = l.service.Connect(context.Background())
	if err != nil {
		return err
	}
	l.send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Hello{Hello: a.hello(l)}})
	welcome, err := l.stream.Recv()
	if err != nil {
		return err
	}
	a.record(welcome)
	if len(a.Nodes) > 0 {
		report := &agentv1.NodeReport{Updated: a.Nodes, Complete: true}
		for _, node := range a.Nodes {
			report.Names = append(report.Names, node.GetName())
		}
		l.send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Nodes{Nodes: report}})
	}
	for _, holding := range a.Holdings() {
		if holding.GetStatus() != nil {
			l.sendHolding(holding)
		}
	}
	return nil
}

func (a *Agent) hello(l *link) *agentv1.Hello {
	hello := proto.CloneOf(a.Hello)
	hello.Time = l.now()
	for _, holding := range a.Holdings() {
		holding.Status = nil
		hello.Holdings = append(hello.Holdings, holding)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	hello.LastRemoval = a.lastRemoval
	hello.Settings = a.settings
	return hello
}

// read answers the hub until the link ends. It sends a heartbeat for each of the hub's.
func (a *Agent) read(l *link) error {
	for {
		message, err := l.stream.Recv()
		if err != nil {
			return err
		}
		if heard := a.record(message); !heard {
			continue
		}
		switch {
		case message.GetHeartbeat() != nil, message.GetProbe() != nil:
			l.sendHeartbeat(message.GetProbe().GetNumber())
		case message.GetOrders() != nil:
			a.hub.orders.Add(1)
			if err := a.obey(l, message.GetOrders()); err != nil {
				return err
			}
		}
	}
}

// record keeps a message for Received, and reports whether the agent hears it.
func (a *Agent) record(message *agentv1.HubMessage) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.silent && message.GetHeartbeat() == nil {
		a.received = append(a.received, message)
	}
	return !a.silent
}

// Received returns the messages that have arrived since it was last called, except for heartbeats.
func (a *Agent) Received() []*agentv1.HubMessage {
	a.mu.Lock()
	defer a.mu.Unlock()
	received := a.received
	a.received = nil
	return received
}

// ReceivedAssignments is Received, but returns only the assignments in those messages.
func (a *Agent) ReceivedAssignments() (assignments []*agentv1.Assignment) {
	for _, message := range a.Received() {
		assignments = append(assignments, message.GetOrders().GetAssignments()...)
	}
	return assignments
}

// Send sends any message on the link.
func (a *Agent) Send(message *agentv1.AgentMessage) {
	a.t.Helper()
	a.openLink().send(message)
	a.hub.Settle()
}

// SetFacts changes what the cluster says of itself, and tells the hub if it is connected.
func (a *Agent) SetFacts(facts *agentv1.Facts) {
	a.t.Helper()
	a.Hello.Facts = facts
	if a.Connected() {
		a.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Facts{Facts: facts}})
	}
}

// Disconnect closes the link, if there is one.
func (a *Agent) Disconnect() {
	a.closeLink()
	a.hub.Settle()
}

func (a *Agent) closeLink() {
	if a.link == nil {
		return
	}
	_ = a.link.conn.Close()
	<-a.link.ended
	a.link = nil
	a.hub.Advance(0) // The hub notices.
}

func (a *Agent) openLink() *link {
	a.t.Helper()
	if !a.Connected() {
		a.t.Fatalf("%s is not connected: %v", a.Name, a.LinkError())
	}
	return a.link
}

// Connected reports whether the agent has a link that has not ended.
func (a *Agent) Connected() bool { return a.link != nil && a.LinkError() == nil }

// LinkError returns the error that has ended the link. It is nil while that is open, and after Disconnect.
func (a *Agent) LinkError() error {
	if a.link == nil {
		return nil
	}
	select {
	case <-a.link.ended:
		return a.link.err
	default:
		return nil
	}
}
