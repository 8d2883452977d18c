package store

import (
	"cmp"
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

// head is the one row of the table hub.
type head struct {
	epoch, counter, version int64
}

const selectHead = `SELECT epoch, counter, version FROM hub WHERE id = 1`

func scanHead(rows *sql.Rows) (h head, err error) {
	err = rows.Scan(&h.epoch, &h.counter, &h.version)
	return h, err
}

// Tx is a transaction that can write. There is one at a time, across all replicas.
type Tx struct {
	Reader
	session session
	head    head
	now     time.Time
	changes map[Change]struct{}
	writes  int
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
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	t := &Tx{changes: map[Change]struct{}{}, cache: newCache()}
	defer func() { s.count(t.writes > 0, err) }()
	if t.session, err = s.engine.begin(ctx); err != nil {
		return fmt.Errorf("starting a transaction: %w", s.engine.classify(err))
	}
	ended := false
	defer func() {
		if !ended {
			_ = t.session.Rollback()
		}
	}()
	t.Reader = Reader{db: t.session, engine: s.engine, tx: t}
	server, err := first(query(ctx, t.Reader, func(rows *sql.Rows) (server int64, err error) {
		err = rows.Scan(&t.head.epoch, &t.head.counter, &t.head.version, &server)
		return server, err
	}, `SELECT epoch, counter, version, `+s.engine.dialect().started+` FROM hub WHERE id = 1`+s.engine.dialect().lock))
	if err != nil {
		return err
	}
	before, began := t.head, time.Now()
	t.now = began.Truncate(time.Millisecond)
	s.waits.Observe(began.Sub(asked).Seconds())
	defer func() { s.holds.Observe(time.Since(began).Seconds()) }()

	// A failover has lost commits, or may have, and their stamps must not be given out again.
	if t.head.version < s.newest.Load() || s.server != 0 && s.server != server {
		if err := t.StartEpoch(ctx); err != nil {
			return err
		}
	}
	if err := cmp.Or(fn(t), t.broken); err != nil || t.writes == 0 {
		return err
	}
	if err := s.conclude(ctx, t, before); err != nil {
		return err
	}
	if err := s.engine.classify(t.session.Commit()); errors.Is(err, ErrFull) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrUncertain, err)
	}
	ended = true
	if s.server = server; s.Shared() {
		if t.head.version > before.version {
			s.unread.add(Position{t.head.version, t.nonce})
		}
		s.newest.Store(t.head.version)
		s.committed.Raise()
	} else {
		s.publish(slices.Collect(maps.Keys(t.changes)))
	}
	return nil
}

// conclude writes what a transaction has kept back.
func (s *Store) conclude(ctx context.Context, t *Tx, before head) error {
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
	return t.exec(ctx, `UPDATE hub SET epoch = $1, counter = $2, version = $3 WHERE id = 1`, t.head.epoch, t.head.counter, t.head.version)
}

// Writes grows with each write of the transaction. A step that leaves it as it was has changed nothing.
func (t *Tx) Writes() int { return t.writes }

func (t *Tx) changed(change Change) { t.changes[change] = struct{}{} }

// exec runs a statement now. One that concerns what may be pending must come after a flush.
func (t *Tx) exec(ctx context.Context, text string, args ...any) error {
	t.writes++
	err := cmp.Or(t.broken, t.bind(args))
	if err != nil {
		return err
	}
	if _, err = t.session.ExecContext(ctx, text, args...); err != nil {
		return t.fail("writing to", err)
	}
	return nil
}

// insert inserts rows in few statements, of few shapes. into is a table, and tail follows the values.
func (t *Tx) insert(ctx context.Context, into string, rows [][]any, tail string) error {
	for text, size := "", 0; len(rows) > 0; rows = rows[size:] {
		if fits := min(t.engine.dialect().rowsAtOnce, 1<<(bits.Len(uint(len(rows)))-1)); fits != size {
			size, text = fits, "INSERT INTO "+into+" VALUES "+placeholders(fits, len(rows[0]))+" "+tail
		}
		if err := t.exec(ctx, text, slices.Concat(rows[:size]...)...); err != nil {
			return err
		}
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
