package main

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

const (
	distributionsEach, nodesEach = 10, 3
	// enrollingAtOnce keeps a new fleet within the pace at which a hub enrols.
	enrollingAtOnce = 300
	fleetTimeout    = 5 * time.Minute
	// timingInterval is between the checks of something that is being timed.
	timingInterval = 10 * time.Millisecond
)

// simulation is a fleet of simulated clusters, each with the agent's own link code, its own key and its own connection.
type simulation struct {
	hubs     []*bed.Hub
	api      *client.Client // Of the last of hubs.
	clusters []*sim.Cluster
	agents   []sim.Agent
	cancel   context.CancelFunc
	release  int
}

func clusterName(i int) string { return fmt.Sprintf("shop-%05d", i) }

// simulate starts a hub on SQLite, or some replicas on PostgreSQL, and returns once a fleet holds all of its distributions.
func (l *lab) simulate(ctx context.Context, size, replicas int, prepare ...func(int, *sim.Cluster)) (s *simulation, err error) {
	s = &simulation{clusters: make([]*sim.Cluster, size), agents: make([]sim.Agent, size)}
	if s.hubs, err = l.startHubs(ctx, replicas, "--anonymous-rate=10000"); err != nil { // The whole fleet enrols from one address.
		return nil, err
	}
	if s.api, err = s.hubs[len(s.hubs)-1].Client(); err != nil {
		return nil, err
	}
	ctx, s.cancel = context.WithCancel(ctx)
	if err := s.populate(ctx, prepare); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// populate applies the distributions, enrols the clusters, and waits until all is healthy.
func (s *simulation) populate(ctx context.Context, prepare []func(int, *sim.Cluster)) error {
	for i := range distributionsEach {
		if err := s.apply(ctx, i); err != nil {
			return err
		}
	}
	token, err := s.api.Access.CreateJoinToken(ctx, &towlinev1.CreateJoinTokenRequest{JoinToken: &towlinev1.JoinToken{
		MaxUses: int32(len(s.clusters)), Labels: map[string]string{"env": "prod", "region": "north", "size": "small"},
	}})
	if err != nil {
		return err
	}
	enrolling, enrolCtx := errgroup.WithContext(ctx)
	enrolling.SetLimit(enrollingAtOnce)
	for i := range s.clusters {
		if enrolCtx.Err() != nil {
			break
		}
		c := s.newCluster(i, token.GetToken())
		for _, p := range prepare {
			p(i, c)
		}
		s.clusters[i] = c
		s.agents[i] = c.Start(ctx)
		enrolling.Go(func() error {
			return await(enrolCtx, func() error { return expect("distributions on "+c.Name, len(c.Statuses()), distributionsEach) })
		})
	}
	if err := enrolling.Wait(); err != nil {
		return err
	}
	return s.awaitHealthy(ctx)
}

// newCluster returns cluster number i, which tries the replicas in an order of its own.
func (s *simulation) newCluster(i int, token string) *sim.Cluster {
	c := sim.New(clusterName(i), s.hubs[i%len(s.hubs)].Address, token)
	for next := 1; next < len(s.hubs); next++ {
		c.OtherHubs = append(c.OtherHubs, s.hubs[(i+next)%len(s.hubs)].Address)
	}
	c.NodeCount = nodesEach
	c.SetFacts(&agentv1.Facts{KubernetesVersion: "v1.34.0", ClusterId: c.Name, NodeCount: nodesEach, ReadyNodeCount: nodesEach})
	c.Outcome.Objects = &towlinev1.ObjectCounts{Total: 3, Applied: 3, Healthy: 3}
	return c
}

func (l *lab) startHubs(ctx context.Context, replicas int, flags ...string) ([]*bed.Hub, error) {
	if replicas == 0 {
		hub, err := l.StartHub(ctx, flags...)
		return []*bed.Hub{hub}, err
	}
	server, err := l.StartPostgres(ctx)
	if err != nil {
		return nil, err
	}
	database, err := server.NewDatabase(ctx)
	if err != nil {
		return nil, err
	}
	return l.StartReplicas(ctx, replicas, database, flags...)
}

func (s *simulation) close() {
	for _, hub := range s.hubs {
		hub.Kill()
	}
	s.cancel()
	for _, agent := range s.agents {
		if agent.Link != nil {
			agent.Stop()
		}
	}
	_ = s.api.Close()
	debug.FreeOSMemory()
}

// appObjects has places for a name, a tag and a third object.
const appObjects = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: "registry.example.com/%[1]s:%[2]d"}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {app: %[1]s}, ports: [{port: 80}]}}
---
%[3]s`

// apply gives a distribution of three objects a new image.
func (s *simulation) apply(ctx context.Context, number int) error {
	s.release++
	name := fmt.Sprint("app-", number)
	return applyText(ctx, s.api, name, fmt.Sprintf(appObjects, name, s.release, configMap(name, "settings")), false)
}

// awaitHealthy waits until the hub has stored that every cluster is connected, and has applied everything.
func (s *simulation) awaitHealthy(ctx context.Context) error {
	for i := range distributionsEach {
		if err := s.awaitApplied(ctx, i); err != nil {
			return err
		}
	}
	return nil
}

func (s *simulation) awaitApplied(ctx context.Context, number int) error {
	ctx, cancel := context.WithTimeout(ctx, fleetTimeout)
	defer cancel()
	for {
		err := s.checkApplied(ctx, number)
		if err == nil || ctx.Err() != nil {
			return err
		}
		pause(ctx, timingInterval)
	}
}

func (s *simulation) checkApplied(ctx context.Context, number int) error {
	d, err := s.api.Distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: fmt.Sprint("app-", number)})
	if err != nil {
		return err
	}
	return expect("healthy deliveries", int(d.GetStatus().GetHealthy()), len(s.clusters))
}

// restart starts a hub that was killed, and waits until it holds every link. The rows of a replica that was
// killed read as connected until its lease has run out.
func (s *simulation) restart(ctx context.Context, hub *bed.Hub) error {
	started := time.Now()
	if err := hub.Resume(ctx); err != nil {
		return err
	}
	err := await(ctx, func() error {
		pause(ctx, 250*time.Millisecond) // This counts the whole fleet.
		resp, err := s.api.Hub.ListReplicas(ctx, &towlinev1.ListReplicasRequest{})
		if err != nil {
			return err
		}
		links := 0
		for _, replica := range resp.GetReplicas() {
			if replica.GetStartTime().AsTime().After(started) {
				links += int(replica.GetClusterCount())
			}
		}
		return expect("links", links, len(s.clusters))
	})
	if err != nil {
		return err
	}
	return s.awaitHealthy(ctx)
}

// change changes one distribution, and returns once every cluster has reported it applied.
func (s *simulation) change(ctx context.Context) error {
	if err := s.apply(ctx, 0); err != nil {
		return err
	}
	return s.awaitApplied(ctx, 0)
}

// sent counts the assignments that have reached the clusters.
func (s *simulation) sent() (count int) {
	for _, c := range s.clusters {
		count += c.Assignments()
	}
	return count
}

func expect(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("there are %d %s, and not %d", got, what, want)
	}
	return nil
}

func await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, fleetTimeout)
	defer cancel()
	return bed.Poll(ctx, check)
}
