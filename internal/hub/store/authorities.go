package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/towline-io/towline/internal/hub/ca"
)

// Authority is a CA as it is stored.
type Authority struct {
	ca.Generation
	Created time.Time
	// SealedKey is nil in all but the newest.
	SealedKey []byte
}

// Authorities returns the CAs, newest first.
func (r Reader) Authorities(ctx context.Context) ([]Authority, error) {
	return All(query(ctx, r, func(rows *sql.Rows) (a Authority, err error) {
		var created int64
		err = rows.Scan(&a.Number, &created, &a.Certificate, &a.Endorsement, &a.SealedKey, &a.Retired)
		a.Created = time.UnixMilli(created)
		return a, err
	}, `SELECT number, created_at, certificate, endorsement, sealed_key, retired FROM authorities ORDER BY number DESC`))
}

// Initialise gives a new database its epoch and its first CA.
func (t *Tx) Initialise(ctx context.Context, first Authority) error {
	t.head.epoch = random()
	return t.AddAuthority(ctx, first)
}

// AddAuthority stores the newest CA, and drops the key of the one before.
func (t *Tx) AddAuthority(ctx context.Context, a Authority) error {
	t.changed(Change{Topic: TopicAuthority})
	if err := t.exec(ctx, `UPDATE authorities SET sealed_key = NULL`); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO authorities (number, created_at, certificate, endorsement, sealed_key, retired)
		VALUES ($1, $2, $3, $4, $5, FALSE)`, a.Number, a.Created.UnixMilli(), a.Certificate, a.Endorsement, a.SealedKey)
}

// RetireAuthorities retires all but the newest CA.
func (t *Tx) RetireAuthorities(ctx context.Context) error {
	t.changed(Change{Topic: TopicAuthority})
	return t.exec(ctx, `UPDATE authorities SET retired = TRUE WHERE sealed_key IS NULL`)
}
