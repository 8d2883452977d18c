package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

func TestMetricsFollowTheFleetAndAreBounded(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--max-cluster-series=2", "--certificate-ttl=100h")
	failing, down := f.simulate("failing"), f.simulate("down")
	failing.Outcome = &agentv1.HoldingStatus{State: failed}
	down.SetFacts(&agentv1.Facts{ApiError: "no route"})
	for _, cluster := range []*sim.Cluster{f.simulate("a"), failing, down} {
		f.connect(cluster)
	}
	f.towline("create cluster unborn")
	f.apply("app --all-clusters", configMap("a", "1"))
	for series, want := range map[string]int{
		`towline_links`: 3, `towline_replicas`: 1, `towline_store_up`: 1, `towline_assignments_sent_total`: 3,
		`towline_clusters{state="ready"}`: 2, `towline_clusters{state="not_ready"}`: 1, `towline_clusters{state="offline"}`: 1,
		`towline_deliveries{state="healthy"}`: 1, `towline_deliveries{state="failed"}`: 1, `towline_deliveries{state="offline"}`: 2,
		`towline_rollouts{state="complete"}`: 1, `towline_rollouts{state="rolled_back"}`: 0, `towline_cluster_connected{cluster="unborn"}`: 0,
	} {
		eventually(t, fmt.Sprint(series, " to be ", want), func() (int, bool) { got := metric(t, f.hub.Ops, series); return got, got == want })
	}
	expiry := time.Unix(int64(metric(t, f.hub.Ops, `towline_certificate_expiry_timestamp_seconds{certificate="connected_agents"}`)), 0)
	equal(t, "the first expiry", expiry.UTC(), f.cluster("a").GetStatus().GetCertificateExpireTime().AsTime())

	metrics, err := bed.Get(t.Context(), http.DefaultClient, "http://"+f.hub.Ops+"/metrics")
	check(t, err)
	equal(t, "the number of series that name a cluster", strings.Count(metrics, `cluster="`), 2)
	manual, err := os.ReadFile(filepath.Join(root, "docs", "hub.md"))
	check(t, err)
	for _, match := range regexp.MustCompile(`# TYPE (towline_\w+)`).FindAllStringSubmatch(metrics, -1) {
		contains(t, string(manual), "`"+match[1])
	}
}
