package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/revision"
)

const (
	// eventAge and eventCount bound audit records too.
	eventAge   = 30 * 24 * time.Hour
	eventCount = 100_000
	// clusterEventCount is how many of them can be about one cluster.
	clusterEventCount = 2000
	// changeAge is far longer than a replica can be behind and keep its lease.
	changeAge = 20 * time.Minute
	// expiredTokenAge is how long the hub can still say "expired" instead of "unknown".
	expiredTokenAge = 7 * 24 * time.Hour
)

// Sweep deletes what has outlived its use.
func (f *Fleet) Sweep(ctx context.Context) error {
	return f.update(ctx, "", false, func(e *edit) error {
		return cmp.Or(
			e.TrimEvents(ctx, e.now.Add(-eventAge), eventCount, clusterEventCount),
			e.TrimAuditRecords(ctx, e.now.Add(-eventAge), eventCount),
			e.DeleteExpiredTokens(ctx, e.now.Add(-expiredTokenAge)),
			e.DeleteExpiredUploads(ctx, e.now),
			e.DeleteExpiredSessions(ctx, e.now),
			e.TrimChanges(ctx, changeAge),
			e.TrimTallies(ctx),
			e.collectBlobs(ctx),
		)
	})
}

// collectBlobs deletes the blobs that no revision and no cluster has. An order that can still be sent
// is always for a revision that is kept, and for the secrets that its cluster has now.
func (e *edit) collectBlobs(ctx context.Context) error {
	recipes, recipesErr := e.Recipes(ctx)
	variants, variantsErr := e.Variants(ctx)
	clusters, clustersErr := store.All(e.Clusters(ctx, ""))
	stored, storedErr := e.BlobDigests(ctx)
	if err := errors.Join(recipesErr, variantsErr, clustersErr, storedErr); err != nil {
		return err
	}
	blobs, used := newShelf(ctx, e.Reader, e.vault), sets.New[string]()
	for _, digest := range recipes {
		var r storev1.Recipe
		if err := blobs.getMessage(digest, &r); err != nil {
			return err
		}
		used.Insert(string(digest))
		for _, item := range revision.Items(&r) {
			used.Insert(string(item.GetDigest()))
		}
	}
	for _, variant := range variants {
		if variant.GetProblem() != "" {
			continue
		}
		digests, err := blobs.digestsOf(&agentv1.Hold{Content: variant.GetContent()})
		if err != nil {
			return err
		}
		maps.Copy(used, digests)
	}
	for _, cluster := range clusters {
		for _, digest := range cluster.Secrets {
			used.Insert(string(digest))
		}
	}
	for _, digest := range stored {
		if !used.Has(string(digest)) {
			if err := e.DeleteBlob(ctx, digest); err != nil {
				return err
			}
		}
	}
	return nil
}
