package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/text/encoding/unicode"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// webhookReceiver is a real one, on loopback.
type webhookReceiver struct {
	t   *testing.T
	url string

	mu       sync.Mutex
	down     bool
	webhooks []webhook
}

type webhook struct {
	header http.Header
	body   string
	taken  bool
}

func startWebhookReceiver(t *testing.T) *webhookReceiver {
	r := &webhookReceiver{t: t}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	r.url = server.URL + "/s3cr3t"
	return r
}

func (r *webhookReceiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.webhooks = append(r.webhooks, webhook{req.Header, string(body), !r.down})
	if r.down {
		w.WriteHeader(http.StatusBadGateway)
	}
}

func (r *webhookReceiver) setDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
}

// find returns the webhooks so far that have a text, and were taken or refused.
func (r *webhookReceiver) find(text string, taken bool) []webhook {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.webhooks), func(w webhook) bool { return w.taken != taken || !strings.Contains(w.body, text) })
}

func (r *webhookReceiver) await(text string, taken bool) webhook {
	r.t.Helper()
	return eventually(r.t, "a webhook with "+text, func() ([]webhook, bool) {
		found := r.find(text, taken)
		return found, len(found) > 0
	})[0]
}

func failARelease(f *fleet, cluster string) {
	failing := f.simulate(cluster)
	failing.Outcome = &agentv1.HoldingStatus{State: failed, Reason: "Broken"}
	f.connect(failing)
	f.apply("shop --all-clusters", configMap("shop", "1"))
}

func TestANotifierFromTheCommandToItsReceiver(t *testing.T) {
	t.Parallel()
	f, r := newFleet(t), startWebhookReceiver(t)
	fromPowerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(r.url + "\r\n")
	check(t, err)
	file := writeTemp(t, "ops.url", fromPowerShell)
	f.refuses("", "create notifier ops --on Lunch --url-file "+file, "ReleaseFailed, GateWaiting, ClusterOffline, SyncStale")
	for _, slip := range []string{"create notifier ops --url-file ", "create notifier ", "test notifier ", "delete notifier "} {
		equal(t, "whether the URL is quoted", strings.Contains(f.refuses("", slip+r.url, "--url-file"), "s3cr3t"), false)
	}

	secret := f.towline("create notifier ops --on release-failed --offline-after 1h --url-file " + file).Stdout
	verifier, err := standardwebhooks.NewWebhook(strings.TrimSpace(secret))
	check(t, err)
	f.towline("test notifier ops")
	failARelease(f, "a")
	for _, messageType := range []string{"notifier.test", "release.failed"} {
		got := r.await(messageType, true)
		check(t, verifier.Verify([]byte(got.body), got.header))
	}

	eventually(t, "an empty queue", func() (string, bool) {
		row := strings.Join(strings.Fields(f.towline("get notifier ops").Stdout), " ")
		return row, strings.Contains(row, "ops webhook Working 0")
	})
	r.setDown(true)
	f.refuses("", "test notifier ops", "502 Bad Gateway")
	contains(t, f.towline("get notifiers -o wide").Stdout, "Failing", "ReleaseFailed", " 1h ", "502 Bad Gateway")
	f.towline("delete notifier ops")
	f.refuses("", "test notifier ops", "there is no notifier")
}

func TestANotificationOutlastsTheReplicaThatQueuedIt(t *testing.T) {
	long(t)
	t.Parallel()
	replicas, r := newReplicas(t, 3, newDatabase(t), "--lease=4s", "--log-level=info"), startWebhookReceiver(t)
	oldest := eventually(t, "the oldest replica", func() (int, bool) {
		at := slices.IndexFunc(replicas, func(f *fleet) bool { return strings.Contains(f.hub.Log(), "as the oldest replica") })
		return at, at >= 0
	})
	survivor := replicas[(oldest+1)%len(replicas)]
	survivor.towline("create notifier ops --offline-after 1s --url-file " + writeTemp(t, "ops.url", r.url))
	r.setDown(true)
	failARelease(survivor, "a")
	refused := r.await("release.failed", false)

	replicas[oldest].hub.Kill()
	r.setDown(false)
	taken := r.await("release.failed", true)
	equal(t, "the message's ID", taken.header.Get("Webhook-Id"), refused.header.Get("Webhook-Id"))

	survivor.connect(survivor.simulate("b")).Stop()
	r.await("cluster.offline", true)
	equal(t, "how often the failure was delivered", len(r.find("release.failed", true)), 1)
}

func TestTheHubChartSaysHowReceiversAreReached(t *testing.T) {
	long(t)
	t.Parallel()
	template := "template any " + chart("towline-hub")
	_, ca := certificate(t)
	rendered := helm(t, nil, leastHubValues+fmt.Sprintf("notifications: {ca: %q, proxySecret: egress, noProxy: [.svc, .lan]}", ca), template)
	check(t, rendered.Err())
	objects := objectsIn(t, rendered.Stdout)
	contains(t, fmt.Sprint(objects["StatefulSet any"]), "--notifier-ca=/etc/towline/notifier-ca/ca.crt", "name:any-notifier-ca",
		"mountPath:/etc/towline/notifier-ca ", "--notifier-no-proxy=.svc,.lan", "TOWLINE_NOTIFIER_PROXY", "key:url name:egress")
	contains(t, fmt.Sprint(objects["ConfigMap any-notifier-ca"]), ca)

	const proxy = "notifications:\n  proxy: http://proxy.test:3128\n"
	contains(t, helm(t, nil, leastHubValues+proxy, template).Stdout, "--notifier-proxy=http://proxy.test:3128")
	refusedWith(t, helm(t, nil, leastHubValues+proxy+"  proxySecret: egress", template), "not both")
	check(t, helm(t, nil, leastHubValues+"notifications: null", template).Err())
}
