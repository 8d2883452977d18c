package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/transport/kubeproxy"
	"github.com/towline-io/towline/internal/tunnel"
)

var (
	errExpired    = kubeproxy.Errorf(http.StatusUnauthorized, "the token has expired")
	errNoDatabase = kubeproxy.Errorf(http.StatusServiceUnavailable, "the hub cannot reach its database; try again shortly")
	errNewRights  = kubeproxy.Errorf(http.StatusServiceUnavailable, "an admin has changed your rights; try again")
)

// visit is one request, from its arrival to the end of its answer.
type visit struct {
	arrived         time.Time
	source          netip.Addr
	bearer, auditID string
	method, cluster string
	// path is in the cluster's API, unless this is a forward to a service.
	forward       bool
	path, service string
	cut           context.CancelCauseFunc

	// grace, if it is not zero, takes the place of cutGrace.
	grace atomic.Int64

	// Set before it is registered.
	token      store.UserToken
	generation int64

	// Owned by its handler.
	record store.AuditRecord
}

func (p *Proxy) newVisit(r *http.Request, cut context.CancelCauseFunc) *visit {
	v := &visit{arrived: p.Guard.Now(), source: p.Guard.Throttle.Source(r), auditID: uuid.NewString(), method: r.Method, cut: cut}
	if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "bearer") {
		v.bearer = bearer
	}
	if rest, ok := strings.CutPrefix(r.URL.Path, protocol.ForwardPrefix); ok {
		v.forward = true
		v.cluster, v.service, _ = strings.Cut(rest, "/")
	} else {
		v.cluster, rest, _ = strings.Cut(strings.TrimPrefix(r.URL.Path, protocol.ClustersPrefix), "/")
		v.path = "/" + rest
	}
	return v
}

// checkForm refuses a request that would be wrong for any user and any cluster.
func (v *visit) checkForm(r *http.Request) error {
	switch err := kubeproxy.CheckPath(r.URL); {
	case r.ContentLength != 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		return kubeproxy.Errorf(http.StatusBadRequest, "a %s takes no body", r.Method) // It would lie unread in the agent.
	case err != nil || !v.forward:
		return err
	case r.Method != http.MethodGet || !strings.EqualFold(r.Header.Get("Upgrade"), protocol.ForwardProtocol):
		return kubeproxy.Errorf(http.StatusBadRequest, "a forward is a GET that upgrades to %q; use `towline forward`, and have any proxy in front of the hub pass upgrades on", protocol.ForwardProtocol)
	}
	if err := protocol.CheckService(v.service); err != nil {
		return kubeproxy.Errorf(http.StatusBadRequest, "%v", err)
	}
	return nil
}

func (p *Proxy) identify(ctx context.Context, bearer string) (store.UserToken, error) {
	if bearer == "" {
		return store.UserToken{}, kubeproxy.Errorf(http.StatusUnauthorized, "the request has no token; `towline kubeconfig` prints a configuration with one")
	}
	token, err := p.Guard.Identify(ctx, bearer)
	if status.Code(err) == codes.Unauthenticated {
		err = kubeproxy.Errorf(http.StatusUnauthorized, "%s", status.Convert(err).Message())
	} else if store.Transient(err) {
		err = errNoDatabase
	}
	return token, err
}

// admit refuses a visit, or returns the generation of the link that it is to use.
func (p *Proxy) admit(ctx context.Context, v *visit) (int64, error) {
	user := v.token.User
	cluster, err := p.Guard.Store.Cluster(ctx, v.cluster)
	switch {
	case errors.Is(err, store.ErrNotFound) || err == nil && !fleet.ScopeOf(user).Has(cluster.GetLabels()):
		return 0, kubeproxy.Errorf(http.StatusNotFound, "there is no cluster %.64q; `towline get clusters` lists them", v.cluster)
	case store.Transient(err):
		return 0, errNoDatabase
	case err != nil:
		return 0, err
	case v.forward && user.GetRole() < towlinev1.Role_ROLE_EDITOR:
		return 0, kubeproxy.Errorf(http.StatusForbidden, "a forward needs the role editor, since the hub cannot tell what it does; ask an admin")
	case cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_PENDING:
		return 0, kubeproxy.Errorf(http.StatusForbidden, "the cluster %[1]s awaits approval; an admin can run `towline approve cluster %[1]s`", v.cluster)
	case cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_MAINTENANCE && user.GetRole() < towlinev1.Role_ROLE_ADMIN:
		return 0, kubeproxy.Unavailable(towlinev1.ErrorReason_ERROR_REASON_CLUSTER_IN_MAINTENANCE, "the cluster %s is in maintenance, and only admins can reach it until that ends", v.cluster)
	case cluster.Link != store.LinkOnline:
		return 0, kubeproxy.Unavailable(towlinev1.ErrorReason_ERROR_REASON_CLUSTER_OFFLINE, "the cluster %[1]s is offline; `towline describe cluster %[1]s` says since when", v.cluster)
	case cluster.GetStatus().GetTunnel() == towlinev1.TunnelAccess_TUNNEL_ACCESS_UNSPECIFIED:
		return 0, kubeproxy.Errorf(http.StatusServiceUnavailable, "the agent of %s offers no tunnel; upgrade it", v.cluster)
	}
	return cluster.Generation, nil
}

// review cuts an open visit unless it would be admitted now, just as it was.
func (p *Proxy) review(ctx context.Context, v *visit) {
	token, err := p.identify(ctx, v.bearer)
	if err == nil && !proto.Equal(token.User, v.token.User) {
		err = errNewRights
	}
	if err != nil {
		v.cut(err)
	} else if generation, err := p.admit(ctx, v); err != nil || generation != v.generation {
		v.cut(cmp.Or(err, tunnel.ErrReset))
	}
}

var refusalCodes = map[agentv1.DialRefusal]int{
	agentv1.DialRefusal_DIAL_REFUSAL_FORBIDDEN: http.StatusForbidden, agentv1.DialRefusal_DIAL_REFUSAL_UNKNOWN_SERVICE: http.StatusNotFound,
}

// explain turns the failure of a visit into its answer.
func (v *visit) explain(ctx context.Context, err error) error {
	err = cmp.Or(context.Cause(ctx), err)
	code := http.StatusServiceUnavailable
	if refused, ok := errors.AsType[*tunnel.RefusedError](err); ok {
		code, err = cmp.Or(refusalCodes[refused.Refusal], code), refused
	} else if own, ok := errors.AsType[*kubeproxy.Error](err); ok {
		return own
	} else if errors.Is(err, links.ErrDialTimeout) {
		code = http.StatusGatewayTimeout
	} else if errors.Is(err, context.Canceled) {
		code = statusClientGone
	}
	return kubeproxy.Errorf(code, "cannot get through to the cluster %s: %s", v.cluster, text.Printable(text.Clip(err.Error(), protocol.MaxMessage)))
}

// statusClientGone is what records show for a request whose client left before the answer.
const statusClientGone = 499
