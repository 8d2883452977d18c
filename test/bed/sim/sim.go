// Package sim is a simulated cluster: the agent's real link code, with a member that exists only in
// memory and applies anything at once. It is for what real members cannot do, such as to be
// thousands, or to have a wrong clock.
package sim

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/tunnel"
	"github.com/towline-io/towline/internal/wake"
)

// Cluster is one simulated cluster. Set its fields before Start.
type Cluster struct {
	Name, Hub, Token string
	LeaseTerm        int64
	// Skew is how far its clock is ahead.
	Skew time.Duration
	// Outcome is the status that it gives to whatever it holds.
	Outcome *agentv1.HoldingStatus
	// Save, if set, may refuse to store an identity.
	Save func(link.Identity) error

	factsChanged, holdingsChanged wake.Signal

	mu          sync.Mutex
	identity    link.Identity
	facts       *agentv1.Facts
	holdings    map[string]*agentv1.Holding
	removed     []*agentv1.Removed
	assignments int
}

// New returns a cluster that will enrol with a token.
func New(name, hub, token string) *Cluster {
	return &Cluster{
		Name: name, Hub: hub, Token: token, factsChanged: wake.New(), holdingsChanged: wake.New(),
		facts:    &agentv1.Facts{KubernetesVersion: "v1.34.0", ClusterId: "id-" + name, NodeCount: 1, ReadyNodeCount: 1},
		holdings: map[string]*agentv1.Holding{}, Outcome: &agentv1.HoldingStatus{State: towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, Applied: true},
	}
}

// Agent is one run of a cluster's agent.
type Agent struct {
	*link.Link
	// Stop ends the run and waits for it.
	Stop func()
}

// Start runs the cluster's agent.
func (c *Cluster) Start(ctx context.Context) Agent {
	skew := c.Skew
	l := link.New(link.Config{
		Hubs: []string{c.Hub}, Name: c.Name, ReplicaID: "sim", LeaseTerm: c.LeaseTerm,
		Keeper: c, Observer: observer{c}, Holder: c, Gateway: gateway{c}, Now: func() time.Time { return time.Now().Add(skew) }, Log: hclog.NewNullLogger(),
	})
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = l.Run(ctx) }) // It fails only for a token in its Config.
	return Agent{l, func() { cancel(); running.Wait() }}
}

// Assignments counts the assignments that have arrived.
func (c *Cluster) Assignments() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.assignments
}

// Identity returns the stored identity.
func (c *Cluster) Identity() link.Identity {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.identity
}

// SetFacts changes what the cluster says of itself.
func (c *Cluster) SetFacts(facts *agentv1.Facts) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.facts = facts
	c.factsChanged.Raise()
}

// LoadIdentity implements link.Keeper.
func (c *Cluster) LoadIdentity(context.Context) (link.Identity, error) { return c.Identity(), nil }

// SaveIdentity implements link.Keeper.
func (c *Cluster) SaveIdentity(_ context.Context, identity link.Identity) error {
	if c.Save != nil {
		if err := c.Save(identity); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.identity = identity
	return nil
}

// JoinToken implements link.Keeper.
func (c *Cluster) JoinToken(context.Context) (string, error) { return c.Token, nil }

// Greet implements link.Holder.
func (c *Cluster) Greet(hello *agentv1.Hello) { hello.Holdings = c.Statuses() }

// TakeRepairs implements link.Holder.
func (c *Cluster) TakeRepairs() *agentv1.Repairs { return nil }

// Order implements link.Holder. It fetches no content, and has nothing to freeze.
func (c *Cluster) Order(orders *agentv1.Orders, _ link.Fetch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range orders.GetAssignments() {
		c.assign(a)
	}
	c.holdingsChanged.Raise()
}

func (c *Cluster) assign(a *agentv1.Assignment) {
	c.assignments++
	if a.GetRemove() != nil {
		delete(c.holdings, a.GetDistribution())
		c.removed = append(c.removed, &agentv1.Removed{Distribution: a.GetDistribution(), Uid: a.GetUid(), Stamp: a.GetStamp()})
		return
	}
	c.holdings[a.GetDistribution()] = &agentv1.Holding{
		Distribution: a.GetDistribution(), Uid: a.GetUid(), Stamp: a.GetStamp(), Content: a.GetHold().GetContent(),
		Status: c.Outcome,
	}
}

// Statuses implements link.Holder.
func (c *Cluster) Statuses() []*agentv1.Holding {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.holdings))
}

// TakeRemoved implements link.Holder.
func (c *Cluster) TakeRemoved() (removed []*agentv1.Removed) {
	c.mu.Lock()
	defer c.mu.Unlock()
	removed, c.removed = c.removed, nil
	return removed
}

// Objects implements link.Holder.
func (c *Cluster) Objects(string) []*towlinev1.ObjectStatus { return nil }

// Changed implements link.Holder.
func (c *Cluster) Changed() <-chan struct{} { return c.holdingsChanged }

type observer struct{ cluster *Cluster }

func (o observer) Facts() *agentv1.Facts {
	o.cluster.mu.Lock()
	defer o.cluster.mu.Unlock()
	return o.cluster.facts
}

func (o observer) Nodes() map[string]*towlinev1.Node {
	return map[string]*towlinev1.Node{"node-1": {Name: "node-1"}}
}
func (o observer) FirstNode() string        { return "node-1" }
func (o observer) Changed() <-chan struct{} { return o.cluster.factsChanged }

// gateway has an API whose every answer is the cluster's ID, and no services.
type gateway struct{ cluster *Cluster }

func (gateway) Offer() (towlinev1.TunnelAccess, []string) {
	return towlinev1.TunnelAccess_TUNNEL_ACCESS_FULL, nil
}

func (g gateway) Answer(ctx context.Context, call tunnel.Call) error {
	return call.Accept(ctx, func(conn *tunnel.Conn) {
		defer func() { _ = conn.Close() }()
		for requests := bufio.NewReader(conn); ; {
			if _, err := http.ReadRequest(requests); err != nil {
				return
			}
			id := observer(g).Facts().GetClusterId()
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(id), id) // If it fails, so does the next read.
		}
	})
}
