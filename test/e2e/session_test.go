package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/towline-io/towline/internal/transport/dial"
	"github.com/towline-io/towline/test/bed/browser"
)

// request sends a request to the HTTPS port with no token, and follows no redirect. A form makes it a POST.
// It returns the answer, and any cookie that is set.
func (u *user) request(path string, form url.Values, cookies ...*http.Cookie) (answer, []*http.Cookie) {
	u.t.Helper()
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(u.t.Context(), method, "https://"+u.hub.HTTPS+path, strings.NewReader(form.Encode()))
	check(u.t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, cookie := range cookies {
		req.AddCookie(cookie)
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: dial.Roots(u.endpoint.CA)}, DisableKeepAlives: true}
	resp, err := transport.RoundTrip(req)
	check(u.t, err)
	body, err := io.ReadAll(resp.Body)
	check(u.t, errors.Join(err, resp.Body.Close()))
	return answer{resp.StatusCode, string(body)}, resp.Cookies()
}

func TestALinkWorksOnceAtAnyReplica(t *testing.T) {
	t.Parallel()
	replicas := newReplicas(t, 2, newDatabase(t))
	replicas[0].connect(replicas[0].simulate("a"))
	one, other := replicas[0].as(replicas[0].hub.Config), replicas[1].as(replicas[1].hub.Config)
	form := url.Values{"token": {one.link()}}
	signedIn, cookies := other.request("/login", form)
	equal(t, "the answer to signing in", signedIn.code, http.StatusSeeOther)
	page, _ := one.request("/", nil, cookies...)
	equal(t, "the session at the first replica", page.code, http.StatusOK)
	again, _ := one.request("/login", form)
	contains(t, again.body, "has been used")
	one.refuses("", "dashboard --ttl 1d", "at most 12 hours")

	b := other.dashboard()
	b.open("/distributions")
	one.apply("app --all-clusters", configMap("a", "1"))
	b.shows("#distribution-app", "1 healthy")
	b.neverReloaded()
	b.open("/distributions/app?state=healthy")
	b.shows("#delivery-a", "Healthy")
}

func TestAClustersPageRunsNoScriptInABrowser(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	c := f.simulate("a")
	c.API = func(_ context.Context, _ string, body io.Writer) {
		_, _ = io.WriteString(body, `<html><p>from the cluster</p><script>document.title = "ran"</script>`)
	}
	f.connect(c)
	u := f.newUser("ann --role admin")
	b, err := browser.Start(t.Context()) // This one is meant to complain.
	check(t, err)
	defer b.Close()
	check(t, browser.SignIn(b.Context, u.link()))
	tab := &tab{b, t, "https://" + f.hub.HTTPS}
	contains(t, tab.fetch("/clusters/a/page"), "401", "no token")

	// An extension or a proxy may add a token to what a browser sends.
	headers := network.Headers{"Authorization": "Bearer " + u.endpoint.Token}
	_, err = chromedp.Call(b.Context, network.SetExtraHTTPHeaders, network.SetExtraHTTPHeadersParams{Headers: headers})
	check(t, err)
	tab.do(chromedp.Navigate(tab.site + "/clusters/a/page"))
	tab.shows("body", "from the cluster")
	equal(t, "the origin and the title", tab.eval(`origin + " " + document.title`), "null ")
}

// Another site could open a link of its own, and have the visitor work in its account.
func TestALinkDoesNotReplaceASessionUnasked(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.connect(f.simulate("a"))
	b := f.newUser("ann --role admin").dashboard()
	vic := f.newUser("vic --role viewer")
	b.open(strings.TrimPrefix(vic.link(), b.site))
	b.shows("#current", "signed in as ann")
	contains(t, b.fetch("/"), ">ann <")
	b.click("#login button")
	b.shows(".user", "vic")
}
