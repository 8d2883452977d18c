package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/towline-io/towline/internal/hub/store"
)

const (
	// maxErrands bounds a shared edit, and so the wait of a user's write behind it.
	maxErrands = 256
	// shareTimeout gives up on a database that has gone silent.
	shareTimeout = time.Minute
)

// errand is one agent's write. Errands that wait at the same time share an edit, so that a storm of
// them takes a few statements and one sync of the disk for each few hundred.
type errand struct {
	// reads names the cluster and the assignments to read ahead, if any.
	reads store.Pair
	// run may be called again after an edit is undone.
	run  func(context.Context, *edit) error
	done chan error
}

// errands is the queue. Each agent has one in it at most, for each of its calls.
type errands struct {
	mu      sync.Mutex
	waiting []*errand
	running bool
	runner  sync.WaitGroup
}

// share runs an errand, and returns once it is on disk. An errand that has begun is seen through, even if ctx ends.
func (f *Fleet) share(ctx context.Context, reads store.Pair, run func(context.Context, *edit) error) error {
	q, mine := &f.errands, &errand{reads: reads, run: run, done: make(chan error, 1)}
	q.mu.Lock()
	if q.waiting = append(q.waiting, mine); !q.running {
		q.running = true
		q.runner.Go(f.runErrands)
	}
	q.mu.Unlock()
	select {
	case err := <-mine.done:
		return err
	case <-ctx.Done():
	}
	q.mu.Lock()
	if at := slices.Index(q.waiting, mine); at >= 0 {
		q.waiting = slices.Delete(q.waiting, at, at+1)
		mine.done <- ctx.Err()
	}
	q.mu.Unlock()
	return <-mine.done
}

// Close waits for the last errand, and closes the store.
func (f *Fleet) Close() error {
	f.errands.runner.Wait()
	return f.Store.Close()
}

func (f *Fleet) runErrands() {
	for q := &f.errands; ; {
		q.mu.Lock()
		batch := slices.Clone(q.waiting[:min(len(q.waiting), maxErrands)])
		q.waiting, q.running = slices.Delete(q.waiting, 0, len(batch)), len(batch) > 0
		q.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		f.runTogether(batch)
	}
}

// runTogether runs errands in one edit. One that fails before it writes fails alone. One that fails
// later undoes the edit, whose halves are then tried apart, so it harms no other.
func (f *Fleet) runTogether(batch []*errand) {
	ctx, cancel := context.WithTimeout(context.Background(), shareTimeout)
	defer cancel()
	refusals := make([]error, len(batch))
	err := f.update(ctx, "", false, func(e *edit) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		var reads []store.Pair
		for _, errand := range batch {
			if errand.reads.Cluster != "" {
				reads = append(reads, errand.reads)
			}
		}
		if err := e.Prefetch(ctx, reads...); err != nil {
			return err
		}
		for i, errand := range batch {
			before := e.Writes() + len(e.events)
			e.stamp = nil
			if refusals[i] = errand.run(ctx, e); refusals[i] != nil && e.Writes()+len(e.events) != before {
				return refusals[i]
			}
		}
		return nil
	})
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w: %w", store.ErrUnavailable, err)
	}
	if err != nil && len(batch) > 1 && !store.Transient(err) && !errors.Is(err, store.ErrUncertain) {
		f.runTogether(batch[:len(batch)/2])
		f.runTogether(batch[len(batch)/2:])
		return
	}
	for i, errand := range batch {
		errand.done <- cmp.Or(err, refusals[i])
	}
}
