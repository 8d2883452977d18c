package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// Restored is who a backup brings back. Any of them may have been deleted since it was taken.
type Restored struct {
	Users, Clusters []string
}

// Restore is for a database that has come from a backup, before any hub serves it. taken is zero if it is not known.
func (f *Fleet) Restore(ctx context.Context, taken time.Time) (restored Restored, err error) {
	err = f.update(ctx, hubUser, false, func(e *edit) error {
		if err := e.removeReplicas(ctx); err != nil {
			return err
		}
		users, usersErr := store.All(e.Users(ctx, ""))
		clusters, clustersErr := store.All(e.ClusterSummaries(ctx))
		for _, user := range users {
			restored.Users = append(restored.Users, user.GetName()+" ("+describeRights(user)+")")
		}
		for _, cluster := range clusters {
			restored.Clusters = append(restored.Clusters, cluster.Name)
			if cluster.Purging {
				clustersErr = errors.Join(clustersErr, e.callOffPurge(ctx, cluster.Name))
			}
		}
		source := "a copy of the database"
		if !taken.IsZero() {
			source = "the backup of " + taken.UTC().Format(time.RFC3339)
		}
		e.warn(store.Pair{}, "Restored", "restored from %s; its join tokens are void", source)
		return errors.Join(usersErr, clustersErr, e.StartEpoch(ctx), e.MarkRestored(ctx, ""), e.DeleteJoinTokens(ctx), e.DeleteSessions(ctx), e.changeRollouts(ctx, pauseForRestore))
	})
	return restored, err
}

// removeReplicas removes those that served the database when its backup was taken.
func (e *edit) removeReplicas(ctx context.Context) error {
	replicas, err := e.Replicas(ctx)
	for _, replica := range replicas {
		err = cmp.Or(err, e.RemoveReplica(ctx, replica.GetId(), e.now))
	}
	return err
}

// pauseForRestore stops a rollout that may have been stopped, or rolled back, since the backup.
func pauseForRestore(progress *storev1.Progress) *storev1.Progress {
	paused, _ := plan.Pause(progress, "the hub was restored from a backup") // A rollback cannot be paused, and need not be.
	return cmp.Or(paused, progress)
}

// callOffPurge ends a purge that may have been called off since the backup, or carried out. The cluster
// is suspended, so that it neither loses its workloads nor gets them back until a user says which.
func (e *edit) callOffPurge(ctx context.Context, name string) error {
	cluster, err := e.Cluster(ctx, name)
	if err != nil {
		return err
	}
	if cluster.Purging = false; cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE {
		cluster.Mode = towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED
	}
	e.warn(aboutCluster(name), "PurgeCalledOff", "it was being purged in the backup that the hub was restored from; purge it again, or make it active")
	return e.PutCluster(ctx, cluster)
}
