package fleet

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

// newCluster returns the record of a cluster that no agent has reached yet.
func (e *edit) newCluster(name string) *store.Cluster {
	cluster := &store.Cluster{Cluster: &towlinev1.Cluster{
		Name: name, Uid: uuid.NewString(), Etag: e.nextEtag(), CreateTime: timestamppb.New(e.now),
		Mode: towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE, Status: &towlinev1.ClusterStatus{},
	}}
	e.setOffline(cluster, "NeverConnected", "no agent has connected yet")
	return cluster
}

// commitCluster stores a user's change to a cluster, with what follows from it.
func (e *edit) commitCluster(ctx context.Context, cluster *store.Cluster) error {
	cluster.Etag = e.nextEtag()
	if err := e.save(ctx, cluster); err != nil {
		return err
	}
	return e.replanCluster(ctx, cluster)
}

// changeCluster runs fn on the cluster that a user names, and returns the cluster as it ends up.
func (f *Fleet) changeCluster(ctx context.Context, user, name, etag string, dryRun bool, fn func(*edit, *store.Cluster) error) (cluster *store.Cluster, err error) {
	err = f.update(ctx, user, dryRun, func(e *edit) error {
		if cluster, err = e.Cluster(ctx, name); err != nil {
			return Missing(err, "cluster", name)
		}
		if err := checkEtag(etag, cluster.GetEtag()); err != nil {
			return err
		}
		if err := fn(e, cluster); err != nil {
			return err
		}
		cluster, err = e.settled(ctx, name)
		return err
	})
	return cluster, err
}

// prefetchClusters reads some clusters with all of their assignments.
func (e *edit) prefetchClusters(ctx context.Context, names []string) error {
	filters := make([]store.Pair, len(names))
	for i, name := range names {
		filters[i] = aboutCluster(name)
	}
	return e.Prefetch(ctx, filters...)
}

// settled returns a cluster with its conditions up to date.
func (e *edit) settled(ctx context.Context, name string) (*store.Cluster, error) {
	if err := e.Flush(ctx); err != nil {
		return nil, err
	}
	return e.Cluster(ctx, name)
}

// CreateCluster records a cluster ahead of its agent.
func (f *Fleet) CreateCluster(ctx context.Context, user string, req *towlinev1.CreateClusterRequest) (cluster *store.Cluster, err error) {
	want := req.GetCluster()
	if err := cmp.Or(CheckName("cluster.name", "cluster", want.GetName()), checkMode("cluster.mode", want.GetMode()), checkCluster("cluster", want)); err != nil {
		return nil, err
	}
	err = f.update(ctx, user, req.GetValidateOnly(), func(e *edit) error {
		_, err := e.Cluster(ctx, want.GetName())
		if found, err := exists(err); err != nil || found {
			return cmp.Or(err, status.Errorf(codes.AlreadyExists, "the cluster %s exists already; change it with `towline label` or `towline set`", want.GetName()))
		}
		cluster = e.newCluster(want.GetName())
		cluster.Labels, cluster.Values, cluster.TimeZone = want.GetLabels(), want.GetValues(), want.GetTimeZone()
		cluster.Mode = cmp.Or(want.GetMode(), cluster.GetMode())
		e.note(aboutCluster(want.GetName()), "ClusterCreated", "created ahead of its agent")
		if err := e.commitCluster(ctx, cluster); err != nil {
			return err
		}
		cluster, err = e.settled(ctx, want.GetName())
		return err
	})
	return cluster, err
}

// UpdateCluster changes one cluster.
func (f *Fleet) UpdateCluster(ctx context.Context, user string, req *towlinev1.UpdateClusterRequest) (*store.Cluster, error) {
	return f.changeCluster(ctx, user, req.GetName(), req.GetEtag(), req.GetValidateOnly(), func(e *edit, cluster *store.Cluster) error {
		if err := e.applyChange(ctx, cluster, req.GetChange()); err != nil {
			return err
		}
		return e.guardRemovals(req.GetMaxRemovals())
	})
}

// UpdateClusters changes the clusters that match a selector.
func (f *Fleet) UpdateClusters(ctx context.Context, user string, req *towlinev1.BatchUpdateClustersRequest) (*towlinev1.BatchUpdateClustersResponse, error) {
	targets, err := plan.ParseTargets(&towlinev1.Targets{ClusterSelector: req.GetLabelSelector()})
	if strings.TrimSpace(req.GetLabelSelector()) == "" {
		return nil, rpcerr.Invalid("label_selector", `a selector is required, such as "env=prod"`)
	} else if err != nil {
		return nil, rpcerr.Invalid("label_selector", "%v", err)
	}
	resp := &towlinev1.BatchUpdateClustersResponse{}
	return resp, f.update(ctx, user, req.GetValidateOnly(), func(e *edit) error {
		for cluster, err := range e.ClusterSummaries(ctx) {
			if err != nil {
				return err
			}
			if targets.Match(cluster.Cluster) {
				resp.Names = append(resp.Names, cluster.Name)
			}
		}
		if err := e.prefetchClusters(ctx, resp.GetNames()); err != nil {
			return err
		}
		for _, name := range resp.GetNames() {
			cluster, err := e.Cluster(ctx, name)
			if err != nil {
				return err
			}
			if err := e.applyChange(ctx, cluster, req.GetChange()); err != nil {
				return err
			}
		}
		for _, distribution := range slices.Sorted(maps.Keys(e.removals)) {
			for _, cluster := range e.removals[distribution] {
				resp.Removals = append(resp.Removals, distribution+"/"+cluster)
			}
		}
		return e.guardRemovals(req.GetMaxRemovals())
	})
}

func (e *edit) applyChange(ctx context.Context, cluster *store.Cluster, change *towlinev1.ClusterChange) error {
	if err := checkMode("change.mode", change.GetMode()); err != nil {
		return err
	}
	before, secretsBefore := proto.CloneOf(cluster.Cluster), cluster.Secrets
	if err := e.changeSecrets(ctx, cluster, change); err != nil {
		return err
	}
	if mode := change.GetMode(); mode != towlinev1.ClusterMode_CLUSTER_MODE_UNSPECIFIED {
		if cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_PENDING {
			return status.Errorf(codes.FailedPrecondition, "the cluster %[1]s awaits approval; run `towline approve cluster %[1]s` first", cluster.GetName())
		}
		cluster.Mode, cluster.Purging = mode, false
	}
	if change != nil && change.TimeZone != nil {
		cluster.TimeZone = change.GetTimeZone()
	}
	cluster.Labels = patch(cluster.GetLabels(), change.GetSetLabels(), change.GetRemoveLabels())
	cluster.Values = patch(cluster.GetValues(), change.GetSetValues(), change.GetRemoveValues())
	changes := append(describeChange(before, cluster.Cluster), describeKeys("secret", secretsBefore, cluster.Secrets, bytes.Equal)...)
	if err := checkCluster("change", cluster.Cluster); err != nil || len(changes) == 0 {
		return err
	}
	slices.Sort(changes)
	e.note(aboutCluster(cluster.GetName()), "ClusterUpdated", "%s", strings.Join(changes, ", "))
	return e.commitCluster(ctx, cluster)
}

func (e *edit) changeSecrets(ctx context.Context, cluster *store.Cluster, change *towlinev1.ClusterChange) (err error) {
	blobs, digests := newShelf(ctx, e.Reader, e.vault), map[string][]byte{}
	for key, value := range change.GetSetSecrets() {
		if !valueKey.MatchString(key) { // It is not quoted, in case it is the secret itself.
			return rpcerr.Invalid("change.set_secrets", "the key of a secret is not valid; use at most 63 letters, digits, '_', '-' and '.', starting with a letter")
		}
		if len(value) > maxSecretBytes {
			return rpcerr.Invalid("change.set_secrets", "the secret %s is over the limit of 256 KiB", key)
		}
		if digests[key], err = blobs.Put(value); err != nil {
			return err
		}
	}
	if cluster.Secrets = patch(cluster.Secrets, digests, change.GetRemoveSecrets()); len(cluster.Secrets) > maxSecrets {
		return rpcerr.Invalid("change.set_secrets", "%d secrets are over the limit of %d; remove some", len(cluster.Secrets), maxSecrets)
	}
	cluster.SecretKeys = slices.Sorted(maps.Keys(cluster.Secrets))
	return blobs.store(e.Tx)
}

func patch[V any](current, set map[string]V, remove []string) map[string]V {
	patched := map[string]V{}
	maps.Copy(patched, current)
	for _, key := range remove {
		delete(patched, key)
	}
	maps.Copy(patched, set)
	return patched
}

// describeKeys says which entries differ, without quoting them.
func describeKeys[V any](noun string, before, after map[string]V, equal func(a, b V) bool) (parts []string) {
	for key := range patch(before, after, nil) {
		if value, has := after[key]; !has {
			parts = append(parts, noun+" "+key+" removed")
		} else if !equal(before[key], value) {
			parts = append(parts, noun+" "+key+" set")
		}
	}
	return parts
}

// describeChange says what differs, but for secrets.
func describeChange(before, after *towlinev1.Cluster) []string {
	parts := describeKeys("value", before.GetValues(), after.GetValues(), func(a, b *towlinev1.Value) bool { return proto.Equal(a, b) })
	for key := range patch(before.GetLabels(), after.GetLabels(), nil) {
		was, had := before.GetLabels()[key]
		if value, has := after.GetLabels()[key]; !has {
			parts = append(parts, "label "+key+" removed")
		} else if !had || was != value {
			parts = append(parts, "label "+key+"="+value)
		}
	}
	if before.GetMode() != after.GetMode() {
		parts = append(parts, "mode "+text.Word(after.GetMode()))
	}
	if before.GetTimeZone() != after.GetTimeZone() {
		parts = append(parts, "time zone "+cmp.Or(after.GetTimeZone(), "UTC"))
	}
	if before.GetPurging() && !after.GetPurging() {
		parts = append(parts, "purge called off")
	}
	return parts
}

// ApproveCluster makes a pending cluster active.
func (f *Fleet) ApproveCluster(ctx context.Context, user string, req *towlinev1.ApproveClusterRequest) (*store.Cluster, error) {
	return f.changeCluster(ctx, user, req.GetName(), req.GetEtag(), false, func(e *edit, cluster *store.Cluster) error {
		if cluster.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_PENDING {
			return nil
		}
		cluster.Mode = towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE
		e.note(aboutCluster(cluster.GetName()), "ClusterApproved", "approved")
		return e.commitCluster(ctx, cluster)
	})
}
