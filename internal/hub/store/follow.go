package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
)

const (
	// pollInterval is how late a replica hears of a commit whose notification is lost.
	pollInterval = time.Second
	// pollTimeout gives up on a connection that has gone silent.
	pollTimeout = 10 * time.Second
	// pollRows bounds the commits that are read at a time.
	pollRows = 64
	channel  = "towline"
)

// ErrLostTrack says that commits have been missed, or undone. Whatever relies on subscriptions must start again.
var ErrLostTrack = errors.New("the database has been set back, or has dropped changes that this replica had not read")

// Position is a place in the commits of a shared database.
type Position struct {
	version, nonce int64
}

// unread is this process's commits. A failover can lose one before any replica has read it, and an
// agent does not repeat what it has reported.
type unread struct {
	mu      sync.Mutex
	commits []Position
}

func (u *unread) add(commits ...Position) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.commits = append(u.commits, commits...)
}

func (u *unread) take() (commits []Position) {
	u.mu.Lock()
	defer u.mu.Unlock()
	commits = u.commits
	u.commits = nil
	return commits
}

// logChanges gives the transaction the next version. It holds the lock, so versions commit in
// order, which a sequence's numbers would not.
func (t *Tx) logChanges(ctx context.Context) error {
	record := &storev1.Changes{Changes: make([]*storev1.Change, 0, len(t.changes))}
	for c := range t.changes {
		record.Changes = append(record.Changes, &storev1.Change{
			Topic: int32(c.Topic), Cluster: c.Cluster, Distribution: c.Distribution, User: c.User, Token: c.Token,
		})
	}
	t.head.version++
	t.nonce = random()
	return t.exec(ctx, `WITH logged AS (INSERT INTO changes VALUES ($1, $2, `+t.engine.dialect().clock+`, $3))
		SELECT pg_notify('`+channel+`', '')`, t.head.version, t.nonce, record)
}

// TrimChanges deletes the changes that are older than age, but for the newest of them, where a quiet follower stands.
func (t *Tx) TrimChanges(ctx context.Context, age time.Duration) error {
	return t.exec(ctx, `DELETE FROM changes WHERE version <
		(SELECT max(version) FROM changes WHERE created_at < `+t.engine.dialect().clock+` - $1)`, age.Milliseconds())
}

// Position returns the place of the newest commit that changed anything, to follow from.
func (s *Store) Position(ctx context.Context) (Position, error) {
	s.unread.take()
	return first(query(ctx, s.Reader, func(rows *sql.Rows) (p Position, err error) {
		err = rows.Scan(&p.version, &p.nonce)
		return p, err
	}, `SELECT version, nonce FROM changes ORDER BY version DESC LIMIT 1`))
}

// Follow tells subscribers of every commit to a shared database after a position, until ctx ends or
// it fails with ErrLostTrack or ErrNewerSchema. It outlasts other errors. After each try it calls tried, with nil if it is up to date.
func (s *Store) Follow(ctx context.Context, at Position, tried func(error)) error {
	var listening sync.WaitGroup
	defer listening.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	listening.Go(func() {
		for ctx.Err() == nil {
			s.listen(ctx)
			select {
			case <-time.After(pollInterval):
			case <-ctx.Done():
			}
		}
	})
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for {
		more, err := s.catchUp(ctx, &at)
		if errors.Is(err, ErrLostTrack) || errors.Is(err, ErrNewerSchema) {
			return err
		}
		if more {
			continue
		}
		tried(err)
		select {
		case <-s.committed:
		case <-poll.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// listen passes on notifications until its connection fails. They are only hints.
func (s *Store) listen(ctx context.Context) {
	conn, err := pgx.ConnectConfig(ctx, s.postgres.config)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close(ctx) }()
	if _, err := conn.Exec(ctx, "LISTEN "+channel); err != nil {
		return
	}
	for {
		s.committed.Raise() // The first is for the commits that came before the LISTEN.
		if _, err := conn.WaitForNotification(ctx); err != nil {
			return
		}
	}
}

// loggedCommit is a row of the table changes.
type loggedCommit struct {
	Position
	changes *storev1.Changes
	// schema is the database's version as the row was read.
	schema int64
}

// commitsFrom reads up to pollRows commits. The first is that of the version itself, without its changes.
func (s *Store) commitsFrom(ctx context.Context, version int64) ([]loggedCommit, error) {
	return All(query(ctx, s.control(), func(rows *sql.Rows) (c loggedCommit, err error) {
		err = rows.Scan(&c.version, &c.nonce, record(&c.changes), &c.schema)
		return c, err
	}, `SELECT version, nonce, CASE WHEN version > $1 THEN record END, (SELECT schema_version FROM head WHERE id = 1) FROM changes
		WHERE version >= $1 ORDER BY version LIMIT $2`, version, pollRows))
}

// catchUp publishes some of the commits after a position, and moves that on. more says that others may follow.
func (s *Store) catchUp(ctx context.Context, at *Position) (more bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	own := s.unread.take()
	defer func() { s.unread.add(own...) }()
	commits, err := s.commitsFrom(ctx, at.version)
	if err != nil {
		return false, err
	}
	if len(commits) == 0 || commits[0].Position != *at {
		return false, ErrLostTrack
	}
	if err := checkSchema(commits[0].schema); err != nil {
		return false, err
	}
	more = len(commits) == pollRows

	// Each of this process's own commits must be in the log, unless it lies beyond what has been read.
	own = slices.DeleteFunc(own, func(p Position) bool {
		return p.version < at.version || slices.ContainsFunc(commits, func(c loggedCommit) bool { return c.Position == p })
	})
	last := commits[len(commits)-1].Position
	for _, p := range own {
		if stillToCome := more && p.version > last.version; !stillToCome {
			return false, ErrLostTrack
		}
	}

	var changes []Change
	for _, commit := range commits[1:] {
		for _, c := range commit.changes.GetChanges() {
			changes = append(changes, Change{Topic(c.GetTopic()), c.GetCluster(), c.GetDistribution(), c.GetUser(), c.GetToken()})
		}
	}
	*at = last
	s.sawVersion(last.version)
	s.publish(changes)
	return more, nil
}

// sawVersion raises newest to a version, unless it is higher already.
func (s *Store) sawVersion(version int64) {
	for {
		seen := s.newest.Load()
		if seen >= version || s.newest.CompareAndSwap(seen, version) {
			return
		}
	}
}

// control reads without waiting behind users' queries.
func (s *Store) control() Reader { return Reader{db: s.postgres.control, engine: s.engine} }
