package links

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/tunnel"
)

// cloneHeartbeats is how long DuplicateAgent outlasts the last refusal: several of its retries.
const cloneHeartbeats = 4 * protocol.BackoffHeartbeats

// writer is the right to write to a link, and what has been written.
type writer struct {
	*link
	recipient delivery.Recipient

	settings *agentv1.Settings // Nil until they have been sent.
	trusted  *ca.CA
	beats    *time.Timer
	// decided is the server's count of reads when the writer last read its orders by itself.
	decided int64
	// cloned and skewed are the alarms as they are stored.
	cloned, skewed bool
}

func newWriter(l *link, hello *agentv1.Hello, cluster *store.Cluster) *writer {
	w := &writer{
		link:      l,
		recipient: delivery.Recipient{Link: l.Link, Known: map[string]delivery.Known{}, Capabilities: hello.GetCapabilities()},
		cloned:    condition.Of(cluster.Cluster, condition.DuplicateAgent) == condition.True,
		skewed:    condition.Of(cluster.Cluster, condition.ClockSkew) == condition.True,
	}
	for _, holding := range hello.GetHoldings() {
		w.recipient.Known[holding.GetDistribution()] = delivery.Known{Stamp: holding.GetStamp(), Content: holding.GetContent()}
	}
	return w
}

var heartbeatMessage = &agentv1.HubMessage{Message: &agentv1.HubMessage_Heartbeat{Heartbeat: &agentv1.Heartbeat{}}}

// write waits for the writer, and uses it. Its caller can be any goroutine: the reader waits for the last use.
func (l *link) write(use func(*writer) error) {
	select {
	case w := <-l.writer:
		l.use(w, use)
	case <-l.ctx.Done():
	}
}

// use gives the writer back afterwards. An error ends the link.
func (l *link) use(w *writer, use func(*writer) error) {
	if err := use(w); err != nil {
		l.end(err)
	}
	l.writer <- w
}

// tell waits for the writer, and not for the sending of its message.
func (l *link) tell(ctx context.Context, message *agentv1.HubMessage) error {
	select {
	case w := <-l.writer:
		go l.use(w, func(w *writer) error { return w.stream.Send(message) })
		return nil
	case <-l.ctx.Done():
		return tunnel.ErrReset
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (w *writer) beat() error {
	w.beats.Reset(w.server.heartbeat)
	if err := w.stream.Send(heartbeatMessage); err != nil {
		return err
	}
	if err := w.sendTrust(); err != nil {
		return err
	}
	return w.storeAlarms()
}

// welcome is the first use, and starts the others.
func (w *writer) welcome(nodesDigest []byte) error {
	s := w.server
	w.beats = time.AfterFunc(s.heartbeat, func() { w.write((*writer).beat) })
	s.wake(w.link)
	w.trusted = s.ca()
	return w.stream.Send(&agentv1.HubMessage{Message: &agentv1.HubMessage_Welcome{Welcome: &agentv1.Welcome{
		HeartbeatInterval: durationpb.New(s.heartbeat),
		Time:              timestamppb.Now(),
		CaBundle:          w.trusted.Bundle(),
		NodesDigest:       nodesDigest,
	}}})
}

// sendTrust goes with heartbeats, which spreads a fleet's renewals over an interval.
func (w *writer) sendTrust() error {
	current := w.server.ca()
	if current == w.trusted {
		return nil
	}
	w.trusted = current
	return w.stream.Send(&agentv1.HubMessage{Message: &agentv1.HubMessage_Trust{Trust: &agentv1.Trust{CaBundle: w.trusted.Bundle()}}})
}

// sendOrders sends whatever differs from what the agent is known to have.
func (w *writer) sendOrders() (err error) {
	s, ctx := w.server, w.ctx
	update := w.update.Swap(nil)
	if update.read <= w.decided { // It may be older than what has been sent.
		s.wake(w.link)
		return nil
	}
	orders := w.recipient.QuickOrders(update.OrderState)
	if orders == nil {
		orders, err = s.delivery.Orders(ctx, w.recipient)
		w.decided = s.reads.Load()
	}
	if store.Transient(err) {
		time.AfterFunc(retryInterval, func() { s.wake(w.link) })
		return nil
	}
	if err != nil {
		return err
	}
	if len(orders.GetAssignments()) == 0 && proto.Equal(w.settings, orders.GetSettings()) {
		return nil
	}
	s.delivery.InlineBlobs(ctx, w.recipient, orders)
	w.settings = orders.GetSettings()
	for _, a := range orders.GetAssignments() {
		w.recipient.Known[a.GetDistribution()] = plan.KnownFrom(a)
	}
	s.metrics.orders.Add(float64(len(orders.GetAssignments())))
	for _, part := range delivery.SplitOrders(orders) {
		if err := w.stream.Send(&agentv1.HubMessage{Message: &agentv1.HubMessage_Orders{Orders: part}}); err != nil {
			return err
		}
	}
	return nil
}

// storeAlarms writes to the store only when an alarm starts or ends.
func (w *writer) storeAlarms() error {
	var clone, skew string
	w.mu.Lock()
	if w.clone != "" && time.Since(w.cloneAt) < cloneHeartbeats*w.server.heartbeat {
		clone = w.clone
	}
	if off := w.skew.Abs(); off > protocol.MaxSkew || off > protocol.MaxSkew/2 && w.skewed {
		skew = "the agent's clock is " + protocol.DescribeSkew(w.skew) + "; check time synchronisation on its node"
	}
	w.mu.Unlock()
	if err := w.storeAlarm(condition.DuplicateAgent, clone, &w.cloned); err != nil {
		return err
	}
	return w.storeAlarm(condition.ClockSkew, skew, &w.skewed)
}

func (w *writer) storeAlarm(kind, message string, raised *bool) error {
	if *raised == (message != "") {
		return nil
	}
	err := w.server.clusters.SetAlarm(w.ctx, w.Link, kind, message)
	if store.Transient(err) {
		return nil // The next heartbeat tries again.
	}
	*raised = message != ""
	return err
}
