package content

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/util/sets"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/revision"
	"github.com/towline-io/towline/internal/text"
)

// DeleteUnused deletes the blobs that no revision and no cluster has. That takes nothing from an agent: an
// assignment that can still be sent is for a revision that is kept, and for the secrets that its cluster has now.
//
// A recipe or an index that cannot be read is kept, and what only it lists is of use to nobody. damage names those.
func (s *Service) DeleteUnused(ctx context.Context, tx *txn.Tx) (damage, err error) {
	u := &usage{blobs: s.Blobs(ctx, tx.Reader), used: sets.New[string]()}
	if err := u.markRecipes(); err != nil {
		return nil, err
	}
	if err := u.markVariants(); err != nil {
		return nil, err
	}
	if err := u.blobs.markSecrets(u.used); err != nil {
		return nil, err
	}
	if len(u.damaged) > 0 {
		damage = fmt.Errorf("all else was deleted, but the content of some revisions cannot be read: %s", text.List(u.damaged))
	}
	if damage != nil && u.readable == 0 { // The fault is then more likely in the reading.
		return errors.New("the content of no revision can be read, so none was deleted"), nil
	}
	if err := u.blobs.markHoldsToPrune(u.used); err != nil {
		return nil, err
	}
	if err := u.blobs.markRunning(u.used); err != nil {
		return nil, err
	}
	stored, err := tx.BlobDigests(ctx)
	if err != nil {
		return nil, err
	}
	for _, digest := range stored {
		if u.used.Has(string(digest)) {
			continue
		}
		if err := tx.DeleteBlob(ctx, digest); err != nil {
			return nil, err
		}
	}
	return damage, nil
}

// usage collects the blobs that are in use.
type usage struct {
	blobs *Blobs
	used  sets.Set[string]
	// readable counts the recipes and indexes that were read, and damaged has the digests of the others.
	readable int
	damaged  []string
}

// note records the reading of a recipe or an index. It returns the error unless that is the blob's own fault.
func (u *usage) note(digest []byte, err error) error {
	u.used.Insert(string(digest))
	switch {
	case err == nil:
		u.readable++
	case errors.Is(err, errDamaged):
		u.damaged = append(u.damaged, hex.EncodeToString(digest))
		return nil
	}
	return err
}

func (u *usage) markRecipes() error {
	digests, err := u.blobs.db.Recipes(u.blobs.ctx)
	if err != nil {
		return err
	}
	for _, digest := range digests {
		var recipe storev1.Recipe
		if err := u.note(digest, u.blobs.getMessage(digest, &recipe)); err != nil {
			return err
		}
		for _, item := range revision.Items(&recipe) {
			u.used.Insert(string(item.GetDigest()))
		}
		markRenders(&recipe, u.used)
	}
	return nil
}

func (u *usage) markVariants() error {
	variants, err := u.blobs.db.Variants(u.blobs.ctx)
	if err != nil {
		return err
	}
	for _, variant := range variants {
		if variant.GetProblem() != "" {
			continue
		}
		digests, err := u.blobs.DigestsOf(variant.GetContent())
		if err := u.note(variant.GetContent(), err); err != nil {
			return err
		}
		maps.Copy(u.used, digests)
	}
	return nil
}

func (b *Blobs) markSecrets(used sets.Set[string]) error {
	for cluster, err := range b.db.Clusters(b.ctx, "") {
		if err != nil {
			return err
		}
		for _, digest := range cluster.Secrets {
			used.Insert(string(digest))
		}
	}
	return nil
}
