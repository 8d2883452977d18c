package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/tools"
)

// prometheus is a real one, which scrapes a hub and some syncs, and has the alert rules.
type prometheus struct {
	t       *testing.T
	address string
}

var alertRules = "deploy/monitoring/alerts.yaml"

func startPrometheus(t *testing.T, hub *bed.Hub, syncs ...string) prometheus {
	program, err := tools.Path(t.Context(), "prometheus")
	check(t, err)
	config := fmt.Sprintf(`{global: {scrape_interval: 2s, evaluation_interval: 1s}, rule_files: [%q],
  scrape_configs: [{job_name: towline-hub, static_configs: [{targets: [%q]}]},
    {job_name: towline-sync, static_configs: [{targets: [%s]}]}]}`,
		filepath.Join(root, alertRules), hub.Ops, strings.Join(syncs, ", "))
	p := prometheus{t, bed.FreeAddress()}
	dir := t.TempDir()
	process, err := testBed.Spawn(dir, program, "--config.file", writeTemp(t, "prometheus.yaml", config),
		"--storage.tsdb.path", dir+"/data", "--web.listen-address", p.address)
	check(t, err)
	t.Cleanup(process.Kill)
	logs(t, process, "ready to receive web requests")
	return p
}

// finds waits until a query has a result.
func (p prometheus) finds(query string) {
	p.t.Helper()
	eventually(p.t, "a result for "+query, func() (string, bool) {
		answer, err := bed.Get(p.t.Context(), http.DefaultClient, "http://"+p.address+"/api/v1/query?"+url.Values{"query": {query}}.Encode())
		check(p.t, err)
		return answer, strings.Contains(answer, `"metric"`)
	})
}

func TestTheAlertsAndTheGrafanaDashboardFitTheHub(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--certificate-ttl=100h")
	nowhere := "--git=https://" + bed.FreeAddress() + "/fleet.git"
	lost := f.startSync("lost", nowhere)
	viewer := writeTemp(t, "viewer.yaml", f.towline("create user reader --role viewer").Stdout)
	refused := f.startSync("refused", nowhere, "--config="+viewer)
	p := startPrometheus(t, f.hub, lost.ops, refused.ops)
	failing, down := f.simulate("failing"), f.simulate("down")
	failing.Outcome = &agentv1.HoldingStatus{State: failed, Reason: protocol.ReasonReverted}
	down.SetFacts(&agentv1.Facts{ApiError: "no route"})
	f.connect(failing)
	f.connect(down)
	for _, name := range []string{"a", "b", "c"} {
		f.connect(f.simulate(name)).Stop()
	}
	source := writeTemp(t, "a.yaml", configMap("a", "1"))
	spec := fmt.Sprintf("targets: {allClusters: true}\nsources: [{path: %q}]\nrollout: {}", source)
	f.towline("apply -f " + distributionFile(t, "app", spec))
	f.towline("create notifier dead --url-file " + writeTemp(t, "dead.url", "http://"+bed.FreeAddress()))
	f.refuses("", "test notifier dead", "connection refused")
	admin := f.as(f.hub.Config)
	admin.get("/clusters/failing/version")
	alerts := func(names ...string) {
		t.Helper()
		for _, name := range names {
			p.finds(fmt.Sprintf(`ALERTS{alertname="Towline%s"}`, name))
		}
	}
	alerts("ManyClustersOffline", "ClusterOffline", "ClustersNotReady", "RolloutStopped", "DeliveriesStuck", "CertificateExpiring")
	p.finds(`ALERTS{alertname="TowlineReleaseFailed", distribution="app"}`)
	p.finds(`ALERTS{alertname="TowlineNotifierFailing", notifier="dead"}`)
	p.finds(`ALERTS{alertname="TowlineFleetNotSynced", state="failed"}`)
	p.finds(`ALERTS{alertname="TowlineSyncNotHeard", sync="refused"}`)
	p.finds(`absent(ALERTS{alertname="TowlineSyncNotHeard", sync="lost"})`)
	p.finds(`absent(ALERTS{alertname=~"Towline(HubDown|DatabaseUnreachable|DiskFull|WriterSaturated|HubErrors)"})`)
	admin.towline("get clusters")

	var (
		rules struct {
			Groups []struct {
				Rules []struct{ Alert, Expr string }
			}
		}
		board struct {
			Panels []struct{ Targets []struct{ Expr string } }
		}
	)
	for path, into := range map[string]any{alertRules: &rules, "deploy/monitoring/grafana.json": &board} {
		data, err := os.ReadFile(filepath.Join(root, path))
		check(t, err)
		check(t, yaml.Unmarshal(data, into))
	}
	manual, err := os.ReadFile(filepath.Join(root, "docs/troubleshooting.md"))
	check(t, err)
	var queries []string
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
			p.finds(strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	for _, group := range rules.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, rule.Expr)
			contains(t, string(manual), "`"+rule.Alert+"`")
		}
	}
	// An alert that is quiet here must still be about series that exist, with each value of a label that it names.
	metricWithLabel := regexp.MustCompile(`\b((?:towline|grpc_server|process)_\w+)(?:\{(?:job="[^"]*", )?(\w+)=~?"([^"]*)")?`)
	series := metricWithLabel.FindAllStringSubmatch(strings.Join(queries, "\n"), -1)
	equal(t, "whether every query has a series", len(series) >= len(queries), true)
	for _, match := range series {
		p.finds(match[1])
		for value := range strings.SplitSeq(match[3], "|") {
			if match[2] != "" && match[2] != "grpc_code" && value != "https" { // This hub has had no such failure, and has no --tls-cert.
				p.finds(fmt.Sprintf("%s{%s=%q}", match[1], match[2], value))
			}
		}
	}
	f.hub.Kill()
	alerts("HubDown")
}
