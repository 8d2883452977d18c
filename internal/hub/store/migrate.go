package store

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
)

// SchemaVersion is the number of the last migration.
const SchemaVersion = 13

// A migration is one file for both engines, or else NAME.sqlite.sql and NAME.postgres.sql.
//
//go:embed migrations/*.sql
var migrations embed.FS

// ErrNewerSchema is in the error of a call that has found the database migrated past [SchemaVersion].
var ErrNewerSchema = errors.New("a newer hub has migrated the database")

var errTableInUse = errors.New("its migration gave up waiting for a table that another program is using, as pg_dump does; " +
	"that migration has changed nothing, so try again once the program has ended")

func checkSchema(version int64) error {
	if version <= SchemaVersion {
		return nil
	}
	return fmt.Errorf("%w: its schema is version %d, and this hub knows only up to %d; run a newer hub",
		ErrNewerSchema, version, SchemaVersion)
}

// Info is what can be learned of a database of any version, without changing it.
type Info struct {
	// Version is that of its schema, and zero if it has none.
	Version int64
	// SealedKey is the CA's key, which the key file must open. It is nil before [Tx.Initialise].
	SealedKey []byte
	// KeyRotations are those of the key file, newest first.
	KeyRotations []KeyRotation
}

// IsOlder reports whether an older hub has set the database up, and it has yet to be migrated.
func (i Info) IsOlder() bool { return i.Version > 0 && i.Version < SchemaVersion }

// Inspect looks at a database, and refuses one that is newer than this program.
func (r Reader) Inspect(ctx context.Context) (s Info, err error) {
	s.Version, err = r.schemaVersion(ctx)
	if err != nil || s.Version == 0 {
		return s, err
	}
	if err := checkSchema(s.Version); err != nil {
		return s, err
	}
	if s.KeyRotations, err = r.keyRotations(ctx); err != nil {
		return s, err
	}
	s.SealedKey, err = first(query(ctx, r, scanValue[[]byte], `SELECT sealed_key FROM authorities WHERE sealed_key IS NOT NULL`))
	if errors.Is(err, ErrNotFound) {
		return s, nil
	}
	return s, err
}

// schemaVersion returns zero for a database that has never been migrated.
func (r Reader) schemaVersion(ctx context.Context) (int64, error) {
	migrated, err := first(query(ctx, r, scanValue[bool], r.engine.dialect().hasTable, goose.DefaultTablename))
	if err != nil || !migrated {
		return 0, err
	}
	return first(query(ctx, r, scanValue[int64], `SELECT coalesce(max(version_id), 0) FROM `+goose.DefaultTablename))
}

// Migrate brings the schema up to date, which stops every older replica. Call it inside [Store.WithSetupLock].
func (s *Store) Migrate(ctx context.Context) error { return s.migrateTo(ctx, SchemaVersion) }

func (s *Store) migrateTo(ctx context.Context, version int64) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	dialect := s.engine.dialect()
	foreign, err := fs.Glob(files, dialect.foreignMigrations)
	if err != nil {
		return err
	}
	db, err := s.engine.migrator(ctx)
	if err != nil {
		return s.engine.classify(err)
	}
	provider, err := goose.NewProvider(dialect.goose, db, files, goose.WithDisableGlobalRegistry(true), goose.WithExcludeNames(foreign))
	if err != nil {
		return s.engine.classify(err)
	}
	_, err = provider.UpTo(ctx, version)
	if isLockTimeout(err) {
		return errTableInUse
	}
	return s.engine.classify(err)
}
