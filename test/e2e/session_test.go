package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/transport/dial"
	"github.com/towline-io/towline/test/bed/browser"
)

// request sends a request to the HTTPS port with no token, and follows no redirect. A form makes it a POST.
func (u *user) request(path string, form url.Values, headers ...string) (*http.Response, answer) {
	u.t.Helper()
	method := map[bool]string{false: http.MethodGet, true: http.MethodPost}[form != nil]
	req, err := http.NewRequestWithContext(u.t.Context(), method, "https://"+u.hub.HTTPS+path, strings.NewReader(form.Encode()))
	check(u.t, err)
	for pair := range slices.Chunk(append(headers, "Content-Type", "application/x-www-form-urlencoded"), 2) {
		req.Header.Set(pair[0], pair[1])
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: dial.Roots(u.endpoint.CA)}, DisableKeepAlives: true}
	resp, err := transport.RoundTrip(req)
	check(u.t, err)
	body, err := io.ReadAll(resp.Body)
	check(u.t, errors.Join(err, resp.Body.Close()))
	return resp, answer{resp.StatusCode, string(body)}
}

func (u *user) status(path string, form url.Values, headers ...string) int {
	u.t.Helper()
	_, got := u.request(path, form, headers...) //nolint:bodyclose // It has been.
	return got.code
}

// signIn returns the cookie for a token or a link.
func (u *user) signIn(secret string) *http.Cookie {
	u.t.Helper()
	resp, got := u.request("/login", url.Values{"token": {secret}}) //nolint:bodyclose // It has been.
	equal(u.t, "the answer to signing in", got.code, http.StatusSeeOther)
	return resp.Cookies()[0]
}

func sent(cookie *http.Cookie) []string { return []string{"Cookie", cookie.Name + "=" + cookie.Value} }

func TestASessionOpensOnlyTheDashboard(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.connect(f.simulate("a"))
	u := f.newUser("ann --role admin")
	cookie := u.signIn(u.endpoint.Token)
	equal(t, "the cookie", fmt.Sprint(cookie.Name, cookie.Secure, cookie.HttpOnly, cookie.SameSite == http.SameSiteLaxMode, cookie.MaxAge > 12*3600-60), "__Host-towlinetrue true true true")
	resp, page := u.request("/", nil, sent(cookie)...) //nolint:bodyclose // It has been.
	equal(t, "the fleet's page", page.code, http.StatusOK)
	contains(t, resp.Header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'nonce-", "frame-ancestors 'none'")

	for _, path := range []string{"/clusters/a/version", protocol.ForwardPrefix + "a/db"} {
		equal(t, "the cookie at "+path, u.status(path, nil, sent(cookie)...), http.StatusUnauthorized)
		equal(t, "its value as a token at "+path, u.status(path, nil, "Authorization", "Bearer "+cookie.Value), http.StatusUnauthorized)
	}
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+cookie.Value)
	equal(t, "its value as a token for the API", status.Code(call(ctx, f.dial(nil), towlinev1.AccessService_GetHub_FullMethodName)), codes.Unauthenticated)
	equal(t, "its value as a link", u.status("/login", url.Values{"token": {cookie.Value}}), http.StatusUnauthorized)
	equal(t, "a token as the cookie", u.status("/", nil, "Cookie", cookie.Name+"="+u.endpoint.Token), http.StatusSeeOther)

	// Another port of the same host is the same site, so SameSite would let the cookie through.
	for _, from := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://127.0.0.1:1"}, {"Origin", "null"}} {
		equal(t, fmt.Sprint("signing out with ", from), u.status("/logout", url.Values{}, append(from, sent(cookie)...)...), http.StatusForbidden)
		equal(t, fmt.Sprint("signing in with ", from), u.status("/login", url.Values{"token": {u.endpoint.Token}}, from...), http.StatusForbidden)
	}
	for _, path := range []string{"/?page=x", "/?q=" + strings.Repeat("x", 9<<10), "/fleet/%ff", "/fleet/a%00", "/fleet/a?page=*", "/events?page=eA"} {
		equal(t, fmt.Sprintf("the answer to %.30s", path), u.status(path, nil, sent(cookie)...), http.StatusBadRequest)
	}
	equal(t, "a form that is too long", u.status("/login", url.Values{"token": {strings.Repeat("x", 17<<10)}}), http.StatusBadRequest)
	equal(t, "the session after all that", u.status("/events?cluster=%ff%00", nil, sent(cookie)...), http.StatusOK)

	u.status("/logout", url.Values{}, sent(cookie)...)
	equal(t, "a copy of the cookie after signing out", u.status("/", nil, sent(cookie)...), http.StatusSeeOther)
	cookie = u.signIn(u.endpoint.Token)
	f.towline("delete token " + u.endpoint.Token)
	equal(t, "a session whose token is deleted", u.status("/", nil, sent(cookie)...), http.StatusSeeOther)
}

func TestALinkWorksOnceAtAnyReplica(t *testing.T) {
	t.Parallel()
	replicas := newReplicas(t, 2, newDatabase(t))
	replicas[0].connect(replicas[0].simulate("a"))
	one, other := replicas[0].as(replicas[0].hub.Config), replicas[1].as(replicas[1].hub.Config)
	link := one.link("")
	_, secret, _ := strings.Cut(link, "#")
	equal(t, "a link as a cookie", one.status("/", nil, "Cookie", "__Host-towline="+secret), http.StatusSeeOther)
	cookie := other.signIn(link)
	equal(t, "the session at the first replica", one.status("/", nil, sent(cookie)...), http.StatusOK)
	_, again := one.request("/login", url.Values{"token": {link}}) //nolint:bodyclose // It has been.
	contains(t, again.body, "has been used")
	equal(t, "a link that has expired", one.status("/login", url.Values{"token": {one.link("--ttl 1ms")}}), http.StatusUnauthorized)
	one.refuses("", "dashboard --ttl 1d", "at most 12 hours")

	b := other.dashboard()
	b.open("/distributions")
	one.apply("app --all-clusters", configMap("a", "1"))
	b.shows("#distribution-app", "1 healthy")
	b.neverReloaded()
	b.open("/distributions/app?state=healthy")
	b.shows("#delivery-a", "Healthy")
}

func TestAMembersPageRunsNoScriptInABrowser(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	c := f.simulate("a")
	c.API = func(_ context.Context, _ string, body io.Writer) {
		_, _ = io.WriteString(body, `<html><p>from the member</p><script>document.title = "ran"</script>`)
	}
	f.connect(c)
	u := f.newUser("ann --role admin")
	b, err := browser.Start(t.Context()) // This one is meant to complain.
	check(t, err)
	defer b.Close()
	check(t, browser.SignIn(b.Context, u.link("")))
	tab := &tab{b, t, "https://" + f.hub.HTTPS}
	contains(t, tab.fetch("/clusters/a/page"), "401", "no token")

	// An extension or a proxy may add a token to what a browser sends.
	_, err = chromedp.Call(b.Context, network.SetExtraHTTPHeaders, network.SetExtraHTTPHeadersParams{Headers: network.Headers{"Authorization": "Bearer " + u.endpoint.Token}})
	check(t, err)
	tab.do(chromedp.Navigate(tab.site + "/clusters/a/page"))
	tab.shows("body", "from the member")
	equal(t, "the origin and the title", tab.eval(`origin + " " + document.title`), "null ")
}

// Another site could open a link of its own, and have the visitor work in its account.
func TestALinkDoesNotReplaceASessionUnasked(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.connect(f.simulate("a"))
	b, vic := f.newUser("ann --role admin").dashboard(), f.newUser("vic --role viewer")
	b.open(strings.TrimPrefix(vic.link(""), b.site))
	b.shows("#current", "signed in as ann")
	contains(t, b.fetch("/"), ">ann <")
	b.click("#login button")
	b.shows(".user", "vic")

	f.towline("delete user vic")
	_, got := vic.request("/distributions/app/pause", url.Values{}) //nolint:bodyclose // It has been.
	contains(t, got.body, "session has ended, so nothing was done")
}

func TestATokensOldestSessionGivesWay(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.connect(f.simulate("a"))
	u := f.newUser("ann --role viewer")
	first := u.signIn(u.endpoint.Token)
	for range 99 {

		u.signIn(u.endpoint.Token)
	}
	equal(t, "the first of 100 sessions", u.status("/events", nil, sent(first)...), http.StatusOK)
	u.signIn(u.endpoint.Token)
	equal(t, "the first of 101", u.status("/events", nil, sent(first)...), http.StatusSeeOther)
}
