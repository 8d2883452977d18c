package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

var sqliteDialect = dialect{
	goose:    goose.DialectSQLite3,
	in:       "IN (SELECT value FROM json_each($%d))",
	started:  "0",
	clock:    "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
	hasTable: `SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = $1)`,
	// A statement costs no round trip here, and the driver binds many arguments in quadratic time.
	rowsAtOnce: 1,

	foreignMigrations: "*.postgres.sql",
}

// sqliteFile is a database in one file.
type sqliteFile struct {
	*statements
	read, agents, write *sql.DB
	// conn is the one connection that writes, and writes has its statements. Both are nil before the first transaction.
	conn   *sql.Conn
	writes *statements
}

// OpenSQLite opens or creates the database at path. Its schema is left for [Store.Migrate].
func OpenSQLite(path string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// SQLite would make the file readable by all, and gives its journals the same mode.
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return nil, err
		}
	}
	open := func(connections int, pragmas ...string) (*sql.DB, error) {
		query := url.Values{"_txlock": {"immediate"}, "_pragma": append(pragmas, "busy_timeout(10000)")}
		db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String())
		if err != nil {
			return nil, err
		}
		db.SetMaxOpenConns(connections)
		db.SetMaxIdleConns(connections)
		return db, nil
	}
	f := &sqliteFile{}
	// FULL syncs each commit, so that an acknowledged write also survives a power cut. The cache and the
	// journal have room for a change to 10,000 clusters, so that it writes each page once.
	if f.write, err = open(2, "journal_mode(WAL)", "synchronous(FULL)", "foreign_keys(ON)", "temp_store(MEMORY)",
		"cache_size(-32768)", "wal_autocheckpoint(16384)", "journal_size_limit(67108864)"); err != nil {
		return nil, err
	}
	if f.read, err = open(readers, "query_only(ON)"); err != nil {
		return nil, errors.Join(err, f.write.Close())
	}
	if f.agents, err = open(agentReaders, "query_only(ON)"); err != nil {
		return nil, errors.Join(err, f.read.Close(), f.write.Close())
	}
	f.statements = &statements{prepare: f.read.PrepareContext}
	return newStore(f, &statements{prepare: f.agents.PrepareContext}), nil
}

func (*sqliteFile) dialect() *dialect { return &sqliteDialect }

func (f *sqliteFile) migrator(context.Context) (*sql.DB, error) { return f.write, nil }

func (f *sqliteFile) close() (err error) {
	if f.conn != nil {
		f.writes.close()
		err = f.conn.Close()
	}
	return errors.Join(err, f.read.Close(), f.agents.Close(), f.write.Close())
}

func (*sqliteFile) bind(arg any) any {
	if list, ok := arg.([]string); ok {
		encoded, _ := json.Marshal(list) // It cannot fail.
		return string(encoded)
	}
	return arg
}

func (*sqliteFile) classify(err error) error {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		switch code := e.Code(); {
		case code == sqlite3.SQLITE_FULL, code == sqlite3.SQLITE_IOERR_SHMSIZE: // The second is the journal's index, which cannot grow.
			return fmt.Errorf("%w: %w", ErrFull, err)
		case code&0xff == sqlite3.SQLITE_BUSY, code&0xff == sqlite3.SQLITE_IOERR:
			return fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
	}
	return err
}

// begin does without [sql.Tx], whose statements would be parsed again in every transaction.
func (f *sqliteFile) begin(ctx context.Context) (_ engineTx, err error) {
	if f.conn == nil {
		if f.conn, err = f.write.Conn(ctx); err != nil {
			return nil, err
		}
		f.writes = &statements{prepare: f.conn.PrepareContext}
	}
	_, err = f.writes.ExecContext(ctx, "BEGIN IMMEDIATE")
	return sqliteTx{f.writes}, err
}

type sqliteTx struct{ *statements }

func (s sqliteTx) Commit() error {
	_, err := s.ExecContext(context.Background(), "COMMIT")
	return err
}

func (s sqliteTx) Rollback() error {
	_, err := s.ExecContext(context.Background(), "ROLLBACK")
	return err
}
