package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/pressly/goose/v3"
)

// copyBytes is about how much of a table is in memory at a time.
const copyBytes = 4 << 20

// ErrNotEmpty is the refusal to import into a database that a hub has used.
var ErrNotEmpty = errors.New("the database holds a hub already")

// Export copies the database, as it is at one moment, to a new SQLite file. It works while hubs
// serve, and keeps the version of the schema.
func (s *Store) Export(ctx context.Context, path string) (err error) {
	if file, ok := s.engine.(*sqliteFile); ok {
		if _, err := file.write.ExecContext(ctx, `VACUUM INTO $1`, path); err != nil {
			return fmt.Errorf("copying the database: %w", err)
		}
		return nil
	}
	snapshot, err := s.postgres.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return s.engine.classify(err)
	}
	defer func() { _ = snapshot.Rollback() }()
	from := Reader{db: snapshot, engine: s.engine}
	info, err := from.Inspect(ctx)
	if err != nil {
		return err
	}
	file, err := OpenSQLite(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := file.migrateTo(ctx, info.Version); err != nil {
		return err
	}
	return file.replaceRows(ctx, from)
}

// replaceRows makes a new file's tables those of another database. It does without Update, which knows only the newest schema.
func (s *Store) replaceRows(ctx context.Context, from Reader) error {
	tables, err := s.tablesToCopy(ctx)
	if err != nil {
		return err
	}
	inner, err := s.engine.begin(ctx)
	if err != nil {
		return s.engine.classify(err)
	}
	defer func() { _ = inner.Rollback() }()
	tx := &Tx{inner: inner}
	tx.Reader = Reader{db: inner, engine: s.engine, tx: tx}
	for _, table := range tables {
		if err := tx.exec(ctx, `DELETE FROM `+table); err != nil { // A migration may have put rows there.
			return err
		}
		if err := tx.copyTable(ctx, from, table); err != nil {
			return err
		}
	}
	return s.engine.classify(inner.Commit())
}

// Import fills a database that no hub has used from a SQLite one, whole or not at all. Both have been migrated.
func (s *Store) Import(ctx context.Context, file *Store) error {
	return s.Update(ctx, func(tx *Tx) error {
		info, err := tx.Inspect(ctx)
		if err != nil {
			return err
		}
		if info.SealedKey != nil {
			return ErrNotEmpty
		}
		return tx.importTables(ctx, file)
	})
}

func (t *Tx) importTables(ctx context.Context, file *Store) error {
	tables, err := file.tablesToCopy(ctx)
	if err != nil {
		return err
	}
	for _, table := range tables {
		if table == "head" { // The commit writes it.
			continue
		}
		if err := t.copyTable(ctx, file.Reader, table); err != nil {
			return err
		}
	}
	if t.head, err = first(query(ctx, file.Reader, scanHead, selectHead)); err != nil {
		return err
	}
	keyID, err := file.storedKeyID(ctx)
	if err != nil {
		return err
	}
	return t.setKeyID(ctx, keyID)
}

// tablesToCopy lists the tables of a SQLite file. Each comes after those that it refers to.
func (s *Store) tablesToCopy(ctx context.Context) ([]string, error) {
	return All(query(ctx, s.Reader, scanValue[string], `SELECT name FROM sqlite_schema
		WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name NOT IN ('changes', $1) ORDER BY rowid`, goose.DefaultTablename))
}

func (t *Tx) copyTable(ctx context.Context, from Reader, table string) error {
	var (
		columns []*sql.ColumnType
		batch   [][]any
		size    int
	)
	scan := func(rows *sql.Rows) (row []any, err error) {
		if columns == nil {
			if columns, err = rows.ColumnTypes(); err != nil {
				return nil, err
			}
		}
		row = make([]any, len(columns))
		into := make([]any, len(columns))
		for i := range row {
			into[i] = &row[i]
		}
		return row, rows.Scan(into...)
	}
	for row, err := range query(ctx, from, scan, `SELECT * FROM `+table) {
		if err != nil {
			return err
		}
		for i, value := range row {
			if data, ok := value.([]byte); ok {
				row[i] = append([]byte{}, data...) // Empty is not NULL.
				size += len(data)
			} else if number, ok := value.(int64); ok && columns[i].DatabaseTypeName() == "BOOLEAN" {
				row[i] = number != 0
			} else if table == "replicas" && columns[i].Name() == "pass" {
				row[i] = "" // No backup has the replicas' secrets.
			}
		}
		batch = append(batch, row)
		size += 16 * len(row)
		if size > copyBytes {
			if err := t.insert(ctx, table, batch, ""); err != nil {
				return err
			}
			batch, size = nil, 0
		}
	}
	return t.insert(ctx, table, batch, "")
}
