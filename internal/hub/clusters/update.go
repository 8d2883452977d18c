package clusters

import (
	"context"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/text"
)

// Update changes one cluster.
func (s *Service) Update(ctx context.Context, author string, req *towlinev1.UpdateClusterRequest) (*store.Cluster, error) {
	options := txn.Options{Author: author, DryRun: req.GetValidateOnly()}
	return s.change(ctx, options, req, func(tx *txn.Tx, cluster *store.Cluster) error {
		if _, err := s.applyChange(ctx, tx, cluster, req.GetChange()); err != nil {
			return err
		}
		return s.delivery.Planner(tx).CheckRemovals(req.GetMaxRemovals())
	})
}

// applyChange changes a cluster, and stores it if anything differs. It counts the deliveries that it frees of their windows.
func (s *Service) applyChange(
	ctx context.Context, tx *txn.Tx, cluster *store.Cluster, change *towlinev1.ClusterChange,
) (hastened int32, _ error) {
	before := &store.Cluster{Cluster: proto.CloneOf(cluster.Cluster), Secrets: cluster.Secrets}
	if err := s.changeSettings(ctx, tx, cluster, change); err != nil {
		return 0, err
	}
	differences := describeDifferences(before, cluster)
	if len(differences) > 0 {
		auditChanges(tx, before, cluster)
		tx.Event(about(cluster.GetName()), "ClusterUpdated", "%s", strings.Join(differences, ", "))
		cluster.Etag = tx.Etag()
		if err := save(ctx, tx, cluster); err != nil {
			return 0, err
		}
	}
	switch {
	case change.GetIgnoreWindows():
		return s.replanIgnoringWindows(ctx, tx, cluster)
	case len(differences) > 0:
		return 0, s.delivery.Planner(tx).ReplanCluster(ctx, cluster)
	}
	return 0, nil
}

// changeSettings makes a change to a cluster in memory, and checks the outcome.
func (s *Service) changeSettings(ctx context.Context, tx *txn.Tx, cluster *store.Cluster, change *towlinev1.ClusterChange) error {
	if err := checkMode("change.mode", change.GetMode()); err != nil {
		return err
	}
	if err := s.changeSecrets(ctx, tx, cluster, change); err != nil {
		return err
	}
	if err := changeMode(cluster, change.GetMode()); err != nil {
		return err
	}
	if err := changeWindows(cluster, change.GetWindows()); err != nil {
		return err
	}
	if change != nil && change.TimeZone != nil {
		cluster.TimeZone = change.GetTimeZone()
	}
	cluster.Labels = patch(cluster.GetLabels(), change.GetSetLabels(), change.GetRemoveLabels())
	cluster.Values = patch(cluster.GetValues(), change.GetSetValues(), change.GetRemoveValues())
	return checkSettings("change", cluster.Cluster)
}

// changeMode sets a mode, if one is asked for. That also calls off a purge.
func changeMode(cluster *store.Cluster, mode towlinev1.ClusterMode) error {
	if mode == towlinev1.ClusterMode_CLUSTER_MODE_UNSPECIFIED {
		return nil
	}
	if cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_PENDING {
		return status.Errorf(codes.FailedPrecondition,
			"the cluster %[1]s awaits approval; run `towline approve cluster %[1]s` first", cluster.GetName())
	}
	cluster.Mode = mode
	cluster.Purging = false
	return nil
}

// changeSecrets stores each new secret as a blob. The cluster keeps only its digest.
func (s *Service) changeSecrets(ctx context.Context, tx *txn.Tx, cluster *store.Cluster, change *towlinev1.ClusterChange) (err error) {
	blobs := s.content.Blobs(ctx, tx.Reader)
	digests := map[string][]byte{}
	for key, value := range change.GetSetSecrets() {
		if err := checkSecret(key, value); err != nil {
			return err
		}
		if digests[key], err = blobs.Put(value); err != nil {
			return err
		}
	}
	cluster.Secrets = patch(cluster.Secrets, digests, change.GetRemoveSecrets())
	if err := checkSecretCount(len(cluster.Secrets)); err != nil {
		return err
	}
	cluster.SecretKeys = slices.Sorted(maps.Keys(cluster.Secrets))
	return blobs.Store(tx)
}

// patch returns a copy of a map, with some keys removed and then some set.
func patch[V any](current, set map[string]V, remove []string) map[string]V {
	patched := map[string]V{}
	maps.Copy(patched, current)
	for _, key := range remove {
		delete(patched, key)
	}
	maps.Copy(patched, set)
	return patched
}

// AddMissingLabels gives a cluster those of some labels that it lacks. The caller stores it.
// No user is there to allow a removal, so it adds none if they would take a distribution off the cluster.
func (s *Service) AddMissingLabels(ctx context.Context, tx *txn.Tx, cluster *store.Cluster, wanted map[string]string) error {
	relabelled := cluster.Plan()
	relabelled.Labels = patch(wanted, cluster.GetLabels(), nil)
	if len(relabelled.Labels) == len(cluster.GetLabels()) {
		return nil
	}
	changes, err := s.delivery.Planner(tx).PlanCluster(ctx, relabelled)
	if err != nil {
		return err
	}
	for _, change := range changes {
		if change.Removes() && change.Current.Offered {
			keys := text.List(slices.Sorted(maps.Keys(wanted)))
			// The event is about the distribution too, so that only those who may read that one see its name.
			pair := store.PairOf(change.Current.Delivery)
			tx.Warn(pair, "LabelsNotAdded", "adding %s would take %s off the cluster; use `towline label` if you mean it",
				keys, pair.Distribution)
			return nil
		}
	}
	cluster.Labels = relabelled.Labels
	return nil
}
