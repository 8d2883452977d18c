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

func (p *Proxy) serveAPI(w http.ResponseWriter, r *http.Request, req *request, fail func(error)) {
	kubeproxy.Relay{
		Transport: p.transport,
		Rewrite:   req.address,
		Inspect: func(resp *http.Response) error {
			req.confine(resp.Header)
			if r.Header["Impersonate-User"] != nil {
				kubeproxy.Warn(resp.Header, "--as has no effect through the hub; the request was made as "+req.token.User.GetName())
			}
			if wantsPadding(r, resp) {
				resp.Body = newPadder(resp.Body, p.Heartbeat)
			}
			p.answered(req, resp.StatusCode)
			return nil
		},
		Join: req.join,
		Fail: fail,
	}.ServeHTTP(finalOnly{w}, r)
}

// address directs an outgoing request to the cluster's link, on behalf of the user.
func (req *request) address(out *http.Request) {
	// The transport pools by host, so a connection is never used for another link.
	out.URL.Scheme = "http"
	out.URL.Host = strconv.FormatInt(req.generation, 10) + "." + req.cluster
	out.URL.Path = req.path
	out.URL.RawPath = ""
	kubeproxy.SetUser(out.Header, req.token.User)
	out.Header.Set("X-Forwarded-For", req.source.String())
	out.Header.Set("Audit-Id", req.auditID)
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
func (req *request) confine(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return slices.ContainsFunc(unsafeHeaders, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Accel-Buffering", "no") // nginx would hold a watch's lines back.

	// client-go follows a redirect anywhere, and takes the user's token along.
	location := header.Get("Location")
	header.Del("Location")
	if local, ok := req.localRedirect(location); ok {
		header.Set("Location", local)
	}
}

// localRedirect returns the address on the hub for a redirect, if that stays within the cluster's API.
func (req *request) localRedirect(location string) (string, bool) {
	if location == "" {
		return "", false
	}
	to, err := url.Parse(location)
	if err != nil || to.Scheme != "" || to.Host != "" {
		return "", false
	}
	to = (&url.URL{Path: req.path}).ResolveReference(to)
	if kubeproxy.CheckPath(to) != nil {
		return "", false
	}
	local := url.URL{Path: protocol.ClustersPrefix + req.cluster + to.Path, RawQuery: to.RawQuery}
	return local.String(), true
}

func (p *Proxy) serveForward(w http.ResponseWriter, r *http.Request, req *request, fail func(error)) {
	conn, err := p.Links.Dial(r.Context(), req.cluster, req.generation, req.service)
	if err != nil {
		fail(err)
		return
	}
	p.answered(req, http.StatusSwitchingProtocols)
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol.ForwardProtocol}}
	if err := kubeproxy.Switch(w, r, header, conn); err != nil {
		fail(err)
	}
}
