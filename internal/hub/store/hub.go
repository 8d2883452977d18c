package store

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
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
func (t *Tx) Initialise(ctx context.Context, ca Authority, now time.Time) error {
	if err := t.exec(ctx, `INSERT INTO hub (id, epoch, counter) VALUES (1, $1, 0)`, newEpoch()); err != nil {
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

func newEpoch() int64 { return rand.Int64() } //nolint:gosec // An epoch need only be unlikely to repeat.

// StartEpoch ends the hub's epoch where its counter stands, and starts another.
func (t *Tx) StartEpoch(ctx context.Context) error {
	if err := t.exec(ctx, `INSERT INTO past_epochs (epoch, last_counter) SELECT epoch, counter FROM hub`); err != nil {
		return err
	}
	return t.exec(ctx, `UPDATE hub SET epoch = $1`, newEpoch())
}

// Origin says where a stamp comes from.
type Origin int

// The origins of a stamp.
const (
	// OriginElsewhere is another hub, or a part of this hub's past that its database has lost.
	OriginElsewhere Origin = iota
	OriginHere
	// OriginAhead is the present epoch, past the counter: the database was set back under a running hub.
	OriginAhead
)

// OriginOf returns where a stamp comes from.
func (r Reader) OriginOf(ctx context.Context, stamp *agentv1.Stamp) (Origin, error) {
	origin, err := first(query(ctx, r, scanValue[Origin], `SELECT CASE WHEN counter >= $2 THEN 1 ELSE 2 END FROM hub WHERE epoch = $1
		UNION ALL SELECT 1 FROM past_epochs WHERE epoch = $1 AND last_counter >= $2`, int64(stamp.GetEpoch()), stamp.GetCounter()))
	if errors.Is(err, ErrNotFound) {
		return OriginElsewhere, nil
	}
	return origin, err
}
