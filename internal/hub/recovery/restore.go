// Package recovery makes a database that has come from a backup safe to serve, and deletes what has outlived its use.
package recovery

import (
	"context"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/signin"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Restored is who a backup brings back. Any of them may have been deleted since it was taken.
type Restored struct {
	Users, Grants, Clusters []string
}

// AfterRestore is for a database that has come from a backup, before any hub serves it. Users may have
// changed their minds since, so it stops all that would act on the backup's word alone.
// taken is when the backup was taken, or zero if that is not known.
func AfterRestore(ctx context.Context, db *txn.DB, taken time.Time) (restored Restored, err error) {
	ctx = audit.OnHost(ctx, "Restore", audit.Target{})
	err = db.UpdateAs(ctx, txn.HubUser, func(tx *txn.Tx) (err error) {
		if err := removeReplicas(ctx, tx); err != nil {
			return err
		}
		if restored, err = listRestored(ctx, tx); err != nil {
			return err
		}
		if err := callOffPurges(ctx, tx); err != nil {
			return err
		}
		if err := tx.MarkEventsLost(ctx); err != nil {
			return err
		}
		if err := tx.MarkAuditRecordsLost(ctx); err != nil {
			return err
		}
		tx.Warn(store.Pair{}, "Restored", "restored from %s; its join tokens are void", describeSource(taken))
		if err := distrustAssignments(ctx, tx); err != nil {
			return err
		}
		if err := voidShortLivedSecrets(ctx, tx); err != nil {
			return err
		}
		// They have most likely been sent since the backup, and are old news in any case.
		if err := tx.DeleteNotifications(ctx); err != nil {
			return err
		}
		// A rollout may have been stopped, or rolled back, since the backup.
		return rollouts.PauseAll(ctx, tx, "the hub was restored from a backup")
	})
	return restored, err
}

func describeSource(taken time.Time) string {
	if taken.IsZero() {
		return "a copy of the database"
	}
	return "the backup of " + taken.UTC().Format(time.RFC3339)
}

// removeReplicas removes those that served the database when its backup was taken.
func removeReplicas(ctx context.Context, tx *txn.Tx) error {
	replicas, err := tx.Replicas(ctx)
	if err != nil {
		return err
	}
	for _, r := range replicas {
		if err := tx.RemoveReplica(ctx, r.GetId(), tx.Now); err != nil {
			return err
		}
	}
	return nil
}

func listRestored(ctx context.Context, tx *txn.Tx) (restored Restored, _ error) {
	for user, err := range tx.Users(ctx, "") {
		if err != nil {
			return Restored{}, err
		}
		restored.Users = append(restored.Users, user.GetName()+" ("+access.DescribeRights(user)+")")
	}
	for grant, err := range tx.Grants(ctx, "") {
		if err != nil {
			return Restored{}, err
		}
		restored.Grants = append(restored.Grants, grant.GetName()+" ("+signin.Describe(grant)+")")
	}
	for cluster, err := range tx.ClusterSummaries(ctx) {
		if err != nil {
			return Restored{}, err
		}
		restored.Clusters = append(restored.Clusters, cluster.Name)
	}
	return restored, nil
}

// callOffPurges ends each purge, which may have been called off since the backup, or carried out. Its cluster
// is suspended, so that it neither loses its workloads nor gets them back until a user says which.
func callOffPurges(ctx context.Context, tx *txn.Tx) error {
	summaries, err := store.All(tx.ClusterSummaries(ctx))
	if err != nil {
		return err
	}
	for _, summary := range summaries {
		if !summary.Purging {
			continue
		}
		if err := callOffPurge(ctx, tx, summary.Name); err != nil {
			return err
		}
	}
	return nil
}

func callOffPurge(ctx context.Context, tx *txn.Tx, name string) error {
	cluster, err := tx.Cluster(ctx, name)
	if err != nil {
		return err
	}
	cluster.Purging = false
	if cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE {
		cluster.Mode = towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED
	}
	tx.Warn(store.Pair{Cluster: name}, "PurgeCalledOff",
		"it was being purged in the backup that the hub was restored from; purge it again, or make it active")
	return tx.PutCluster(ctx, cluster)
}

// distrustAssignments has any difference between an assignment and its cluster count as Held.
func distrustAssignments(ctx context.Context, tx *txn.Tx) error {
	if err := tx.StartEpoch(ctx); err != nil {
		return err
	}
	return tx.MarkRestored(ctx, "")
}

// voidShortLivedSecrets deletes join tokens, sign-ins and sessions, which may have been used up or ended since the backup.
func voidShortLivedSecrets(ctx context.Context, tx *txn.Tx) error {
	if err := tx.DeleteJoinTokens(ctx); err != nil {
		return err
	}
	if err := tx.DeleteSignIns(ctx); err != nil {
		return err
	}
	return tx.DeleteSessions(ctx)
}
