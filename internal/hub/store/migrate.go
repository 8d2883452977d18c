package store

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Survey is what can be learned of a database of any version, without changing it.
type Survey struct {
	// Version is that of its schema, and zero if it has none.
	Version int64
	// SealedKey is the CA's key, which the key file must open. It is nil before [Tx.Initialise].
	SealedKey []byte
}

// Survey looks at a database, and refuses one that is newer than this program.
func (r Reader) Survey(ctx context.Context) (s Survey, err error) {
	if found, err := first(query(ctx, r, scanValue[bool], r.engine.dialect().hasTable, goose.DefaultTablename)); err != nil || !found {
		return s, err
	}
	if s.Version, err = first(query(ctx, r, scanValue[int64], `SELECT coalesce(max(version_id), 0) FROM `+goose.DefaultTablename)); err != nil || s.Version == 0 {
		return s, err
	}
	// Migrations are numbered from 1, without gaps.
	if known, err := migrations.ReadDir("migrations"); err != nil || s.Version > int64(len(known)) {
		return s, cmp.Or(err, fmt.Errorf("its schema is version %d, and this hub knows only up to %d; run a newer hub", s.Version, len(known)))
	}
	if s.SealedKey, err = first(query(ctx, r, scanValue[[]byte], `SELECT sealed_key FROM authorities WHERE sealed_key IS NOT NULL`)); errors.Is(err, ErrNotFound) {
		return s, nil
	}
	return s, err
}

// Migrate brings the schema up to date. Call it inside [Store.Alone].
func (s *Store) Migrate(ctx context.Context) error { return s.migrateTo(ctx, math.MaxInt64) }

func (s *Store) migrateTo(ctx context.Context, version int64) error {
	files, filesErr := fs.Sub(migrations, "migrations")
	db, dbErr := s.engine.migrator(ctx)
	if err := errors.Join(filesErr, dbErr); err != nil {
		return s.engine.classify(err)
	}
	provider, err := goose.NewProvider(s.engine.dialect().goose, db, files, goose.WithDisableGlobalRegistry(true))
	if err == nil {
		_, err = provider.UpTo(ctx, version)
	}
	return s.engine.classify(err)
}
