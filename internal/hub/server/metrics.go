package server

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
	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/text"
)

const scrapeTimeout = 10 * time.Second

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	clusterConnected = describe("towline_cluster_connected",
		"Whether the cluster's agent holds a link: 1 or 0. Past --max-cluster-series, those that do are left out first.", "cluster")
	clustersByState   = describe("towline_clusters", "Clusters, by state: ready, not_ready, reconnecting or offline.", "state")
	deliveriesByState = describe("towline_deliveries",
		"Deliveries, by state. Those on clusters that are not ready count as offline.", "state")
	rolloutsByState   = describe("towline_rollouts", "Distributions, by the state of their newest rollout.", "state")
	replicaCount      = describe("towline_replicas", "The hub's replicas.")
	databaseUp        = describe("towline_store_up", "Whether this replica could read the database for this scrape: 1 or 0.")
	certificateExpiry = describe("towline_certificate_expiry_timestamp_seconds",
		"When a certificate expires: the ca, that of --tls-cert (https), and the first of all connected_agents and of all offline_agents.",
		"certificate")
)

// fleetMetrics reads the store at each scrape, so every replica gives the same figures, and a cluster's
// series goes when the cluster does.
type fleetMetrics struct {
	db               *store.Store
	ca               func() *ca.CA
	https            httpsIdentity
	maxClusterSeries int
}

type setGauge func(desc *prometheus.Desc, value float64, labels ...string)

func (fleetMetrics) Describe(descs chan<- *prometheus.Desc) {
	all := []*prometheus.Desc{
		clusterConnected, clustersByState, deliveriesByState, rolloutsByState, replicaCount, databaseUp, certificateExpiry,
		clusterStates, deliveryStates, revisionStates, syncStates, unsyncedSyncs,
		unhealthyDistributions, failingNotifiers, queuedMessages,
	}
	for _, desc := range all {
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
	gauge(certificateExpiry, float64(m.ca().Expires().Unix()), "ca")
	if m.https.files != nil {
		gauge(certificateExpiry, float64(m.https.files.get().Leaf.NotAfter.Unix()), "https")
	}
	for _, collect := range []func(context.Context, setGauge) error{
		m.clusters, m.eachCluster, m.deliveries, m.rollouts, m.replicas, m.clusterStates, m.deliveryStates, m.revisionStates, m.syncs,
		m.notifiers,
	} {
		if collect(ctx, gauge) != nil {
			gauge(databaseUp, 0)
			return
		}
	}
	gauge(databaseUp, 1)
}

func (m fleetMetrics) clusters(ctx context.Context, gauge setGauge) error {
	groups, err := m.db.CountClusters(ctx)
	if err != nil {
		return err
	}
	counts := map[string]int32{"ready": 0, "not_ready": 0, "reconnecting": 0, "offline": 0}
	expiries := map[string]int64{}
	for _, group := range groups {
		state, agents := "ready", "connected_agents"
		switch {
		case group.Link == store.LinkOffline:
			state, agents = "offline", "offline_agents"
		case group.Link == store.LinkAwaited:
			state = "reconnecting"
		case group.APIDown:
			state = "not_ready"
		}
		counts[state] += group.Count
		if group.Authority != 0 {
			expiries[agents] = min(cmp.Or(expiries[agents], math.MaxInt64), group.FirstExpiry.Unix())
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

func (m fleetMetrics) eachCluster(ctx context.Context, gauge setGauge) error {
	online, err := m.db.OnlineByName(ctx, m.maxClusterSeries)
	if err != nil {
		return err
	}
	for name, is := range online {
		connected := 0.0
		if is {
			connected = 1
		}
		gauge(clusterConnected, connected, name)
	}
	return nil
}

func (m fleetMetrics) deliveries(ctx context.Context, gauge setGauge) error {
	tallies, err := m.db.CountAllDeliveries(ctx)
	if err != nil {
		return err
	}
	counts := map[towlinev1.DeliveryState]int32{}
	var offline int32
	for _, t := range tallies {
		if t.Reach.Current() {
			counts[t.State] += t.Count
		} else {
			offline += t.Count
		}
	}
	gaugeStates(gauge, deliveriesByState, counts)
	gauge(deliveriesByState, float64(offline), "offline")
	return nil
}

func (m fleetMetrics) rollouts(ctx context.Context, gauge setGauge) error {
	counts := map[towlinev1.RolloutState]int32{}
	for dist, err := range m.db.Distributions(ctx, "") {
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
}](gauge setGauge, desc *prometheus.Desc, counts map[E]int32) {
	values := E(0).Descriptor().Values()
	for i := 1; i < values.Len(); i++ {
		state := E(values.Get(i).Number())
		gauge(desc, float64(counts[state]), strings.ReplaceAll(text.Words(state), " ", "_"))
	}
}

func (m fleetMetrics) replicas(ctx context.Context, gauge setGauge) error {
	replicas, err := m.db.Replicas(ctx)
	if err != nil {
		return err
	}
	gauge(replicaCount, float64(len(replicas)))
	return nil
}
