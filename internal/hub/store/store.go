// Package store is the hub's database: all of its SQL, and its migrations. The database is the only
// truth. A commit tells subscribers what to read again, and nothing more.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // The driver.
)

//go:embed migrations/*.sql
var migrations embed.FS

// readers is how many queries can run at once, beside the one writer.
const readers = 8

// ErrNotFound is the answer for a row that is not there.
var ErrNotFound = errors.New("not found")

// Store is an open database. Its own methods read what has been committed.
type Store struct {
	Reader
	read, write *sql.DB

	mu          sync.RWMutex
	subscribers map[*func(Change)]struct{}
}

// Open opens or creates the SQLite database at path, and brings its schema up to date.
func Open(ctx context.Context, path string) (*Store, error) {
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
		if err == nil {
			db.SetMaxOpenConns(connections)
			db.SetMaxIdleConns(connections)
		}
		return db, err
	}
	s := &Store{subscribers: map[*func(Change)]struct{}{}}
	// FULL syncs each commit, so that an acknowledged write also survives a power cut.
	if s.write, err = open(1, "journal_mode(WAL)", "synchronous(FULL)", "foreign_keys(ON)"); err != nil {
		return nil, err
	}
	if s.read, err = open(readers, "query_only(ON)"); err != nil {
		return nil, errors.Join(err, s.write.Close())
	}
	s.Reader = Reader{&statements{db: s.read}}
	if err := migrate(ctx, s.write); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func migrate(ctx context.Context, db *sql.DB) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	current, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current > known {
		return fmt.Errorf("its schema is version %d, and this hub knows only up to %d; run a newer hub", current, known)
	}
	_, err = provider.Up(ctx)
	return err
}

// Close closes the database.
func (s *Store) Close() error { return errors.Join(s.read.Close(), s.write.Close()) }

// Topic is a kind of thing that a commit can change.
type Topic int

// The topics, with the fields of Change that each one sets.
const (
	TopicCluster      Topic = iota // Cluster
	TopicOrders                    // Cluster: something that its agent must be told
	TopicDistribution              // Distribution
	TopicDelivery                  // Distribution and Cluster
	TopicUser                      // User: their role, groups or scope
	TopicRevocation                // User, and Token unless it is all of theirs
	TopicEvent
)

// Change names something that a commit may have changed.
type Change struct {
	Topic                              Topic
	Cluster, Distribution, User, Token string
}

// Subscribe calls notify after each commit, for each of its changes, until cancel is called. notify
// runs on the writer's goroutine, and must not block.
func (s *Store) Subscribe(notify func(Change)) (cancel func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers[&notify] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.subscribers, &notify)
	}
}

// Tx is a transaction that can write. There is one at a time.
type Tx struct {
	Reader
	tx      *sql.Tx
	changes map[Change]struct{}
}

// Update runs fn in a transaction, and commits if it returns nil. The commit is on disk by then.
func (s *Store) Update(ctx context.Context, fn func(*Tx) error) error {
	begun, err := s.write.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("starting a transaction: %w", err)
	}
	defer func() { _ = begun.Rollback() }()
	tx := &Tx{Reader: Reader{begun}, tx: begun, changes: map[Change]struct{}{}}
	if err := fn(tx); err != nil {
		return err
	}
	if err := begun.Commit(); err != nil {
		return fmt.Errorf("committing: %w", err)
	}

	s.mu.RLock()
	defer s.mu.RUnlock()
	for notify := range s.subscribers {
		for change := range tx.changes {
			(*notify)(change)
		}
	}
	return nil
}

func (t *Tx) changed(change Change) { t.changes[change] = struct{}{} }
