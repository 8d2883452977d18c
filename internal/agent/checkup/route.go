package checkup

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// route is the way to one address of the hub.
type route struct {
	link           *link.Link
	hub            string
	credentials    link.Credentials
	credentialsErr error
	// skew is known once the hub has answered.
	skew time.Duration
}

func (r *route) steps() []step {
	return []step{
		{"name resolution", r.resolve},
		{"proxy", r.proxy},
		{"connection", r.connect},
		{"TLS", r.handshake},
		{"token", r.token},
		{"clock", r.clock},
	}
}

func (r *route) hostPort() string {
	address, _ := protocol.ParseAddress(r.hub) // The agent has checked it.
	return address.HostPort
}

// via returns the HOST:PORT of the proxy for this address, or "".
func (r *route) via() string { return r.link.Dialer.Proxy.For(r.hostPort()) }

func (r *route) resolve(ctx context.Context) (string, error) {
	host, _, _ := net.SplitHostPort(cmp.Or(r.via(), r.hostPort()))
	addresses, err := net.DefaultResolver.LookupHost(ctx, host)
	switch {
	case err != nil && r.via() != "":
		return "", fmt.Errorf("%w; check the proxy's name in HTTPS_PROXY, and the cluster's DNS", err)
	case err != nil:
		return "", fmt.Errorf("%w; check the name in --hub, and the cluster's DNS. If only a proxy knows outside names, set HTTPS_PROXY", err)
	case r.via() != "":
		return fmt.Sprintf("the proxy %s is %s, and resolves the hub's name itself", host, text.List(addresses)), nil
	}
	return host + " is " + text.List(addresses), nil
}

func (r *route) proxy(ctx context.Context) (string, error) {
	if r.via() == "" {
		return "none is used for this address", nil
	}
	conn, err := r.link.Dialer.TCP(ctx, r.hostPort())
	if err != nil {
		return "", fmt.Errorf("%w. Check HTTPS_PROXY, or name the hub in NO_PROXY", err)
	}
	return r.via() + " lets the connection through", conn.Close()
}

func (r *route) connect(ctx context.Context) (string, error) {
	conn, err := r.link.Dialer.TCP(ctx, r.hostPort())
	if err != nil {
		return "", fmt.Errorf("%w; check that the hub runs there, and that firewalls and network policies let this cluster dial out. "+
			"Where only HTTPS gets out, use a wss:// address, or a proxy", err)
	}
	return r.hostPort() + " answers", conn.Close()
}

func (r *route) handshake(ctx context.Context) (string, error) {
	if r.credentialsErr != nil {
		return "", fmt.Errorf("%w: only the token says which CA to trust", errUnknowable)
	}
	dialer := r.link.Dialer
	dialer.Hub = r.credentials.Pin()
	conn, err := dialer.Dial(ctx, r.hub)
	if isExpired(err) {
		return "", r.blameClock(err)
	}
	if err != nil {
		return "", err // The dialer's errors say what to do.
	}
	defer func() { _ = conn.Close() }()

	config := r.credentials.Pin().TLSConfig(r.link.Now)
	config.NextProtos = []string{"h2"}
	err = tls.Client(conn, config).HandshakeContext(ctx)
	if isExpired(err) {
		return "", r.blameClock(err)
	}
	if err != nil {
		return "", fmt.Errorf("%w; if something in between ends TLS, the address must start with wss://. "+
			"If this is another hub, apply a join manifest from it", err)
	}
	return "the hub has the CA that this agent trusts", nil
}

// isExpired reports whether a certificate was refused because it is not valid at this node's time.
func isExpired(err error) bool {
	invalid, ok := errors.AsType[x509.CertificateInvalidError](err)
	return ok && invalid.Reason == x509.Expired
}

func (r *route) blameClock(err error) error {
	return fmt.Errorf("%w; this node's clock says %s. If that is wrong, check its time synchronisation, "+
		"and otherwise renew the certificate", err, r.link.Now().UTC().Format(time.RFC3339))
}

func (r *route) token(ctx context.Context) (string, error) {
	_, unanswered := errors.AsType[*url.Error](r.credentialsErr)
	if unanswered || apierrors.ReasonForError(r.credentialsErr) != "" {
		return "", fmt.Errorf("%w: the cluster does not let it be read: %w", errUnknowable, r.credentialsErr)
	}
	if r.credentialsErr != nil {
		return "", r.credentialsErr
	}
	resp, err := r.link.Check(ctx, r.hub, r.credentials)
	if err != nil {
		return "", err // The hub's refusals say what to do.
	}
	r.skew = r.link.Now().Sub(resp.GetTime().AsTime())
	said := "the hub accepts this agent as " + cmp.Or(resp.GetCluster(), "a cluster named after its first node")
	if resp.GetPending() {
		said += ", which gets nothing until an admin runs `towline approve cluster`"
	}
	return said, nil
}

func (r *route) clock(context.Context) (string, error) {
	if r.skew.Abs() > protocol.MaxSkew {
		return "", fmt.Errorf("it is %s; the link works, but rollout windows open at the wrong time. "+
			"Check time synchronisation on this node, and on the hub", protocol.DescribeSkew(r.skew))
	}
	return "it is within a minute of the hub's", nil
}
