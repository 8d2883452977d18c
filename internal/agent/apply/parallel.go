package apply

import (
	"iter"

	"golang.org/x/sync/errgroup"
)

// parallelism is how many requests one distribution has under way.
const parallelism = 8

// inParallel calls fn for each item, several at a time.
func inParallel[T any](items []T, fn func(int, T)) {
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i, item := range items {
		group.Go(func() error {
			fn(i, item)
			return nil
		})
	}
	_ = group.Wait()
}

// runsOf yields each run of neighbouring items that have the same key.
func runsOf[T any, K comparable](items []T, key func(T) K) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for start := 0; start < len(items); {
			end := start + 1
			for end < len(items) && key(items[end]) == key(items[start]) {
				end++
			}
			if !yield(items[start:end]) {
				return
			}
			start = end
		}
	}
}
