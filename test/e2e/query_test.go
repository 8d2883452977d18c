package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed/sim"
)

func words(output string) string { return strings.Join(strings.Fields(output), " ") }

func TestAQueryPrintsWhatKubectlDoes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	group := unique("query") + ".example.com"
	crd := strings.Replace(widgetCRD(group), "plural: widgets", "plural: widgets, shortNames: [wdg"+s.ns[4:]+"]", 1)
	s.ship("app --wait", deployment("web", "nginx:1.25"), deployment("cache", "redis:7"), configMap("odd", "\x1b[31m"), crd,
		"{apiVersion: "+group+"/v1, kind: Widget, metadata: {name: w}, spec: {size: 3}}")
	in := " -n " + s.ns
	ages := regexp.MustCompile(`\b(\d+[sm])+\b`)
	ageless := func(table string) string { return ages.ReplaceAllString(words(table), "AGE") }
	for _, resource := range []string{
		"po", "deploy -o wide", "Deployment.apps web", "deployments.v1.apps", "rs -l app=web",
		"wdg" + s.ns[4:], "widgets." + group, "ns " + s.ns,
	} {
		table := s.kubectl("", strings.Fields("get "+resource)...)
		want := "CLUSTER " + strings.ReplaceAll(table, "\n", "\nsite ")
		equal(t, resource, ageless(s.towline("query "+resource+in).Stdout), ageless(want))
	}
	everywhere := s.towline("query cm -A --field-selector metadata.namespace=" + s.ns).Stdout
	contains(t, words(everywhere), "CLUSTER NAMESPACE NAME DATA AGE", "site "+s.ns+" odd 1")
	equal(t, "the workloads with an image", s.towline("query deploy --image redis -o name"+in).Stdout, "site\t"+s.ns+"/cache\n")
	equal(t, "the rows of pods with an image", strings.Count(s.towline("query pods --image nginx:1.25"+in).Stdout, "site "), 1)
	equal(t, "a template", s.towline("query deploy --where .metadata.name!=web -o jsonpath={..image}"+in).Stdout, "site\tredis:7\n")
	equal(t, "an escape", s.towline("query cm/odd -o jsonpath={.items[0].data.value}"+in).Stdout, "site\t\\x1b[31m\n")
	contains(t, s.towline("query deploy web -o yaml"+in).Stdout, "---\ncluster: site\nobject:\n  apiVersion: apps/v1\n  kind: Deployment\n")
	var row struct {
		Cluster string
		Object  struct {
			Metadata metav1.ObjectMeta
			Data     struct{ Value string }
		}
	}
	check(t, json.Unmarshal([]byte(s.towline("query cm odd -o json"+in).Stdout), &row))
	equal(t, "the object", fmt.Sprint(row.Cluster, row.Object.Data.Value, len(row.Object.Metadata.ManagedFields)), "site\x1b[31m0")
	contains(t, s.towline("query pods --image caddy"+in).Stderr, "No pods found on 1 cluster")

	for command, want := range map[string]string{
		"nothings": `site: unknown resource: it has no resource "nothings"`, "tokenreviews": "cannot be listed", "pods,svc": "is not a resource",
		"pods --field-selector spec.x=1": "field label not supported", "pods -l a=(": "label selector is not valid", "pods -A -n x": "not both",
		"pods -n ../x": "not the name of a namespace", "pods --where .a~(": "missing closing )", "pods -o jsonpath={.a[": "is not valid",
		"pods --where .a>1": "PATH=VALUE", "pods --cluster nowhere": "no cluster", "pods --cluster-selector a=b": "a=b",
		"pods --timeout 1h": "at most 10 minutes", "pods --concurrency 999": "between 1 and 256", "pods -o xml": "jsonpath=TEMPLATE",
	} {
		s.refuses("", "query "+command, want)
	}
}

func TestAQueryRunsAsItsCaller(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	full := f.join(shared(t), "full", "--label", "team=a")
	limited := f.join(shared(t), "limited", "--tunnel", "read-only")
	f.join(shared(t), "closed", "--tunnel", "off")
	secrets := "query secrets towline-identity -o name -n " + full.home
	result := f.try("", strings.Fields(secrets)...)
	equal(t, "the exit code", result.Code, 3)
	equal(t, "the answer", result.Stdout, "full\t"+full.home+"/towline-identity\n")
	contains(t, result.Stderr, "closed: forbidden:", "--tunnel=off", "limited: forbidden:", "allows no Secrets")
	contains(t, result.Stderr, "2 of 3 clusters did not answer")
	contains(t, limited.towline("query ns default --cluster limited").Stdout, "Active")

	ann := f.newUser("ann --role viewer --cluster-selector team=a")
	refusal := ann.refuses("", secrets, `User "towline:ann" cannot list`)
	equal(t, "what a confined user is told of others", strings.Contains(refusal, "limited"), false)
	ann.refuses("", "query ns --cluster limited", "there is no cluster")
	equal(t, "her answer", ann.towline("query ns default -o name").Stdout, "full\tdefault\n")
	eventually(t, "the audit record", func() (string, bool) {
		records := words(f.towline("get audit --user ann").Stdout)
		refused := strings.Contains(records, "full 403 GET /towline/query/secrets")
		answered := strings.Contains(records, "full 200 GET /towline/query/ns")
		return records, refused && answered
	})
	forged := ann.get("/clusters/full/towline/query/pods", "Towline-Query", "CgRwb2Rz")
	equal(t, "the code for a query's header from a user", forged.code, http.StatusForbidden)

	f.towline("set cluster full --mode maintenance")
	ann.refuses("", "query ns", "full: maintenance:")
}

func TestAQueryGoesOnPastClustersThatDoNotAnswer(t *testing.T) {
	t.Parallel()
	replicas := newReplicas(t, 2, newDatabase(t), "--lease=1m", "--heartbeat=1m")
	f := replicas[0]
	f.join(shared(t), "site", "--hub", replicas[1].hub.Address)
	f.towline("create cluster away")
	f.connect(f.simulate("old"))
	hung, relay := f.simulate("hung"), f.relay()
	hung.Hub = relay.Address
	f.connect(hung)
	defer relay.Stall(true, true)()

	before := ownGoroutines(t, f.hub.Ops)
	waiting := begin(t, f.hub.CLI(t.Context(), "query", "ns", "default", "--timeout=10m"))
	waiting.await("site")
	check(t, waiting.cmd.Process.Signal(os.Interrupt))
	equal(t, "the exit code after Ctrl-C", waiting.end(), 130)
	f.awaitNoOpenRequests()

	result := f.try("", "query", "ns", "default", "--timeout=1s", "--cluster=away,hung,old")
	equal(t, "the exit code", result.Code, 1)
	contains(t, result.Stderr, "away: offline:", "hung: timed out: no whole answer within 1s", "old: failed:", "no cluster has answered")
	eventually(t, "the query's goroutines to end", func() (int, bool) { n := ownGoroutines(t, f.hub.Ops); return n, n <= before })
}

func TestOnlyTheAnswerCrossesTheLink(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--heartbeat=1m")
	relay := f.relay()
	s := f.join(shared(t), "site", "--hub", relay.Address)
	const count = 520 // More than a page.
	objects := []string{bulkySecret()}
	for i := range count {
		objects = append(objects, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: s%d}}", i))
	}
	s.kubectl("", "create", "namespace", s.ns)
	s.kubectl(documents(objects...), "create", "-f", "-")
	crossing := func(flags string) (string, int64) {
		before := relay.Bytes.Load()
		return f.towline("query secrets -n " + s.ns + " " + flags).Stdout, relay.Bytes.Load() - before
	}
	filtered, few := crossing("--where .data.noise")
	whole, many := crossing("-o json")
	equal(t, "the rows that match", strings.Count(filtered, "site "), 1)
	equal(t, "the objects", strings.Count(whole, `"cluster": "site"`), count+1)
	if few > 4<<10 || many < bulk {
		t.Errorf("%d bytes crossed for one row, and %d for all objects", few, many)
	}
}

func TestASlowReaderCostsNoClusterItsTimeAndIsCutWithItsToken(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	cluster := f.simulate("a")
	cluster.API = sim.Pods(1 << 30)
	f.connect(cluster)
	f.awaitCondition("a", condition.Ready, condition.True)
	eve := f.newUser("eve --role viewer")
	ask := &towlinev1.QueryRequest{
		Timeout: durationpb.New(10 * time.Second),
		Query:   &towlinev1.ResourceQuery{Resource: "pods", Format: towlinev1.QueryFormat_QUERY_FORMAT_OBJECT},
	}
	stalled, err := eve.api.Queries.Query(t.Context(), ask)
	check(t, err)
	_, err = stalled.Recv()
	check(t, err)
	// Another that reads on runs out of time, so the first is past its timeout by the clock.
	matchNone := &towlinev1.ResourceQuery{Resource: "pods", Filters: []*towlinev1.QueryFilter{{Path: "{.none}"}}}
	parts := all(t, f.api.Query(t.Context(), &towlinev1.QueryRequest{Timeout: ask.GetTimeout(), Query: matchNone}))
	equal(t, "the other's outcome", parts[0].GetEnd().GetOutcome(), towlinev1.QueryOutcome_QUERY_OUTCOME_TIMED_OUT)
	equal(t, "the number of open requests", metric(t, f.hub.Ops, "towline_tunnel_open_requests"), 1)
	contains(t, words(f.towline("get audit --user eve").Stdout), "a 200 GET /towline/query/pods")

	f.towline("delete user eve")
	f.awaitNoOpenRequests()
	err = endOfStream(stalled.Recv)
	equal(t, "whether it ended for its token", errors.Is(err, client.ErrUnauthenticated), true)
}
