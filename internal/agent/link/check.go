package link

import (
	"context"
	"errors"
	"slices"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/protocol/trust"
)

// Credentials are what an agent can show a hub: its stored identity, a join token that it has not used, or both.
type Credentials struct {
	identity *credential
	join     *token.Join
}

// ErrNoToken says that an agent has nothing to enrol with.
var ErrNoToken = errors.New("there is no join token; apply the manifest from `towline join`, or pass --token")

// Credentials reads them, and changes nothing.
func (l *Link) Credentials(ctx context.Context) (Credentials, error) {
	stored, err := l.Keeper.LoadIdentity(ctx)
	if err != nil {
		return Credentials{}, err
	}
	raw, err := l.joinToken(ctx)
	if err != nil {
		return Credentials{}, err
	}
	identity, _ := parseIdentity(stored) // One that is damaged counts as none.
	join, err := token.ParseJoin(raw)
	switch {
	case err == nil && (identity == nil || join.ID != stored.TokenID):
		return Credentials{identity: identity, join: &join}, nil
	case identity != nil:
		return Credentials{identity: identity}, nil
	case raw == "":
		return Credentials{}, ErrNoToken
	}
	return Credentials{}, err
}

// Pin returns every CA that the credentials name.
func (c Credentials) Pin() trust.Pin {
	var pin trust.Pin
	if c.identity != nil {
		pin = slices.Clone(c.identity.pin)
	}
	if c.join != nil {
		pin = append(pin, c.join.CA)
	}
	return pin
}

// Check asks the hub at an address whether it would take a link from this agent. It changes nothing,
// and disturbs no replica that has the link. The token counts where Run would enrol with it.
func (l *Link) Check(ctx context.Context, hub string, c Credentials) (*agentv1.CheckResponse, error) {
	var (
		resp *agentv1.CheckResponse
		err  error
	)
	if c.identity != nil {
		resp, err = l.checkKey(ctx, hub, c.identity)
	}
	wouldEnrol := c.identity == nil || isUselessIdentity(err) || l.wantsAnotherName(c.identity)
	if wouldEnrol && c.join != nil {
		resp, err = l.checkToken(ctx, hub, c.join)
	}
	if err != nil {
		return nil, errors.New(describe(err))
	}
	return resp, nil
}

func (l *Link) checkKey(ctx context.Context, hub string, identity *credential) (*agentv1.CheckResponse, error) {
	conn, err := l.dial(hub, identity.pin, identity.pair)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, minCallTimeout)
	defer cancel()
	resp, err := conn.CheckKey(ctx, &agentv1.CheckKeyRequest{})
	return resp, conn.close(err)
}

func (l *Link) checkToken(ctx context.Context, hub string, join *token.Join) (*agentv1.CheckResponse, error) {
	conn, err := l.dial(hub, trust.Pin{join.CA})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, minCallTimeout)
	defer cancel()
	resp, err := conn.CheckToken(ctx, &agentv1.CheckTokenRequest{Token: join.Reveal(), Name: l.Name})
	return resp, conn.close(err)
}

// CheckAny reports why no address of the hub would take a link from this agent.
func (l *Link) CheckAny(ctx context.Context) error {
	credentials, err := l.Credentials(ctx)
	if err != nil {
		return err
	}
	for _, hub := range l.Hubs {
		_, err = l.Check(ctx, hub, credentials)
		if err == nil {
			return nil
		}
	}
	return err
}
