// Package sim is a simulated cluster: the agent's real link code, with an API that exists only in
// memory and applies anything at once. It is for what real clusters cannot do, such as to be
// thousands, or to have a wrong clock.
package sim

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/tunnel"
)

// Cluster is one simulated cluster. Set its fields before Start.
type Cluster struct {
	Name, Hub, Token string
	LeaseTerm        int64
	// OtherHubs are the addresses to try after Hub.
	OtherHubs []string
	// NodeCount is how many nodes it lists, and EditNode, if set, changes each.
	NodeCount int
	EditNode  func(*towlinev1.Node)
	// Took, if set, is told of each assignment that the cluster carries out, with its objects as in Contents.
	// The cluster refuses none, so this also shows one that comes out of order.
	Took func(a *agentv1.Assignment, objects string)
	// API, if set, is behind the agent's real end of the tunnel. Otherwise every answer there is the cluster's ID.
	API API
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
	holdings    map[string]holding
	offers      map[string]*agentv1.Assignment
	lastRemoval *agentv1.Stamp
	removed     []*agentv1.Removed
	assignments int
}

// New returns a cluster that will enrol with a token.
func New(name, hub, token string) *Cluster {
	return &Cluster{
		Name: name, Hub: hub, Token: token, factsChanged: wake.New(), holdingsChanged: wake.New(),
		facts:     &agentv1.Facts{KubernetesVersion: "v1.34.0", ClusterId: "id-" + name, NodeCount: 1, ReadyNodeCount: 1},
		NodeCount: 1, holdings: map[string]holding{}, offers: map[string]*agentv1.Assignment{},
		Outcome: &agentv1.HoldingStatus{State: towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, Applied: true},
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
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	var tunnel link.Gateway = gateway{c}
	if c.API != nil {
		tunnel = c.API.gateway(ctx, &running)
	}
	l := link.New(link.Config{
		Hubs: append([]string{c.Hub}, c.OtherHubs...), Name: c.Name, ReplicaID: "sim", LeaseTerm: c.LeaseTerm,
		Keeper: c, Observer: observer{c}, Holder: holder{c, ctx, &running}, Gateway: tunnel,
		Now: func() time.Time { return time.Now().Add(skew) }, Log: hclog.NewNullLogger(),
	})
	running.Go(func() { _ = l.Run(ctx) }) // It fails only for a token in its Config.
	stop := func() {
		cancel()
		running.Wait()
	}
	return Agent{Link: l, Stop: stop}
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

type observer struct{ cluster *Cluster }

func (o observer) Facts() *agentv1.Facts {
	o.cluster.mu.Lock()
	defer o.cluster.mu.Unlock()
	return o.cluster.facts
}

func (o observer) Nodes() map[string]*towlinev1.Node {
	nodes := map[string]*towlinev1.Node{}
	size := &towlinev1.Resources{CpuMillis: 4000, MemoryBytes: 16 << 30, Pods: 110}
	for i := range o.cluster.NodeCount {
		name := fmt.Sprint("node-", i+1)
		nodes[name] = &towlinev1.Node{
			Name: name, Capacity: size, Allocatable: size,
			Conditions: []*towlinev1.Condition{{Type: "Ready", Status: "True"}},
			Labels:     map[string]string{"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"},
		}
		if o.cluster.EditNode != nil {
			o.cluster.EditNode(nodes[name])
		}
	}
	return nodes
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
		requests := bufio.NewReader(conn)
		for {
			if _, err := http.ReadRequest(requests); err != nil {
				return
			}
			id := observer(g).Facts().GetClusterId()
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(id), id) // If it fails, so does the next read.
		}
	})
}
