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
var ErrKeyRotated = errors.New("the key file has been rotated since this process read it; start it again with the new key file")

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
	if err := t.exec(ctx, `UPDATE head SET key_id = $1 WHERE id = 1`, newKeyID); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO key_rotations (number, rotated_at, old_key_id, sealed_digest_key, erased)
		VALUES ((SELECT count(*) + 1 FROM key_rotations), $1, $2, $3, FALSE)`, k.Time.UnixMilli(), k.OldKeyID, k.SealedDigestKey)
}

// UseKey says which key this process seals with. Its writes fail once the database has been rotated to another.
// Do not call it while a transaction may be open.
func (s *Store) UseKey(id []byte) { s.keyID = id }

// checkKey stops a replica that was out of touch during a rotation. What it sealed, no other could open.
func checkKey(own, stored []byte) error {
	if len(own) == 0 || len(stored) == 0 || bytes.Equal(own, stored) {
		return nil
	}
	return ErrKeyRotated
}
