package store

import (
	"context"
	"database/sql"
	"time"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// Authority is a CA as it is stored.
type Authority struct {
	Certificate, SealedKey []byte
}

// Authority returns the CA that signs, or ErrNotFound in a database that has not been initialised.
func (r Reader) Authority(ctx context.Context) (Authority, error) {
	return first(query(ctx, r, func(rows *sql.Rows) (a Authority, err error) {
		err = rows.Scan(&a.Certificate, &a.SealedKey)
		return a, err
	}, `SELECT certificate, sealed_key FROM authorities ORDER BY created_at DESC LIMIT 1`))
}

// Initialise gives a new database its epoch and its CA.
func (t *Tx) Initialise(ctx context.Context, epoch int64, ca Authority, now time.Time) error {
	if err := t.exec(ctx, `INSERT INTO hub (id, epoch, counter) VALUES (1, $1, 0)`, epoch); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO authorities (created_at, certificate, sealed_key) VALUES ($1, $2, $3)`,
		now.UnixMilli(), ca.Certificate, ca.SealedKey)
}

// NextStamp advances the hub's counter.
func (t *Tx) NextStamp(ctx context.Context) (*agentv1.Stamp, error) {
	return first(query(ctx, t.Reader, func(rows *sql.Rows) (*agentv1.Stamp, error) {
		stamp := &agentv1.Stamp{}
		return stamp, rows.Scan(&stamp.Epoch, &stamp.Counter)
	}, `UPDATE hub SET counter = counter + 1 RETURNING epoch, counter`))
}
