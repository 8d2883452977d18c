package txn

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/hub/store"
)

// occupy keeps the batches waiting behind a write of its own, until release is called.
func occupy(t *testing.T, db *DB) (release func()) {
	gate := make(chan struct{})
	var first sync.WaitGroup
	first.Go(func() {
		err := db.Batch(t.Context(), store.Pair{}, func(context.Context, *Tx) error {
			<-gate
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	synctest.Wait()
	return func() {
		close(gate)
		first.Wait()
	}
}

// inOneBatch queues some writes in order, lets them run, and returns the error of each.
func inOneBatch(t *testing.T, db *DB, writes ...Write) []error {
	release := occupy(t, db)
	errs := make([]error, len(writes))
	var callers sync.WaitGroup
	for i, write := range writes {
		callers.Go(func() { errs[i] = db.Batch(t.Context(), store.Pair{}, write) })
		synctest.Wait()
	}
	release()
	callers.Wait()
	return errs
}

// recording is a write that records an event, and then ends with err.
func recording(reason string, err error) Write {
	return func(_ context.Context, tx *Tx) error {
		tx.Event(store.Pair{}, reason, "")
		return err
	}
}

func TestWritesThatWaitShareATransactionButNoStamp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transactions, stamps := sets.New[*Tx](), sets.New[int64]()
		write := func(_ context.Context, tx *Tx) error {
			transactions.Insert(tx)
			stamps.Insert(tx.Stamp().GetCounter())
			tx.Event(store.Pair{}, "Wrote", "")
			return nil
		}
		errs := inOneBatch(t, newDB(t), slices.Repeat([]Write{write}, maxBatch+1)...)
		check(t, errors.Join(errs...))
		if transactions.Len() != 2 || stamps.Len() != maxBatch+1 {
			t.Errorf("%d writes had %d transactions and %d stamps", len(errs), transactions.Len(), stamps.Len())
		}
	})
}

func TestAWriteThatFailsHarmsNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		bad       Write
		want      string
		runsAgain bool
	}{
		"before any change": {func(context.Context, *Tx) error { return errRefused }, "refused", false},
		"halfway":           {recording("Bad", errRefused), "refused", true},
		"by a panic":        {func(context.Context, *Tx) error { panic("bug") }, "panic: bug", true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := newDB(t)
				runs := 0
				first := func(ctx context.Context, tx *Tx) error {
					runs++
					return recording("First", nil)(ctx, tx)
				}
				errs := inOneBatch(t, db, first, c.bad, recording("Last", nil))
				if errs[0] != nil || errs[2] != nil || errs[1] == nil || !strings.HasPrefix(errs[1].Error(), c.want) {
					t.Errorf("the errors are %v", errs)
				}
				if ranAgain := runs > 1; ranAgain != c.runsAgain {
					t.Errorf("the write before it ran %d times", runs)
				}
				wantReasons(t, db, "First", "Last")
			})
		})
	}
}

func TestTroubleWithTheDatabaseFailsTheWholeBatchAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDB(t)
		for _, err := range inOneBatch(t, db, recording("Good", nil), recording("Bad", store.ErrFull)) {
			if !errors.Is(err, store.ErrFull) {
				t.Errorf("got %v", err)
			}
		}
		wantReasons(t, db)
	})
}

func TestACallerCanLeaveOnlyBeforeItsWriteBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDB(t)
		ctx, cancel := context.WithCancel(t.Context())
		check(t, db.Batch(ctx, store.Pair{}, func(ctx context.Context, tx *Tx) error {
			cancel()
			synctest.Wait()
			return recording("Begun", nil)(ctx, tx)
		}))

		release := occupy(t, db)
		if err := db.Batch(ctx, store.Pair{}, recording("Waiting", nil)); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		release()
		wantReasons(t, db, "Begun")
	})
}
