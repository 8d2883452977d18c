package content

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// IsDamaged reports whether an error is about a blob that is missing or damaged, which no second try would read.
func IsDamaged(err error) bool { return errors.Is(err, errDamaged) }

// ListedIn returns the digests of the objects and hooks that a variant's index lists, in order. One may come twice.
func (b *Blobs) ListedIn(indexDigest []byte) ([][]byte, error) {
	var index agentv1.ContentIndex
	if err := b.getMessage(indexDigest, &index); err != nil {
		return nil, err
	}
	return slices.Concat(index.GetObjects(), index.GetHooks()), nil
}

// markRunning marks what clusters may still run of revisions that may be gone, so that the hub can name its images.
func (b *Blobs) markRunning(used sets.Set[string]) error {
	indexes := sets.New[string]()
	for running, err := range b.db.StoredRunning(b.ctx) {
		if err != nil {
			return err
		}
		for _, content := range slices.Concat(running.GetContents(), running.GetReplaced()) {
			indexes.Insert(string(content.GetDigest()))
		}
	}
	for index := range indexes.Delete("") {
		digests, err := b.DigestsOf([]byte(index))
		if err != nil && !IsDamaged(err) {
			return err
		}
		used.Insert(digests.UnsortedList()...)
	}
	return nil
}
