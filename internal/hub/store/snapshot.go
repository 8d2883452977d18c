package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
)

// Snapshot copies the database at path, as it is at one moment, to a file that is empty. It works
// while a hub of any version serves, and migrates nothing. It returns the CA, which a key must open.
func Snapshot(ctx context.Context, path, to string) (_ Authority, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return Authority{}, err
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&_pragma=busy_timeout(10000)"}).String())
	if err != nil {
		return Authority{}, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if _, err := db.ExecContext(ctx, `VACUUM INTO $1`, to); err != nil {
		return Authority{}, fmt.Errorf("copying the database: %w", err)
	}
	return Reader{db}.Authority(ctx)
}
