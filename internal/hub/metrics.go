package hub

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/towline-io/towline/internal/hub/store"
)

const scrapeTimeout = 10 * time.Second

var clusterConnected = prometheus.NewDesc("towline_cluster_connected",
	"Whether the cluster's agent holds a link: 1 or 0.", []string{"cluster"}, nil)

// fleetMetrics reads the store at each scrape, so a cluster's series goes when the cluster does.
type fleetMetrics struct{ db *store.Store }

func (fleetMetrics) Describe(descs chan<- *prometheus.Desc) { descs <- clusterConnected }

func (m fleetMetrics) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	clusters, err := store.All(m.db.ClusterSummaries(ctx))
	if err != nil {
		metrics <- prometheus.NewInvalidMetric(clusterConnected, err)
	}
	for _, cluster := range clusters {
		connected := 0.0
		if cluster.Link == store.LinkOnline {
			connected = 1
		}
		metrics <- prometheus.MustNewConstMetric(clusterConnected, prometheus.GaugeValue, connected, cluster.Name)
	}
}
