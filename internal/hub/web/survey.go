package web

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/utils/lru"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
)

const (
	// wholePage is the most that the API puts on a page.
	wholePage = 1000
	// keptSurveys is how many scopes have one at a time. One of 10,000 clusters takes about 7 MiB.
	keptSurveys = 4
	// surveyLife bounds the harm of a change that this replica has not heard of.
	surveyLife = time.Minute
)

// health sums a cluster up. The lower it is, the more it needs attention.
type health int

const (
	healthFailing health = iota
	healthNotReady
	healthDegraded
	healthOffline
	healthUnapproved
	healthReconnecting
	healthUpdating
	healthBehind
	healthFrozen
	healthNotJoined
	healthReady
)

var healthWords = [...]string{"failing", "not ready", "degraded", "offline", "needs approval", "reconnecting", "updating", "behind", "frozen", "not joined", "ready"}

// Badge returns the health in words.
func (h health) Badge() badge { return badgeOf(healthWords[h]) }

// Key is the health in a URL.
func (h health) Key() string { return strings.ReplaceAll(healthWords[h], " ", "-") }

// unsettledStates are those in which an agent is at work, or in trouble.
var unsettledStates = []towlinev1.DeliveryState{
	towlinev1.DeliveryState_DELIVERY_STATE_FAILED, towlinev1.DeliveryState_DELIVERY_STATE_HELD, towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED,
	towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING, towlinev1.DeliveryState_DELIVERY_STATE_APPLYING,
}

func unsettled(s *towlinev1.DistributionStatus) int32 {
	return s.GetFailed() + s.GetHeld() + s.GetDrifted() + s.GetProgressing() + s.GetApplying()
}

// troubled reports whether a delivery is known to be stuck, and not merely on its way.
func troubled(d *towlinev1.Delivery) bool {
	if state := d.GetState(); state == towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING || state == towlinev1.DeliveryState_DELIVERY_STATE_APPLYING {
		return !d.GetStale() && !protocol.IsRoutine(d.GetReason())
	}
	return !d.GetStale() && slices.Contains(unsettledStates, d.GetState())
}

// healthOf returns a cluster's health, and why, given any of its deliveries.
func healthOf(c *towlinev1.Cluster, deliveries []*towlinev1.Delivery) (_ health, why string) {
	conditions := c.GetStatus().GetConditions()
	connected, ready := condition.Find(conditions, condition.Connected), condition.Find(conditions, condition.Ready)
	switch {
	case c.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_PENDING:
		return healthUnapproved, "it gets nothing until an admin approves it"
	case c.GetStatus().GetCertificateExpireTime() == nil:
		return healthNotJoined, "no agent has enrolled"
	case connected.GetStatus() == condition.Unknown:
		return healthReconnecting, connected.GetMessage()
	case connected.GetStatus() != condition.True:
		return healthOffline, connected.GetMessage()
	case ready.GetStatus() != condition.True:
		return healthNotReady, ready.GetMessage()
	}
	worst := healthReady
	note := func(h health, message string) {
		if h < worst {
			worst, why = h, message
		}
	}
	for _, d := range deliveries {
		switch said := d.GetDistribution() + ": " + cmp.Or(d.GetMessage(), text.Word(d.GetState())); {
		case d.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_FAILED:
			note(healthFailing, said)
		case troubled(d):
			note(healthDegraded, said)
		case slices.Contains(unsettledStates, d.GetState()) && c.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE:
			note(healthUpdating, said)
		}
	}
	if at := slices.IndexFunc(conditions, isAlarm); at >= 0 {
		note(healthDegraded, conditions[at].GetMessage())
	}
	if down := c.GetStatus().GetNodeCount() - c.GetStatus().GetReadyNodeCount(); down > 0 {
		note(healthDegraded, text.Count(down, "node")+" not ready")
	}
	if synced := condition.Find(conditions, condition.Synced); c.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE {
		note(healthFrozen, "its mode is "+text.Word(c.GetMode()))
	} else if synced.GetStatus() == condition.False {
		note(healthBehind, synced.GetMessage())
	}
	return worst, why
}

// member is the little of a cluster that the fleet's page needs.
type member struct {
	Name, Etag        string
	Labels            map[string]string
	Health            health
	Why               string
	Kubernetes, Agent string
	Nodes, ReadyNodes int32
	Connected, Stale  bool
	// LastSeen is set only while it stands still, since no change tells of a heartbeat.
	LastSeen *timestamppb.Timestamp
}

func memberOf(c *towlinev1.Cluster, deliveries []*towlinev1.Delivery) *member {
	s := c.GetStatus()
	m := &member{
		Name: c.GetName(), Etag: c.GetEtag(), Labels: c.GetLabels(), Kubernetes: s.GetKubernetesVersion(), Agent: s.GetAgentVersion(),
		Nodes: s.GetNodeCount(), ReadyNodes: s.GetReadyNodeCount(), Stale: s.GetStale(), Connected: condition.Of(c, condition.Connected) == condition.True,
	}
	if m.Health, m.Why = healthOf(c, deliveries); !m.Connected {
		m.LastSeen = s.GetLastSeenTime()
	}
	return m
}

// survey is all that one scope can see of the fleet, in order of name. It is never changed.
type survey struct {
	members       []*member
	distributions []*towlinev1.Distribution
	// changes is how many there had been when it was started.
	changes int64
	started time.Time
}

// surveys lets all who have one scope share a reading of the fleet, for as long as nothing changes.
type surveys struct {
	changes atomic.Int64
	// turn is held while one is taken, so that any number of browsers cost the hub one processor at most.
	turn    chan struct{}
	byScope *lru.Cache
}

func newSurveys() *surveys {
	return &surveys{turn: make(chan struct{}, 1), byScope: lru.New(keptSurveys)}
}

func (s *surveys) outdate() { s.changes.Add(1) }

// since returns the survey of a scope if it was started after some number of changes.
func (s *surveys) since(changes int64, scope string) *survey {
	cached, _ := s.byScope.Get(scope)
	if found, ok := cached.(*survey); ok && found.changes >= changes && time.Since(found.started) < surveyLife {
		return found
	}
	return nil
}

// survey returns the fleet as a visitor sees it.
func (d *Dashboard) survey(ctx context.Context, v visit) (*survey, error) {
	s, scope := d.surveys, v.user.GetClusterSelector()
	changes := s.changes.Load()
	if found := s.since(changes, scope); found != nil {
		return found, nil
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	if found := s.since(changes, scope); found != nil {
		return found, nil
	}
	taken := &survey{changes: s.changes.Load(), started: time.Now()}
	if err := d.takeSurvey(ctx, taken); err != nil {
		return nil, err
	}
	// Others may have it only if the visitor's scope has not changed meanwhile.
	hub, err := d.access.GetHub(ctx, &towlinev1.GetHubRequest{})
	if err == nil && hub.GetCaller().GetClusterSelector() == scope {
		s.byScope.Add(scope, taken)
	}
	return taken, err
}

func (d *Dashboard) takeSurvey(ctx context.Context, s *survey) (err error) {
	if s.distributions, err = d.listDistributions(ctx); err != nil {
		return err
	}
	deliveries := map[string][]*towlinev1.Delivery{}
	for _, dist := range s.distributions {
		for delivery, err := range d.unsettledDeliveries(ctx, dist) {
			if err != nil {
				return err
			}
			deliveries[delivery.GetCluster()] = append(deliveries[delivery.GetCluster()], delivery)
		}
	}
	for c, err := range seq.Pages(ctx, d.clusters.ListClusters, &towlinev1.ListClustersRequest{PageSize: wholePage}, (*towlinev1.ListClustersResponse).GetClusters) {
		if err != nil {
			return err
		}
		s.members = append(s.members, memberOf(c, deliveries[c.GetName()]))
	}
	return nil
}

func (d *Dashboard) listDistributions(ctx context.Context) ([]*towlinev1.Distribution, error) {
	return seq.Collect(seq.Pages(ctx, d.distributions.ListDistributions, &towlinev1.ListDistributionsRequest{PageSize: wholePage}, (*towlinev1.ListDistributionsResponse).GetDistributions), 0)
}

func (d *Dashboard) deliveries(ctx context.Context, req *towlinev1.ListDeliveriesRequest) iter.Seq2[*towlinev1.Delivery, error] {
	req.PageSize = wholePage
	return seq.Pages(ctx, d.distributions.ListDeliveries, req, (*towlinev1.ListDeliveriesResponse).GetDeliveries)
}

// unsettledDeliveries asks for those of a distribution only if its status counts any.
func (d *Dashboard) unsettledDeliveries(ctx context.Context, dist *towlinev1.Distribution) iter.Seq2[*towlinev1.Delivery, error] {
	if unsettled(dist.GetStatus()) == 0 {
		return func(func(*towlinev1.Delivery, error) bool) {}
	}
	return d.deliveries(ctx, &towlinev1.ListDeliveriesRequest{Distribution: dist.GetName(), States: unsettledStates})
}
