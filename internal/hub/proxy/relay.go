package proxy

import (
	"context"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/transport/kubeproxy"
	"github.com/towline-io/towline/internal/tunnel"
)

// unsafeHeaders start the names of the headers by which a cluster could speak for the whole hub, to
// a browser or to a proxy in front of it.
var unsafeHeaders = []string{
	"Access-Control-", "Alt-Svc", "Clear-Site-Data", "Link", "Nel", "Refresh", "Report", "Service-Worker-", "Set-Cookie",
	"Strict-Transport-Security", "Www-Authenticate", "X-Accel-",
}

func (p *Proxy) serveAPI(w http.ResponseWriter, r *http.Request, v *visit, fail func(error)) {
	kubeproxy.Relay{
		Transport: p.transport,
		Rewrite:   v.address,
		Inspect: func(resp *http.Response) error {
			v.confine(resp.Header)
			if r.Header["Impersonate-User"] != nil {
				kubeproxy.Warn(resp.Header, "--as has no effect through the hub; the request was made as "+v.token.User.GetName())
			}
			if wantsPadding(r, resp) {
				resp.Body = newPadder(resp.Body, p.Heartbeat)
			}
			p.answered(v, resp.StatusCode)
			return nil
		},
		Join: v.join,
		Fail: fail,
	}.ServeHTTP(finalOnly{w}, r)
}

// address turns a request to the visit's link, on behalf of its user.
func (v *visit) address(out *http.Request) {
	// The transport pools by host, so a connection is never used for another link.
	out.URL.Scheme, out.URL.Host = "http", strconv.FormatInt(v.generation, 10)+"."+v.cluster
	out.URL.Path, out.URL.RawPath = v.path, ""
	kubeproxy.SetUser(out.Header, v.token.User)
	out.Header.Set("X-Forwarded-For", v.source.String())
	out.Header.Set("Audit-Id", v.auditID)
}

func (p *Proxy) dialAPI(ctx context.Context, _, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	number, cluster, _ := strings.Cut(host, ".")
	generation, _ := strconv.ParseInt(number, 10, 64)
	conn, err := p.Links.Dial(ctx, cluster, generation, "")
	if err != nil {
		return nil, err
	}
	return apiConn{conn}, nil
}

// apiConn is closed only once its request is over or given up, so nothing in it is worth waiting for.
type apiConn struct{ *tunnel.Conn }

func (c apiConn) Close() error {
	c.Abort()
	return nil
}

// finalOnly drops a cluster's interim answers, whose headers nothing inspects.
type finalOnly struct{ http.ResponseWriter }

func (w finalOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w finalOnly) WriteHeader(code int) {
	if code >= http.StatusOK {
		w.ResponseWriter.WriteHeader(code)
	}
}

// confine keeps a cluster's answer from reaching beyond that cluster.
func (v *visit) confine(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return slices.ContainsFunc(unsafeHeaders, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Accel-Buffering", "no") // nginx would hold a watch's lines back.

	// client-go follows a redirect anywhere, and takes the user's token along.
	location := header.Get("Location")
	header.Del("Location")
	if to, err := url.Parse(location); location != "" && err == nil && to.Scheme == "" && to.Host == "" {
		if to = (&url.URL{Path: v.path}).ResolveReference(to); kubeproxy.CheckPath(to) == nil {
			header.Set("Location", (&url.URL{Path: protocol.ClustersPrefix + v.cluster + to.Path, RawQuery: to.RawQuery}).String())
		}
	}
}

func (p *Proxy) serveForward(w http.ResponseWriter, r *http.Request, v *visit, fail func(error)) {
	conn, err := p.Links.Dial(r.Context(), v.cluster, v.generation, v.service)
	if err == nil {
		p.answered(v, http.StatusSwitchingProtocols)
		err = kubeproxy.Switch(w, r, http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol.ForwardProtocol}}, conn)
	}
	if err != nil {
		fail(err)
	}
}
