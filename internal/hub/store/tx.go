package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ErrUncertain is in the error of a commit that may have happened all the same.
var ErrUncertain = errors.New("the write may or may not have been stored")

// head is the one row of the table head.
type head struct {
	epoch, counter, version, lastEvent int64
}

const selectHead = `SELECT epoch, counter, version, last_event FROM head WHERE id = 1`

func scanHead(rows *sql.Rows) (h head, err error) {
	err = rows.Scan(&h.epoch, &h.counter, &h.version, &h.lastEvent)
	return h, err
}

// Tx is a transaction that can write. There is one at a time, across all replicas.
type Tx struct {
	Reader
	inner   engineTx
	head    head
	now     time.Time
	changes map[Change]struct{}
	writes  int
	// effective counts the statements that have changed a row.
	effective int
	// nonce is that of its row of changes.
	nonce int64
	// broken is the first failure of a statement. SQLite may have rolled back by itself, and would
	// commit each later statement alone, so none is run.
	broken error
	cache
	pending
}

// Update runs fn in a transaction, and commits if it returns nil. The commit is on disk by then.
func (s *Store) Update(ctx context.Context, fn func(*Tx) error) (err error) {
	asked := time.Now()
	select {
	case s.writing <- struct{}{}:
		defer func() { <-s.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	t := &Tx{changes: map[Change]struct{}{}, cache: newCache()}
	defer func() { s.count(t.writes > 0, err) }()
	if t.inner, err = s.engine.begin(ctx); err != nil {
		return fmt.Errorf("starting a transaction: %w", s.engine.classify(err))
	}
	ended := false
	defer func() {
		if !ended {
			_ = t.inner.Rollback()
		}
	}()
	t.Reader = Reader{db: t.inner, engine: s.engine, tx: t}
	server, err := t.lockHead(ctx, s.keyID)
	if err != nil {
		return err
	}
	before, began := t.head, time.Now()
	t.now = began.Truncate(time.Millisecond)
	s.waitTimes.Observe(began.Sub(asked).Seconds())
	defer func() { s.lockTimes.Observe(time.Since(began).Seconds()) }()

	// A failover has lost commits, or may have, and their stamps must not be given out again.
	setBack := t.head.version < s.newest.Load()
	otherServer := s.server != 0 && s.server != server
	if setBack || otherServer {
		if err := t.StartEpoch(ctx); err != nil {
			return err
		}
	}
	if err := fn(t); err != nil {
		return err
	}
	if t.broken != nil { // A statement has failed, though fn went on.
		return t.broken
	}
	if t.writes == 0 {
		return nil
	}
	if err := s.finish(ctx, t, before); err != nil {
		return err
	}
	if err := t.commit(); err != nil {
		return err
	}
	ended = true
	s.server = server
	s.announceCommit(t, before)
	return nil
}

// lockHead keeps other writers out, and reads the head. It returns when the database's server started.
// A migration takes the same lock, so nothing is written to a schema that this program does not know.
// So does a rotation of the key file, so nothing is sealed with an old key.
func (t *Tx) lockHead(ctx context.Context, keyID []byte) (int64, error) {
	var (
		schema      int64
		storedKeyID []byte
	)
	scan := func(rows *sql.Rows) (server int64, err error) {
		err = rows.Scan(&t.head.epoch, &t.head.counter, &t.head.version, &t.head.lastEvent, &schema, &storedKeyID, &server)
		return server, err
	}
	dialect := t.engine.dialect()
	text := `SELECT epoch, counter, version, last_event, schema_version, key_id, ` + dialect.started + ` FROM head WHERE id = 1` + dialect.lock
	server, err := first(query(ctx, t.Reader, scan, text))
	if err != nil {
		return 0, err
	}
	if err := checkSchema(schema); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrUnavailable, err) // The caller should try again, and will reach another replica.
	}
	if err := checkKey(keyID, storedKeyID); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return server, nil
}

func (t *Tx) commit() error {
	err := t.engine.classify(t.inner.Commit())
	if err == nil || errors.Is(err, ErrFull) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUncertain, err)
}

// announceCommit tells subscribers of a commit. In a shared database it leaves that to [Store.Follow].
func (s *Store) announceCommit(t *Tx, before head) {
	if !s.Shared() {
		s.publish(slices.Collect(maps.Keys(t.changes)))
		return
	}
	if t.head.version > before.version {
		s.unread.add(Position{t.head.version, t.nonce})
	}
	s.newest.Store(t.head.version)
	s.committed.Raise()
}

// finish writes what a transaction has kept back.
func (s *Store) finish(ctx context.Context, t *Tx, before head) error {
	if err := t.Flush(ctx); err != nil {
		return err
	}
	if s.Shared() && len(t.changes) > 0 {
		if err := t.logChanges(ctx); err != nil {
			return err
		}
	}
	if t.head == before {
		return nil
	}
	return t.exec(ctx, `UPDATE head SET epoch = $1, counter = $2, version = $3, last_event = $4 WHERE id = 1`,
		t.head.epoch, t.head.counter, t.head.version, t.head.lastEvent)
}

// Writes grows with each write of the transaction. A step that leaves it as it was has changed nothing.
func (t *Tx) Writes() int { return t.writes }

// Effects is zero until the transaction changes a row, or is about to. Unlike [Tx.Writes], it leaves out
// a stamp that nothing has been given, and a statement that has matched nothing.
func (t *Tx) Effects() int { return t.effective + len(t.changes) + len(t.failures) }

// SkipCommitIfNoEffects has a transaction with no effects end without a commit. Call it last.
func (t *Tx) SkipCommitIfNoEffects() {
	if t.Effects() == 0 {
		t.writes = 0
	}
}

func (t *Tx) changed(change Change) { t.changes[change] = struct{}{} }

// exec runs a statement now. One that concerns what may be pending must come after a flush.
func (t *Tx) exec(ctx context.Context, text string, args ...any) error {
	t.writes++
	if t.broken != nil {
		return t.broken
	}
	if err := t.bind(args); err != nil {
		return err
	}
	result, err := t.inner.ExecContext(ctx, text, args...)
	if err != nil {
		return t.fail("writing to", err)
	}
	if rows, err := result.RowsAffected(); err != nil || rows > 0 {
		t.effective++
	}
	return nil
}

// insert inserts rows in few statements, of few shapes. into is a table, and tail follows the values.
func (t *Tx) insert(ctx context.Context, into string, rows [][]any, tail string) error {
	var text string
	var textRows int
	for len(rows) > 0 {
		powerOfTwo := 1 << (bits.Len(uint(len(rows))) - 1)
		count := min(powerOfTwo, t.engine.dialect().rowsAtOnce)
		if count != textRows {
			text = "INSERT INTO " + into + " VALUES " + placeholders(count, len(rows[0])) + " " + tail
			textRows = count
		}
		if err := t.exec(ctx, text, slices.Concat(rows[:count]...)...); err != nil {
			return err
		}
		rows = rows[count:]
	}
	return nil
}

// placeholders returns "($1,$2),($3,$4)" for two rows of two.
func placeholders(rows, width int) string {
	text := []byte("($1")
	for i := 1; i < rows*width; i++ {
		if i%width == 0 {
			text = append(text, "),($"...)
		} else {
			text = append(text, ",$"...)
		}
		text = strconv.AppendInt(text, int64(i+1), 10)
	}
	return string(text) + ")"
}

// upsert returns the two ends of an insert that replaces the row with the same key.
func upsert(table, key, others string) (into, tail string) {
	var sets []string
	for column := range strings.SplitSeq(others, ",") {
		column = strings.TrimSpace(column)
		sets = append(sets, column+" = excluded."+column)
	}
	return table + " (" + key + ", " + others + ")", "ON CONFLICT (" + key + ") DO UPDATE SET " + strings.Join(sets, ", ")
}
