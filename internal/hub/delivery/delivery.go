// Package delivery keeps the assignments, each of which says what one cluster should have under one
// distribution's name. It gives them to agents as orders, and stores what the agents report.
//
// Package plan decides each change to an assignment. Every one is stored by [Planner.Store].
package delivery

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/text"
)

// Service plans assignments, and serves the agents that carry them out.
type Service struct {
	db      *txn.DB
	content *content.Service
	inlined inlineCache
	objects objectCache
	freezes freezeCache

	leftHealthy *prometheus.CounterVec
}

// New returns a Service.
func New(db *txn.DB, contents *content.Service) *Service {
	leftHealthy := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "towline_deliveries_left_healthy_total",
		Help: "Times that a healthy delivery stopped being so without a new revision, by the state that it went to.",
	}, []string{"state"})
	for _, state := range unhealthyStates {
		leftHealthy.WithLabelValues(text.Word(state))
	}
	return &Service{db: db, content: contents, leftHealthy: leftHealthy}
}

// Metrics returns what the service counts.
func (s *Service) Metrics() prometheus.Collector { return s.leftHealthy }

// ByCluster returns the assignments under a distribution's name, by cluster.
func ByCluster(ctx context.Context, db store.Reader, distribution string) (map[string]*plan.Assignment, error) {
	return index(ctx, db, store.Pair{Distribution: distribution}, (*towlinev1.Delivery).GetCluster)
}

// byDistribution returns the assignments of a cluster, by the distribution's name.
func byDistribution(ctx context.Context, db store.Reader, cluster string) (map[string]*plan.Assignment, error) {
	return index(ctx, db, store.Pair{Cluster: cluster}, (*towlinev1.Delivery).GetDistribution)
}

func index(
	ctx context.Context, db store.Reader, filter store.Pair, key func(*towlinev1.Delivery) string,
) (map[string]*plan.Assignment, error) {
	assignments, err := db.Assignments(ctx, filter)
	if err != nil {
		return nil, err
	}
	byKey := make(map[string]*plan.Assignment, len(assignments))
	for _, a := range assignments {
		byKey[key(a.Delivery)] = a
	}
	return byKey, nil
}

// AllClusters returns every cluster as planning needs it. Values, secrets and time zones are dear to
// read in a large fleet, so they are there only with details.
func AllClusters(ctx context.Context, db store.Reader, details bool) (all []plan.Cluster, _ error) {
	if details {
		for cluster, err := range db.Clusters(ctx, "") {
			if err != nil {
				return nil, err
			}
			all = append(all, cluster.Plan())
		}
		return all, nil
	}
	for summary, err := range db.ClusterSummaries(ctx) {
		if err != nil {
			return nil, err
		}
		all = append(all, summary.Cluster)
	}
	return all, nil
}
