package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/token"
)

const (
	// sessionTTL is a long working day.
	sessionTTL     = 12 * time.Hour
	defaultLinkTTL = 10 * time.Minute
	// maxSessions bounds the sessions of one token, and likewise its links.
	maxSessions = 100
)

// Pass is a new session, or a link to one.
type Pass struct {
	token.Session
	Expires time.Time
}

// CreateDashboardLink makes a link that stands in for a user's token, once.
func (f *Fleet) CreateDashboardLink(ctx context.Context, tokenID string, req *towlinev1.CreateDashboardLinkRequest) (link Pass, _ error) {
	ttl, err := Duration("ttl", req.GetTtl(), defaultLinkTTL)
	if err != nil || ttl > sessionTTL {
		return link, cmp.Or(err, rpcerr.Invalid("ttl", "a link can last at most 12 hours"))
	}
	err = f.update(ctx, "", false, func(e *edit) (err error) {
		link, err = e.addSession(ctx, tokenID, true, ttl)
		return err
	})
	return link, err
}

// SignIn starts a session for a user's token, which has been checked.
func (f *Fleet) SignIn(ctx context.Context, tokenID string) (session Pass, err error) {
	err = f.update(ctx, "", false, func(e *edit) (err error) {
		session, err = e.addSession(ctx, tokenID, false, sessionTTL)
		return err
	})
	return session, err
}

// RedeemLink trades a link for a session.
func (f *Fleet) RedeemLink(ctx context.Context, link token.Session) (session Pass, err error) {
	// The first look keeps strangers off the write lock.
	if _, err := findLink(ctx, f.Store.Reader, link, f.Now()); err != nil {
		return session, err
	}
	err = f.update(ctx, "", false, func(e *edit) error {
		stored, err := findLink(ctx, e.Reader, link, e.now)
		if err != nil {
			return err
		}
		if session, err = e.addSession(ctx, stored.TokenID, false, sessionTTL); err != nil {
			return err
		}
		return e.DeleteSession(ctx, "", link.ID)
	})
	return session, err
}

func findLink(ctx context.Context, db store.Reader, link token.Session, now time.Time) (store.Session, error) {
	stored, err := db.Session(ctx, link.ID)
	if errors.Is(err, store.ErrNotFound) || err == nil && (!stored.Link || !link.Matches(stored.Hash) || !now.Before(stored.Expires)) {
		err = rpcerr.TokenInvalid("the link has been used, or has expired; `towline dashboard` prints a new one")
	}
	return stored, err
}

func (e *edit) addSession(ctx context.Context, tokenID string, link bool, ttl time.Duration) (Pass, error) {
	owner, err := e.UserToken(ctx, tokenID)
	if errors.Is(err, store.ErrNotFound) {
		err = rpcerr.TokenInvalid("the token has been deleted")
	}
	if err != nil {
		return Pass{}, err
	}
	pass := Pass{token.NewSession(), e.now.Add(min(ttl, owner.Expires.Sub(e.now)))}
	return pass, e.AddSession(ctx, store.Session{ID: pass.ID, TokenID: tokenID, Link: link, Hash: pass.Hash(), Expires: pass.Expires}, maxSessions-1)
}

// SignOut ends one of a user's sessions.
func (f *Fleet) SignOut(ctx context.Context, user string, session token.Session) error {
	return f.update(ctx, user, false, func(e *edit) error { return e.DeleteSession(ctx, user, session.ID) })
}
