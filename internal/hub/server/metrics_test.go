package server_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestMetricsFollowTheFleet(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.Join("failing").SetOutcome(hubtest.Failed, "Broken")
		h.Join("down").SetFacts(&agentv1.Facts{ApiError: "no route"})
		h.AddCluster("unborn")
		h.Apply(hubtest.Distribution("app", "1"))

		hubtest.Contains(t, h.Metrics(),
			"\ntowline_links 3\n",
			"\ntowline_replicas 1\n",
			"\ntowline_store_up 1\n",
			"\ntowline_assignments_sent_total 3\n",
			`towline_clusters{state="ready"} 2`+"\n",
			`towline_clusters{state="not_ready"} 1`+"\n",
			`towline_clusters{state="offline"} 1`+"\n",
			`towline_deliveries{state="healthy"} 1`+"\n",
			`towline_deliveries{state="failed"} 1`+"\n",
			`towline_deliveries{state="offline"} 2`+"\n",
			`towline_rollouts{state="complete"} 1`+"\n",
			`towline_rollouts{state="rolled_back"} 0`+"\n",
			"grpc_server_handled_total",
		)
	})
}

func TestTheFirstCertificateToExpireIsAMetric(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("first")
		h.Advance(time.Minute)
		h.Join("second")
		expiry := h.Metric(`towline_certificate_expiry_timestamp_seconds{certificate="connected_agents"}`)
		hubtest.Equal(t, int64(expiry), h.Cluster("first").GetStatus().GetCertificateExpireTime().GetSeconds())
	})
}

func TestAClustersGaugeFollowsItsLinkAndGoesWithIt(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		hubtest.Contains(t, h.Metrics(), `towline_cluster_connected{cluster="a"} 1`)
		agent.Disconnect()
		hubtest.Contains(t, h.Metrics(), `towline_cluster_connected{cluster="a"} 0`)

		_, err := h.DeleteCluster(t.Context(), &towlinev1.DeleteClusterRequest{Name: "a"})
		hubtest.Check(t, err)
		hubtest.Lacks(t, h.Metrics(), `cluster="a"`)
	})
}

func TestTheSeriesThatNameAClusterAreBoundedAndTheOfflineComeFirst(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, name := range []string{"a", "b", "c"} {
			h.Join(name)
		}
		h.AddCluster("unborn")
		hubtest.Equal(t, strings.Count(h.Metrics(), `cluster="`), 2)
		hubtest.Contains(t, h.Metrics(), `towline_cluster_connected{cluster="unborn"} 0`)
	}, func(config *hub.Config) { config.MaxClusterSeries = 2 })
}

func TestTheManualListsEveryMetric(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/hub.md")
	hubtest.Check(t, err)
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(hubtest.Distribution("app", "1"))
		agent.Connect()

		metrics := regexp.MustCompile(`# TYPE (towline_\w+)`).FindAllStringSubmatch(h.Metrics(), -1)
		hubtest.Equal(t, len(metrics) > 0, true)
		for _, metric := range metrics {
			if !strings.Contains(string(manual), "`"+metric[1]) {
				t.Errorf("docs/hub.md does not list %s", metric[1])
			}
		}
	})
}
