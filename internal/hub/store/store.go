// Package store is the hub's database: all of its SQL, and its migrations. The database is the only
// truth. A commit tells subscribers what to read again, and nothing more.
//
// SQLite and PostgreSQL get the same schema and queries, and the same rule: one writer at a time,
// across all replicas. What differs between them is an engine.
package store

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/towline-io/towline/internal/daemon/wake"
)

const (
	// readers is how many queries can run at once, beside the one writer.
	readers = 8
	// agentReaders is how many more can run for [Store.ForAgents].
	agentReaders = 3
)

var (
	// ErrNotFound is the answer for a row that is not there.
	ErrNotFound = errors.New("not found")
	// ErrUnavailable is in the error of a call that did not get through to the database.
	ErrUnavailable = errors.New("the hub cannot reach its database")
	// ErrFull is in the error of a write that the disk has no room for.
	ErrFull = errors.New("the disk of the hub's database is full")
)

// Transient reports whether an error is the database's own trouble, which a later try may not have.
func Transient(err error) bool { return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrFull) }

// querier runs queries.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// engineTx is an open transaction of an engine.
type engineTx interface {
	querier
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	Commit() error
	Rollback() error
}

// dialect is the few pieces of SQL that differ.
type dialect struct {
	goose goose.Dialect
	// foreignMigrations matches the files that are for the other engine alone.
	foreignMigrations string
	// in follows a column, and has a %d for the number of an argument that is a list of strings.
	in string
	// lock follows a SELECT, and keeps other writers out until the transaction ends.
	lock string
	// started is when the server started, which tells it from one that has taken its place.
	started string
	// clock is the database's own time.
	clock string
	// hasTable asks whether the table $1 exists.
	hasTable string
	// rowsAtOnce is the most rows for one INSERT.
	rowsAtOnce int
}

// engine is SQLite or PostgreSQL.
type engine interface {
	querier
	dialect() *dialect
	// begin is called by one goroutine at a time.
	begin(ctx context.Context) (engineTx, error)
	// bind makes an argument fit for the driver.
	bind(arg any) any
	// classify adds ErrUnavailable or ErrFull to an error that is one.
	classify(err error) error
	// migrator returns the connections to migrate with.
	migrator(ctx context.Context) (*sql.DB, error)
	close() error
}

// Store is an open database. Its own methods read what has been committed.
type Store struct {
	Reader
	// ForAgents reads the same, on connections of its own. A whole fleet can queue for those, and no user waits behind it.
	ForAgents Reader
	// postgres is nil for SQLite.
	postgres *postgres
	metrics
	// writing has a token while a transaction is open.
	writing chan struct{}
	// newest is the highest version that this process has seen.
	newest atomic.Int64
	// server is when the PostgreSQL server of the last commit started. It belongs to whoever is writing.
	server int64
	// keyID is what [Store.UseKey] was given.
	keyID []byte
	// unread has this process's commits, until Follow has read them back.
	unread unread
	// committed tells Follow not to wait for the database's notification.
	committed wake.Signal

	mu          sync.RWMutex
	subscribers map[*func(Change)]struct{}
}

func newStore(e engine, forAgents querier) *Store {
	return &Store{
		Reader:      Reader{db: e, engine: e, unstored: &unstoredEnds{heard: map[string]time.Time{}}},
		ForAgents:   Reader{db: forAgents, engine: e},
		metrics:     newMetrics(),
		writing:     make(chan struct{}, 1),
		committed:   wake.New(),
		subscribers: map[*func(Change)]struct{}{},
	}
}

// Shared reports whether other replicas can use the database too.
func (s *Store) Shared() bool { return s.postgres != nil }

// Close closes the database.
func (s *Store) Close() error { return s.engine.close() }
