package server

import (
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/clusters"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/seq"
)

// clustersAtOnce is how many clusters a scrape has in memory.
const clustersAtOnce = 500

var (
	clusterStates  = describe("towline_cluster_states", "Clusters, by the state that the command and the dashboard show.", "state")
	deliveryStates = describe("towline_delivery_states", "Deliveries, by the state that the command and the dashboard show.", "state")
	revisionStates = describe("towline_revision_states", "Distributions, by the state of their newest revision.", "state")
)

func (m fleetMetrics) clusterStates(ctx context.Context, gauge setGauge) error {
	counts := map[towlinev1.ClusterState]int32{}
	for after := ""; ; {
		stored, err := seq.Collect(m.db.Clusters(ctx, after), clustersAtOnce)
		if err != nil {
			return err
		}
		views, err := clusters.View(ctx, m.db.Reader, clusters.Viewer{}, nil, stored...)
		if err != nil {
			return err
		}
		for _, cluster := range views {
			counts[cluster.GetStatus().GetState()]++
			after = cluster.GetName()
		}
		if len(views) < clustersAtOnce {
			gaugeStates(gauge, clusterStates, counts)
			return nil
		}
	}
}

func (m fleetMetrics) deliveryStates(ctx context.Context, gauge setGauge) error {
	tallies, err := m.db.CountAllDeliveries(ctx)
	if err != nil {
		return err
	}
	counts := map[towlinev1.DeliverySummary]int32{}
	for _, t := range tallies {
		counts[t.Summary()] += t.Count
	}
	gaugeStates(gauge, deliveryStates, counts)
	return nil
}

func (m fleetMetrics) revisionStates(ctx context.Context, gauge setGauge) error {
	all, err := store.All(m.db.Distributions(ctx, ""))
	if err != nil {
		return err
	}
	counts := map[towlinev1.RevisionState]int32{}
	var named []distributionState
	for _, dist := range all {
		state, err := rollouts.RevisionState(ctx, m.db.Reader, dist)
		if err != nil {
			return err
		}
		counts[state]++
		named = append(named, distributionState{dist.GetName(), state})
	}
	gaugeStates(gauge, revisionStates, counts)
	gaugeUnhealthy(gauge, named)
	return nil
}
