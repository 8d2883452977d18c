package hub

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/reflect/protoreflect"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/text"
)

const scrapeTimeout = 10 * time.Second

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	clusterConnected  = describe("towline_cluster_connected", "Whether the cluster's agent holds a link: 1 or 0. Past --max-cluster-series, those that do are left out first.", "cluster")
	clustersByState   = describe("towline_clusters", "Clusters, by state: ready, not_ready, reconnecting or offline.", "state")
	deliveriesByState = describe("towline_deliveries", "Deliveries, by state. Those on clusters that are not ready count as offline.", "state")
	rolloutsByState   = describe("towline_rollouts", "Distributions, by the state of their newest rollout.", "state")
	replicaCount      = describe("towline_replicas", "The hub's replicas.")
	databaseUp        = describe("towline_store_up", "Whether this replica could read the database for this scrape: 1 or 0.")
	certificateExpiry = describe("towline_certificate_expiry_timestamp_seconds",
		"When a certificate expires: the ca, that of --tls-cert (https), and the first of all connected_agents and of all offline_agents.", "certificate")
)

// fleetMetrics reads the store at each scrape, so every replica gives the same figures, and a cluster's
// series goes when the cluster does.
type fleetMetrics struct {
	fleet            *fleet.Fleet
	https            httpsIdentity
	maxClusterSeries int
}

type gauger func(desc *prometheus.Desc, value float64, labels ...string)

func (fleetMetrics) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{clusterConnected, clustersByState, deliveriesByState, rolloutsByState, replicaCount, databaseUp, certificateExpiry} {
		descs <- desc
	}
}

// Collect leaves out what it cannot read. To fail the scrape would hide the metrics that say why.
func (m fleetMetrics) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	gauge(certificateExpiry, float64(m.fleet.CA().Expires().Unix()), "ca")
	if m.https.files != nil {
		gauge(certificateExpiry, float64(m.https.files.get().Leaf.NotAfter.Unix()), "https")
	}
	for _, collect := range []func(context.Context, gauger) error{m.clusters, m.eachCluster, m.deliveries, m.rollouts, m.replicas} {
		if collect(ctx, gauge) != nil {
			gauge(databaseUp, 0)
			return
		}
	}
	gauge(databaseUp, 1)
}

func (m fleetMetrics) clusters(ctx context.Context, gauge gauger) error {
	census, err := m.fleet.Store.Census(ctx)
	if err != nil {
		return err
	}
	counts, expiries := map[string]int32{"ready": 0, "not_ready": 0, "reconnecting": 0, "offline": 0}, map[string]int64{}
	for _, h := range census {
		state, agents := "ready", "connected_agents"
		switch {
		case h.Link == store.LinkOffline:
			state, agents = "offline", "offline_agents"
		case h.Link == store.LinkAwaited:
			state = "reconnecting"
		case h.APIDown:
			state = "not_ready"
		}
		if counts[state] += h.Count; h.Authority != 0 {
			expiries[agents] = min(cmp.Or(expiries[agents], math.MaxInt64), h.FirstExpiry.Unix())
		}
	}
	for state, count := range counts {
		gauge(clustersByState, float64(count), state)
	}
	for agents, expiry := range expiries {
		gauge(certificateExpiry, float64(expiry), agents)
	}
	return nil
}

func (m fleetMetrics) eachCluster(ctx context.Context, gauge gauger) error {
	online, err := m.fleet.Store.Connectedness(ctx, m.maxClusterSeries)
	for name, is := range online {
		connected := 0.0
		if is {
			connected = 1
		}
		gauge(clusterConnected, connected, name)
	}
	return err
}

func (m fleetMetrics) deliveries(ctx context.Context, gauge gauger) error {
	tallies, err := m.fleet.Store.CountAllDeliveries(ctx)
	if err != nil {
		return err
	}
	counts, offline := map[towlinev1.DeliveryState]int32{}, int32(0)
	for _, t := range tallies {
		if t.Reach == store.ReachReady {
			counts[t.State] += t.Count
		} else {
			offline += t.Count
		}
	}
	gaugeStates(gauge, deliveriesByState, counts)
	gauge(deliveriesByState, float64(offline), "offline")
	return nil
}

func (m fleetMetrics) rollouts(ctx context.Context, gauge gauger) error {
	counts := map[towlinev1.RolloutState]int32{}
	for dist, err := range m.fleet.Store.Distributions(ctx, "") {
		if err != nil {
			return err
		}
		counts[dist.Progress.GetRollout().GetState()]++
	}
	gaugeStates(gauge, rolloutsByState, counts)
	return nil
}

// gaugeStates has a series for each value of an enum but its zero.
func gaugeStates[E interface {
	~int32
	fmt.Stringer
	protoreflect.Enum
}](gauge gauger, desc *prometheus.Desc, counts map[E]int32) {
	for i, values := 1, E(0).Descriptor().Values(); i < values.Len(); i++ {
		state := E(values.Get(i).Number())
		gauge(desc, float64(counts[state]), strings.ReplaceAll(text.Words(state), " ", "_"))
	}
}

func (m fleetMetrics) replicas(ctx context.Context, gauge gauger) error {
	replicas, err := m.fleet.Store.Replicas(ctx)
	if err == nil {
		gauge(replicaCount, float64(len(replicas)))
	}
	return err
}
