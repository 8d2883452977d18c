package link

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/protocol/trust"
)

// Papers are what an agent can show a hub: its stored identity, a join token that it has not used, or both.
type Papers struct {
	identity *credential
	join     *token.Join
}

// ErrNoPapers says that an agent has nothing to enrol with.
var ErrNoPapers = errors.New("there is no join token; apply the manifest from `towline join`, or pass --token")

// Papers reads them, and changes nothing.
func (l *Link) Papers(ctx context.Context) (p Papers, _ error) {
	stored, err := l.Keeper.LoadIdentity(ctx)
	if err != nil {
		return p, err
	}
	raw, err := l.joinToken(ctx)
	if err != nil {
		return p, err
	}
	p.identity, _ = parseIdentity(stored)
	switch join, err := token.ParseJoin(raw); {
	case err == nil && (p.identity == nil || join.ID != stored.TokenID):
		p.join = &join
	case p.identity == nil && raw == "":
		return p, ErrNoPapers
	case p.identity == nil:
		return p, err
	}
	return p, nil
}

// Pin returns every CA that the papers name.
func (p Papers) Pin() (pin trust.Pin) {
	if p.identity != nil {
		pin = slices.Clone(p.identity.pin)
	}
	if p.join != nil {
		pin = append(pin, p.join.CA)
	}
	return pin
}

// Check asks the hub at an address whether it would take a link from this agent. It changes nothing,
// and disturbs no replica that has the link. The token counts where Run would enrol with it.
func (l *Link) Check(ctx context.Context, hub string, p Papers) (resp *agentv1.CheckResponse, err error) {
	ask := func(pin trust.Pin, call func(context.Context, *connection) (*agentv1.CheckResponse, error), certificates ...tls.Certificate) {
		var conn *connection
		if conn, err = l.dial(hub, pin, certificates...); err == nil {
			ctx, cancel := context.WithTimeout(ctx, minPatience)
			defer cancel()
			resp, err = call(ctx, conn)
			err = conn.close(err)
		}
	}
	doubtful := p.identity == nil
	if p.identity != nil {
		ask(p.identity.pin, func(ctx context.Context, conn *connection) (*agentv1.CheckResponse, error) {
			return conn.CheckKey(ctx, &agentv1.CheckKeyRequest{})
		}, p.identity.pair)
		doubtful = errors.Is(err, errWrongHub) || rpcerr.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_KEY_REVOKED || l.Name != "" && l.Name != p.identity.cluster()
	}
	if doubtful && p.join != nil {
		ask(trust.Pin{p.join.CA}, func(ctx context.Context, conn *connection) (*agentv1.CheckResponse, error) {
			return conn.CheckToken(ctx, &agentv1.CheckTokenRequest{Token: p.join.Reveal(), Name: l.Name})
		})
	}
	if err != nil {
		return nil, errors.New(describe(err))
	}
	return resp, nil
}

// Probe reports why no address of the hub would take a link from this agent.
func (l *Link) Probe(ctx context.Context) error {
	papers, err := l.Papers(ctx)
	if err != nil {
		return err
	}
	for _, hub := range l.Hubs {
		if _, err = l.Check(ctx, hub, papers); err == nil {
			break
		}
	}
	return err
}
