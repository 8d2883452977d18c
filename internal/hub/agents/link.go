package agents

import (
	"bytes"
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// ErrDisplaced ends a link whose cluster has a newer one.
var ErrDisplaced = status.Error(codes.Aborted, "a newer link of this cluster has taken over")

// Link names one link of one agent. Only a cluster's newest link can change anything.
type Link struct {
	Agent
	// Replica is the ID of the hub's replica that has the link.
	Replica    string
	Generation int64
}

// Write runs a write in a batch, if the link is still its cluster's newest.
// The assignment of one distribution is read ahead for it, or the whole cluster if that name is empty.
func (l Link) Write(ctx context.Context, db *txn.DB, distribution string, write txn.Write) error {
	prefetch := store.Pair{Cluster: l.Cluster, Distribution: distribution}
	return db.Batch(ctx, prefetch, func(ctx context.Context, tx *txn.Tx) error {
		if err := l.checkNewest(ctx, tx); err != nil {
			return err
		}
		return write(ctx, tx)
	})
}

// WriteCluster is Write for a write that needs the cluster's own record.
func (l Link) WriteCluster(ctx context.Context, db *txn.DB, write func(context.Context, *txn.Tx, *store.Cluster) error) error {
	return l.Write(ctx, db, "", func(ctx context.Context, tx *txn.Tx) error {
		cluster, err := tx.Cluster(ctx, l.Cluster)
		if err != nil {
			return err
		}
		return write(ctx, tx, cluster)
	})
}

func (l Link) checkNewest(ctx context.Context, tx *txn.Tx) error {
	stored, err := tx.LinkInfo(ctx, l.Cluster)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return l.ErrUnknown()
	case err != nil:
		return err
	case !bytes.Equal(stored.Key, l.Key()):
		return l.ErrUnknown()
	case stored.Generation != l.Generation || stored.Replica != l.Replica:
		return ErrDisplaced
	}
	return nil
}
