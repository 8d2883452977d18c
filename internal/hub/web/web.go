// Package web is the dashboard. It is a client of the public API, which it calls as whoever is signed
// in, so it can show and do nothing that they could not with the towline command.
//
// A page is a list of parts, each a template. The browser asks for the same URL again as a stream of
// events, and is sent the parts that have come to differ.
package web

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"
	"github.com/klauspost/compress/gzhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/signin"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

const (
	// maxForm is far more than any form here holds, and maxQuery has room for a long selector.
	maxForm, maxQuery = 16 << 10, 8 << 10
	// requestTimeout bounds the work for one page, and each wait for a browser.
	requestTimeout = 30 * time.Second
	logoutPath     = "/logout"
)

// Config is what a Dashboard works with.
type Config struct {
	// API takes a session in place of a token.
	API grpc.ClientConnInterface
	// Guard and Fleet are only for signing in and out.
	Guard  auth.Guard
	Access *access.Service
	// Trail takes the refusals of requests that do not reach the API.
	Trail *audit.Trail
	// Explain gives a status to an error of those two.
	Explain func(context.Context, error) error
	// GrantsThatSee returns those of a person's grants that can see a cluster and a distribution.
	GrantsThatSee func(_ context.Context, _ *store.Store, _ []*towlinev1.User, cluster, distribution string) ([]*towlinev1.User, error)
	// Stopping ends the streams.
	Stopping <-chan struct{}
	Log      hclog.Logger
}

// Dashboard serves the pages.
type Dashboard struct {
	Config
	access        towlinev1.AccessServiceClient
	clusters      towlinev1.ClusterServiceClient
	distributions towlinev1.DistributionServiceClient
	rollouts      towlinev1.RolloutServiceClient
	events        towlinev1.EventServiceClient
	syncs         towlinev1.SyncServiceClient
	freezes       towlinev1.FreezeServiceClient
	notifiers     towlinev1.NotifierServiceClient
	images        towlinev1.ImageServiceClient

	handler   http.Handler
	streams   *streams
	snapshots *snapshotCache
	// guesses limits tries at login codes. It is nil if the hub has no provider.
	guesses *auth.Throttle
}

// New returns a dashboard, whose Notify must be told of every change.
func New(config Config) *Dashboard {
	d := &Dashboard{
		Config:        config,
		access:        towlinev1.NewAccessServiceClient(config.API),
		clusters:      towlinev1.NewClusterServiceClient(config.API),
		distributions: towlinev1.NewDistributionServiceClient(config.API),
		rollouts:      towlinev1.NewRolloutServiceClient(config.API),
		events:        towlinev1.NewEventServiceClient(config.API),
		syncs:         towlinev1.NewSyncServiceClient(config.API),
		freezes:       towlinev1.NewFreezeServiceClient(config.API),
		notifiers:     towlinev1.NewNotifierServiceClient(config.API),
		images:        towlinev1.NewImageServiceClient(config.API),
		streams:       newStreams(),
		snapshots:     newSnapshotCache(),
	}
	if config.Guard.SignIns.Issuer() != "" {
		d.guesses = auth.NewThrottle(codeGuesses, nil)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", d.page(d.fleetPage, aboutFleet))
	mux.Handle("GET /fleet/{cluster}", d.page(d.clusterPage, withFreezes(aboutPath)))
	mux.Handle("GET /fleet/{cluster}/{distribution}", d.page(d.objectsPage, aboutPath))
	mux.Handle("GET /distributions", d.page(d.distributionsPage, aboutFleet))
	mux.Handle("GET /distributions/{distribution}", d.page(d.distributionPage, withFreezes(aboutDistribution)))
	mux.Handle("GET /distributions/{distribution}/diff", d.page(d.diffPage, nil))
	mux.Handle("GET /distributions/{distribution}/failures", d.page(d.failuresPage, aboutPath))
	mux.Handle("GET /distributions/{distribution}/undo", d.page(d.undoPage, nil))
	mux.Handle("GET /distributions/{distribution}/promote", d.page(d.rolloutQuestion("promote"), nil))
	mux.Handle("GET /distributions/{distribution}/resume", d.page(d.rolloutQuestion("resume"), nil))
	mux.Handle("GET /approve/{cluster}", d.page(d.approvalPage, nil)) // Under /fleet/, it could be a distribution's name.
	mux.Handle("GET /distributions/{distribution}/restart", d.page(d.restartPage, nil))
	mux.Handle("GET /freezes", d.page(d.freezesPage, aboutFreezes))
	mux.Handle("GET /freeze", d.page(d.newFreezePage, nil))
	mux.Handle("GET /freezes/{freeze}/delete", d.page(d.thawPage, nil))
	mux.Handle("GET /syncs", d.page(d.syncsPage, aboutSyncs))
	mux.Handle("GET /images", d.page(d.imagesPage, nil))
	mux.Handle("GET /events", d.page(d.eventsPage, aboutEvents))
	mux.Handle("GET /notifiers", d.page(d.notifiersPage, aboutNotifiers))
	mux.Handle("POST /notifiers/{notifier}/test", d.action(d.testNotifier))
	mux.Handle("GET /audit", d.page(d.auditPage, aboutAudit))
	mux.Handle("POST /fleet/{cluster}/approve", d.action(d.approve))
	mux.Handle("POST /distributions/{distribution}/{verb}", d.action(d.steer))
	mux.Handle("POST /freezes", d.action(d.createFreeze))
	mux.Handle("POST /freezes/{freeze}/delete", d.action(d.deleteFreeze))
	mux.HandleFunc("POST "+logoutPath, d.serveSignOut)
	mux.Handle("GET "+protocol.LoginPath, d.anonymous(d.showLogin))
	mux.Handle("POST "+protocol.LoginPath, d.anonymous(d.signIn))
	mux.Handle("GET "+signin.StartPath, d.anonymous(d.startVisit))
	mux.Handle("GET "+signin.CallbackPath, d.anonymous(d.finishVisit))
	mux.Handle("GET "+signin.CodePath, d.anonymous(d.showCode))
	mux.Handle("POST "+signin.CodePath, d.anonymous(d.answerCode))
	mux.Handle("GET /grants", d.page(d.grantsPage, nil))
	mux.Handle("POST /grants", d.action(d.preferGrant))
	mux.Handle("GET /static/{file}", d.anonymous(serveAsset))
	mux.Handle("/", d.anonymous(func(w http.ResponseWriter, r *http.Request) {
		d.fail(w, r, status.Error(codes.NotFound, "there is no page at this address"))
	}))

	sameOrigin := http.NewCrossOriginProtection()
	sameOrigin.SetDenyHandler(d.anonymous(func(w http.ResponseWriter, r *http.Request) {
		err := status.Error(codes.PermissionDenied, "the request came from another site, so nothing was done")
		d.recordRefusal(r, "CrossSiteRequest", err)
		d.fail(w, r, err)
	}))
	d.handler = gzhttp.GzipHandler(sameOrigin.Handler(mux))
	return d
}

type nonceKey struct{}

// securityPolicy has a place for a nonce. Scripts go by that, since 'self' would take in whatever a
// cluster serves under /clusters/.
const securityPolicy = "default-src 'none'; script-src 'nonce-%[1]s'; style-src 'nonce-%[1]s'; img-src 'self'; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types parts"

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	nonce := rand.Text()
	header := w.Header()
	header.Set("Content-Security-Policy", fmt.Sprintf(securityPolicy, nonce))
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	r = r.WithContext(context.WithValue(r.Context(), nonceKey{}, nonce))
	if len(r.URL.RawQuery) > maxQuery || !utf8.ValidString(r.URL.Path) || strings.ContainsRune(r.URL.Path, 0) {
		d.fail(w, r, status.Error(codes.InvalidArgument, "the address is not text, or its query is over the limit of 8 KiB"))
		return
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(requestTimeout))
	}
	d.handler.ServeHTTP(w, r)
}

// request is an HTTP request from a user who is signed in.
type request struct {
	*http.Request
	session string
	user    *towlinev1.User
	tokenID string
	source  netip.Addr
	grants  []*towlinev1.User
}

// get returns a field of the query or of the form, as text.
func (req request) get(name string) string {
	return strings.TrimSpace(text.Clip(req.FormValue(name), maxQuery))
}

// number returns a field that is a count, or zero if it is missing.
func (req request) number(name string) (int64, error) {
	n, err := strconv.ParseUint(cmp.Or(req.get(name), "0"), 10, 31)
	if err != nil {
		return 0, status.Errorf(codes.InvalidArgument, "%s must be a number", name)
	}
	return int64(n), nil
}

// call runs fn with a context in which calls to the API are the user's.
func (req request) call(fn func(context.Context) error) error {
	ctx := metadata.AppendToOutgoingContext(req.Context(), "authorization", "Bearer "+req.session, SourceHeader, req.source.String())
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return fn(ctx)
}

// builder reads what a page shows.
type builder func(context.Context, request) (*page, error)

// page serves a page, which is live if it follows anything.
func (d *Dashboard) page(build builder, follow follower) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if follow != nil && r.Header.Get("Accept") == eventStream {
			d.stream(w, r, build, follow)
			return
		}
		p, err := d.build(r, build)
		switch {
		case status.Code(err) == codes.Unauthenticated:
			setCookie(w, addressCookie, url.QueryEscape(r.URL.RequestURI()), addressLife)
			http.Redirect(w, r, protocol.LoginPath+"?"+url.Values{"next": {r.URL.RequestURI()}}.Encode(), http.StatusSeeOther)
		case err != nil:
			d.fail(w, r, err)
		default:
			p.Live = follow != nil && !p.costly
			d.write(w, r, http.StatusOK, p)
		}
	}
}

func (d *Dashboard) build(r *http.Request, build builder) (p *page, err error) {
	req, err := d.identifyOrRecord(r)
	if err != nil {
		return nil, err
	}
	err = req.call(func(ctx context.Context) (err error) {
		p, err = build(underGrant(ctx, req.user), req)
		return err
	})
	if err != nil {
		return nil, err
	}
	p.User = req.user
	return p, nil
}

// action serves a form, and sends the browser on to the page that the form names.
func (d *Dashboard) action(do func(context.Context, http.ResponseWriter, request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		req, err := d.identifyOrRecord(r)
		if err == nil {
			err = readForm(r)
		}
		if err == nil {
			err = req.call(func(ctx context.Context) error { return do(ctx, w, req) })
			d.snapshots.invalidate() // The hub may hear of its own write a moment later than the browser asks.
		}
		switch code := status.Code(err); {
		case code == codes.OK:
			http.Redirect(w, r, localPath(req.get("next")), http.StatusSeeOther)
		case code == codes.Unauthenticated && r.URL.Path == logoutPath:
			http.Redirect(w, r, protocol.LoginPath, http.StatusSeeOther)
		case code == codes.Unauthenticated:
			d.write(w, r, http.StatusUnauthorized, d.loginPage(r, "Your session has ended, so nothing was done.", ""))
		default:
			d.refuse(w, r, err)
		}
	}
}

func readForm(r *http.Request) error {
	if r.ParseForm() != nil {
		return status.Error(codes.InvalidArgument, "the form is malformed, or over the limit of 16 KiB")
	}
	return nil
}

// localPath returns a path with its query if it leads to this site, and otherwise the front page.
func localPath(next string) string {
	u, err := url.Parse(next)
	if err != nil || u.Scheme != "" || u.Host != "" || !strings.HasPrefix(u.Path, "/") || strings.HasPrefix(u.Path, "//") {
		return "/"
	}
	return u.RequestURI()
}

// anonymous serves what needs no session.
func (d *Dashboard) anonymous(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := d.throttle(r); err != nil {
			w.Header().Set("Retry-After", "1")
			http.Error(w, status.Convert(err).Message(), http.StatusTooManyRequests)
			return
		}
		serve(w, r)
	}
}

func (d *Dashboard) throttle(r *http.Request) error {
	if throttle := d.Guard.Throttle; !throttle.Allow(throttle.Source(r)) {
		return status.Error(codes.ResourceExhausted, auth.ErrThrottled.Error())
	}
	return nil
}
