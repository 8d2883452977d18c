package notify_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/text"
)

const (
	committed = `towline_store_transactions_total{outcome="committed"}`
	dashboard = "https://" + hubtest.HTTPSAddress
	// secretPath is in the address of every receiver.
	secretPath = "/s3cr3t-path"
	// soon is long enough for a scan, and for a few messages.
	soon = 5 * time.Second
)

// receivers takes the place of the network, since a real socket would stop the test's clock.
type receivers struct {
	mu     sync.Mutex
	byHost map[string]*receiver
}

func (all *receivers) RoundTrip(req *http.Request) (*http.Response, error) {
	all.mu.Lock()
	r := all.byHost[req.URL.Host]
	all.mu.Unlock()
	return r.serve(req)
}

// receiver is the other end of one notifier.
type receiver struct {
	t    *testing.T
	h    *hubtest.Hub
	name string
	// secret is the one that the hub has made.
	secret string

	mu       sync.Mutex
	answer   answer
	requests []received
	// read is how many of requests news has returned.
	read int
}

type answer struct {
	code             int
	body, retryAfter string
	hangs            bool
}

type received struct {
	time   time.Time
	header http.Header
	body   string
	taken  bool
}

func (r *receiver) serve(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	a := r.answer
	r.requests = append(r.requests, received{time.Now(), req.Header, string(body), a.code == http.StatusOK})
	r.mu.Unlock()
	if a.hangs {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
	w := httptest.NewRecorder()
	w.Header().Set("Retry-After", a.retryAfter)
	w.WriteHeader(a.code)
	_, _ = w.WriteString(a.body)
	return w.Result(), nil
}

func run(t *testing.T, test func(*testing.T, *hubtest.Hub)) {
	t.Helper()
	hubtest.Run(t, test, func(config *hub.Config) { config.Notify.Transport = &receivers{byHost: map[string]*receiver{}} })
}

// creation returns the request for a notifier, with some more of the notifier's fields in YAML.
func creation(t *testing.T, name, fields string) *towlinev1.CreateNotifierRequest {
	notifier := hubtest.FromYAML(t, &towlinev1.Notifier{Name: name}, fields)
	return &towlinev1.CreateNotifierRequest{Notifier: notifier, Url: "https://" + name + ".receivers.test" + secretPath}
}

// listen creates a notifier, and returns its receiver.
func listen(t *testing.T, h *hubtest.Hub, name, fields string) *receiver {
	t.Helper()
	r := &receiver{t: t, h: h, name: name, answer: answer{code: http.StatusOK}}
	all := h.Config.Notify.Transport.(*receivers)
	all.mu.Lock()
	all.byHost[name+".receivers.test"] = r
	all.mu.Unlock()
	resp, err := h.CreateNotifier(t.Context(), creation(t, name, fields))
	hubtest.Check(t, err)
	r.secret = resp.GetSigningSecret()
	h.Settle()
	return r
}

func (r *receiver) answers(a answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = a
}

func (r *receiver) all() []received {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

type payload struct {
	Type string
	Data struct {
		Summary, URL, Distribution, Wave string
		Revision, Count                  int
		Details, Clusters, Syncs         []string
	}
}

// news returns the webhooks that the receiver has taken since the last call.
func (r *receiver) news() (news []payload) {
	r.t.Helper()
	all := r.all()
	for _, request := range all[r.read:] {
		if request.taken {
			var p payload
			hubtest.Check(r.t, json.Unmarshal([]byte(request.body), &p))
			news = append(news, p)
		}
	}
	r.read = len(all)
	return news
}

// gets is news that checks their types.
func (r *receiver) gets(types ...string) []payload {
	r.t.Helper()
	news := r.news()
	hubtest.EqualList(r.t, hubtest.Map(news, func(p payload) string { return p.Type }), types...)
	return news
}

// getsSoon is gets after a moment.
func (r *receiver) getsSoon(types ...string) []payload {
	r.t.Helper()
	r.h.Advance(soon)
	return r.gets(types...)
}

func (r *receiver) bodies() string {
	return strings.Join(hubtest.Map(r.all(), func(request received) string { return request.body }), "\n")
}

func (r *receiver) status() *towlinev1.NotifierStatus {
	r.t.Helper()
	resp, err := r.h.ListNotifiers(r.t.Context(), &towlinev1.ListNotifiersRequest{})
	hubtest.Check(r.t, err)
	at := slices.IndexFunc(resp.GetNotifiers(), func(n *towlinev1.Notifier) bool { return n.GetName() == r.name })
	return resp.GetNotifiers()[at].GetStatus()
}

func (r *receiver) state() string {
	r.t.Helper()
	return text.Word(r.status().GetState())
}

func (r *receiver) test() *towlinev1.TestNotifierResponse {
	r.t.Helper()
	resp, err := r.h.TestNotifier(r.t.Context(), &towlinev1.TestNotifierRequest{Name: r.name})
	hubtest.Check(r.t, err)
	return resp
}

// broken joins a cluster on which every release fails.
func broken(h *hubtest.Hub, name string) *hubtest.Agent {
	agent := h.Join(name)
	agent.SetOutcome(hubtest.Failed, "Broken")
	return agent
}

// release applies a distribution for all clusters, with a rollout that is written in YAML.
func release(t *testing.T, h *hubtest.Hub, name, content, rollout string) {
	t.Helper()
	req := hubtest.Distribution(name, content)
	if rollout != "" {
		req.Spec.Rollout = hubtest.FromYAML(t, &towlinev1.RolloutSpec{}, rollout)
	}
	h.Apply(req)
}

// startRest makes the scanner scan now, so that it sees nothing of the next second until that is over.
func startRest(t *testing.T, h *hubtest.Hub) {
	t.Helper()
	h.Advance(soon)
	_, err := h.CreateNotifier(t.Context(), creation(t, "idle", "{reasons: [NOTIFIER_REASON_SYNC_STALE]}"))
	hubtest.Check(t, err)
	h.Advance(0)
}
