// Package proxy is the hub's end of the tunnel: it finds out who is asking for which cluster, keeps
// a record of it, and passes the request on for as long as they may.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/hub/replica"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/transport/kubeproxy"
)

const (
	// idlePerCluster connections are kept for idleTimeout, since a new one costs two round trips.
	idlePerCluster, idleInAll = 16, 1024
	idleTimeout               = 90 * time.Second
	// maxHeader bounds the header of a cluster's answer.
	maxHeader = 256 << 10
	// cutGrace is how long a request that is cut has to send its reason.
	cutGrace = time.Second
)

// Config is what a Proxy works with.
type Config struct {
	Guard  auth.Guard
	Links  *links.Server
	Member *replica.Member
	Limits Limits
	// Heartbeat is the longest that a watch is left silent.
	Heartbeat time.Duration
	Metrics   prometheus.Registerer
	Log       hclog.Logger
}

// Proxy serves the paths that [Handles] accepts.
type Proxy struct {
	Config
	transport *http.Transport
	open      *registry
	audit     *auditor
	requests  *prometheus.CounterVec
}

// New returns a proxy, which must be Run for as long as it serves.
func New(config Config) *Proxy {
	p := &Proxy{
		Config: config, open: newRegistry(config.Limits), audit: newAuditor(config.Guard.Store, config.Log.Named("audit")),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "towline_tunnel_requests_total", Help: "Users' requests for the tunnel, by the HTTP status of the answer.",
		}, []string{"code"}),
	}
	p.transport = &http.Transport{
		DialContext: p.dialAPI, DisableCompression: true, MaxResponseHeaderBytes: maxHeader,
		MaxIdleConnsPerHost: idlePerCluster, MaxIdleConns: idleInAll, IdleConnTimeout: idleTimeout,
		// A dial goes on when its request is cancelled, so the limit on requests does not bound them.
		MaxConnsPerHost: config.Limits.PerCluster + idlePerCluster,
	}
	config.Metrics.MustRegister(p.requests, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "towline_tunnel_open_requests", Help: "Requests and forwards that are open through the tunnel.",
	}, func() float64 { return float64(p.open.count()) }))
	return p
}

// Run cuts the requests that are no longer allowed, and stores audit records, until ctx ends.
func (p *Proxy) Run(ctx context.Context) {
	defer p.transport.CloseIdleConnections()
	defer p.Guard.Store.Subscribe(p.open.notify)()
	var auditing sync.WaitGroup
	defer auditing.Wait()
	auditing.Go(func() { p.audit.run(ctx) })
	for {
		select {
		case <-p.open.doubted:
			for _, v := range p.open.takeDoubtful() {
				p.review(ctx, v)
			}
		case <-ctx.Done():
			return
		}
	}
}

// Drain waits for the open requests to end, or for ctx. An HTTP server does not wait for upgraded ones.
func (p *Proxy) Drain(ctx context.Context) {
	for p.open.count() > 0 && ctx.Err() == nil {
		select {
		case <-p.open.emptied:
		case <-ctx.Done():
		}
	}
}

// Handles reports whether a path is the proxy's. It is asked before any router cleans the path.
func Handles(path string) bool {
	return strings.HasPrefix(path, protocol.ClustersPrefix) || strings.HasPrefix(path, protocol.ForwardPrefix)
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cut := context.WithCancelCause(r.Context())
	defer cut(nil)
	v, since := p.newVisit(r, cut), p.now()
	var err error
	if v.token, err = p.identify(ctx, v.bearer); err != nil {
		if !errors.Is(err, errNoDatabase) && !p.Guard.Throttle.Allow(v.source) {
			err = auth.ErrThrottled
		}
		kubeproxy.WriteError(w, r, err)
		return
	}
	var leave func()
	if err = v.checkForm(r); err == nil {
		leave, err = p.enter(ctx, v, since)
	}
	if err != nil {
		p.answered(v, kubeproxy.WriteError(w, r, err))
		return
	}
	defer leave()
	defer v.interruptWhenDone(ctx, w)()
	p.pass(w, r.WithContext(ctx), v)
}

// moment is what a visit must hear of every change since.
type moment struct {
	term    *replica.Term
	changes int64
}

func (p *Proxy) now() moment { return moment{p.Member.Term(), p.open.changes.Load()} }

// enter admits a visit whose token was read after a moment. From then until leave, it is cut when it would no longer be admitted.
func (p *Proxy) enter(ctx context.Context, v *visit, since moment) (leave func(), err error) {
	if v.generation, err = p.admit(ctx, v); err != nil {
		return nil, err
	}
	if err := p.open.add(v); err != nil {
		return nil, err
	}
	if p.open.changes.Load() != since.changes { // Something came between the checks and the registration.
		p.review(ctx, v)
	}
	expiry := time.AfterFunc(v.token.Expires.Sub(p.Guard.Now()), func() { v.cut(errExpired) })
	stop := context.AfterFunc(since.term.Context, func() { v.cut(errNoDatabase) }) // A revocation could go unheard.
	return func() {
		stop()
		expiry.Stop()
		p.open.remove(v)
	}, nil
}

// pass passes on a request that has been admitted.
func (p *Proxy) pass(w http.ResponseWriter, r *http.Request, v *visit) {
	fail := func(err error) { p.answered(v, kubeproxy.WriteError(w, r, v.explain(r.Context(), err))) }
	if r.Method != http.MethodGet && r.Method != http.MethodHead || r.Header["Upgrade"] != nil {
		if err := p.audit.announce(v); err != nil {
			fail(kubeproxy.Errorf(http.StatusServiceUnavailable, "the hub cannot store the audit record, so it passes on only reads; its log has the details"))
			return
		}
	}
	if v.forward {
		p.serveForward(w, r, v, fail)
	} else {
		p.serveAPI(w, r, v, fail)
	}
}

// answered records the status of a request's answer, which may go on for long after.
func (p *Proxy) answered(v *visit, code int) {
	p.requests.WithLabelValues(strconv.Itoa(code)).Inc()
	p.audit.conclude(v, code)
}

// interruptWhenDone frees a handler that waits for its client once ctx ends. Call stop before it returns.
func (v *visit) interruptWhenDone(ctx context.Context, w http.ResponseWriter) (stop func()) {
	done := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(done)
		control, deadline := http.NewResponseController(w), time.Now().Add(cmp.Or(time.Duration(v.grace.Load()), cutGrace))
		_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline)
	})
	return func() {
		if !prevent() {
			<-done
		}
	}
}
