package store

import (
	"context"
	"time"
)

// Blob returns a sealed blob by its digest.
func (r Reader) Blob(ctx context.Context, digest []byte) ([]byte, error) {
	return first(query(ctx, r, scanValue[[]byte], `SELECT sealed FROM blobs WHERE digest = $1`, digest))
}

// PutBlob stores a sealed blob, unless it is there already.
func (t *Tx) PutBlob(ctx context.Context, digest, sealed []byte) error {
	return t.exec(ctx, `INSERT INTO blobs (digest, sealed) VALUES ($1, $2) ON CONFLICT DO NOTHING`, digest, sealed)
}

// BlobDigests returns the digest of every blob.
func (r Reader) BlobDigests(ctx context.Context) ([][]byte, error) {
	return All(query(ctx, r, scanValue[[]byte], `SELECT digest FROM blobs`))
}

// DeleteBlob deletes a blob.
func (t *Tx) DeleteBlob(ctx context.Context, digest []byte) error {
	return t.exec(ctx, `DELETE FROM blobs WHERE digest = $1`, digest)
}

// Upload returns a user's sealed upload, if it has not expired.
func (r Reader) Upload(ctx context.Context, id, user string, now time.Time) ([]byte, error) {
	return first(query(ctx, r, scanValue[[]byte],
		`SELECT sealed FROM uploads WHERE id = $1 AND user_name = $2 AND expires_at > $3`, id, user, now.UnixMilli()))
}

// AddUpload stores an upload, and deletes the user's oldest as far as it takes to keep them within a count and a size.
func (t *Tx) AddUpload(ctx context.Context, id, user string, sealed []byte, expires time.Time, count, size int) error {
	if err := t.exec(ctx, `DELETE FROM uploads WHERE id IN (SELECT id FROM
			(SELECT id, count(*) OVER newer AS number, sum(length(sealed)) OVER newer AS bytes FROM uploads WHERE user_name = $1
				WINDOW newer AS (ORDER BY expires_at DESC, id)) AS running
		WHERE number >= $2 OR bytes > $3)`, user, count, size-len(sealed)); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO uploads (id, user_name, expires_at, sealed) VALUES ($1, $2, $3, $4)`,
		id, user, expires.UnixMilli(), sealed)
}

// DeleteExpiredUploads deletes the uploads that have expired.
func (t *Tx) DeleteExpiredUploads(ctx context.Context, now time.Time) error {
	return t.exec(ctx, `DELETE FROM uploads WHERE expires_at <= $1`, now.UnixMilli())
}
