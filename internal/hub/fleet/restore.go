package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/towline-io/towline/internal/hub/store"
)

// Restored is who a backup brings back. Any of them may have been deleted since it was taken.
type Restored struct {
	Users, Clusters []string
}

// Restore is for a database that has come from a backup, before any hub serves it.
func (f *Fleet) Restore(ctx context.Context, taken time.Time) (restored Restored, err error) {
	err = f.update(ctx, hubUser, false, func(e *edit) error {
		users, usersErr := store.All(e.Users(ctx, ""))
		clusters, clustersErr := store.All(e.ClusterSummaries(ctx))
		for _, user := range users {
			restored.Users = append(restored.Users, user.GetName()+" ("+describeRights(user)+")")
		}
		for _, cluster := range clusters {
			restored.Clusters = append(restored.Clusters, cluster.Name)
		}
		e.warn(store.Pair{}, "Restored", "restored from the backup of %s; its join tokens are void", taken.UTC().Format(time.RFC3339))
		return errors.Join(usersErr, clustersErr, e.StartEpoch(ctx), e.MarkRestored(ctx, ""), e.DeleteJoinTokens(ctx))
	})
	return restored, err
}
