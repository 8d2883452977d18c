package store

import (
	"context"
	"database/sql"
	"time"
)

// Session is a browser's stay on the dashboard. It has the rights of a user's token, and ends with that.
type Session struct {
	ID, TokenID string
	// Link says that it is good only for being traded for a session, once.
	Link    bool
	Hash    []byte
	Expires time.Time
}

// Session returns a session by ID.
func (r Reader) Session(ctx context.Context, id string) (Session, error) {
	return first(query(ctx, r, func(rows *sql.Rows) (Session, error) {
		s := Session{ID: id}
		var expires int64
		err := rows.Scan(&s.TokenID, &s.Link, &s.Hash, &expires)
		s.Expires = time.UnixMilli(expires)
		return s, err
	}, `SELECT token_id, link, hash, expires_at FROM sessions WHERE id = $1`, id))
}

// AddSession stores a session. Of the token's other sessions of the same kind, it keeps only the keep that expire last.
func (t *Tx) AddSession(ctx context.Context, s Session, keep int) error {
	if err := t.exec(ctx, `DELETE FROM sessions WHERE token_id = $1 AND link = $2 AND id NOT IN
		(SELECT id FROM sessions WHERE token_id = $1 AND link = $2 ORDER BY expires_at DESC LIMIT $3)`, s.TokenID, s.Link, keep); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO sessions (id, token_id, link, hash, expires_at) VALUES ($1, $2, $3, $4, $5)`,
		s.ID, s.TokenID, s.Link, s.Hash, s.Expires.UnixMilli())
}

// DeleteSession deletes one of a user's sessions.
func (t *Tx) DeleteSession(ctx context.Context, user, id string) error {
	t.changed(Change{Topic: TopicRevocation, User: user, Token: id})
	return t.exec(ctx, `DELETE FROM sessions WHERE id = $1`, id)
}

// DeleteExpiredSessions deletes the sessions that expire before a time.
func (t *Tx) DeleteExpiredSessions(ctx context.Context, before time.Time) error {
	return t.exec(ctx, `DELETE FROM sessions WHERE expires_at < $1`, before.UnixMilli())
}

// DeleteSessions deletes every session.
func (t *Tx) DeleteSessions(ctx context.Context) error {
	return t.exec(ctx, `DELETE FROM sessions`)
}
