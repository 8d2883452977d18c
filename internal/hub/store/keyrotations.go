package store

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"time"
)

// DigestKeyName is what the key of the digests is sealed under.
const DigestKeyName = "digest key"

// ErrKeyRotated is in the error of a write by a process whose key is no longer the database's.
var ErrKeyRotated = errors.New("the key file has been rotated since this process read it, or the database has been set back; " +
	"start it again with the database's key file")

// KeyRotation is one rotation of the key file.
type KeyRotation struct {
	Time     time.Time
	OldKeyID []byte
	// SealedDigestKey is the key of the digests, which no rotation changes.
	SealedDigestKey []byte
	// Erased says that [Store.EraseOldData] has run since.
	Erased bool
}

// keyRotations returns the rotations, newest first. It works on a schema that is too old to have any.
func (r Reader) keyRotations(ctx context.Context) ([]KeyRotation, error) {
	hasTable, err := first(query(ctx, r, scanValue[bool], r.engine.dialect().hasTable, "key_rotations"))
	if err != nil || !hasTable {
		return nil, err
	}
	return All(query(ctx, r, func(rows *sql.Rows) (k KeyRotation, err error) {
		var rotated int64
		err = rows.Scan(&rotated, &k.OldKeyID, &k.SealedDigestKey, &k.Erased)
		k.Time = time.UnixMilli(rotated)
		return k, err
	}, `SELECT rotated_at, old_key_id, sealed_digest_key, erased FROM key_rotations ORDER BY number DESC`))
}

// AddKeyRotation records a rotation, after [Tx.Reseal]. Once it is committed, only a process with the new key can write.
func (t *Tx) AddKeyRotation(ctx context.Context, k KeyRotation, newKeyID []byte) error {
	if err := t.setKeyID(ctx, newKeyID); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO key_rotations (number, rotated_at, old_key_id, sealed_digest_key, erased)
		VALUES ((SELECT count(*) + 1 FROM key_rotations), $1, $2, $3, FALSE)`, k.Time.UnixMilli(), k.OldKeyID, k.SealedDigestKey)
}

// UseKey says which key this process seals with. Its writes fail once the database has been rotated to another.
// Do not call it while a transaction may be open.
func (s *Store) UseKey(id []byte) { s.keyID = id }

// RecordKey makes this process's key the database's, unless that has one on record. Call it once the key has opened the database.
func (s *Store) RecordKey(ctx context.Context) error {
	stored, err := s.storedKeyID(ctx)
	if err != nil || len(stored) > 0 {
		return err
	}
	return s.Update(ctx, func(tx *Tx) error { return tx.setKeyID(ctx, s.keyID) })
}

func (r Reader) storedKeyID(ctx context.Context) ([]byte, error) {
	return first(query(ctx, r, scanValue[[]byte], `SELECT key_id FROM head WHERE id = 1`))
}

func (t *Tx) setKeyID(ctx context.Context, id []byte) error {
	return t.exec(ctx, `UPDATE head SET key_id = $1 WHERE id = 1`, id)
}

// checkKey stops a replica that was out of touch during a rotation, or whose database has been set back to before one.
// What it sealed, no other could open.
func checkKey(own, stored []byte) error {
	if len(own) == 0 || len(stored) == 0 || bytes.Equal(own, stored) {
		return nil
	}
	return ErrKeyRotated
}
