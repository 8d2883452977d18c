package fleet

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

const defaultPurgeTimeout = 2 * time.Minute

// DeleteCluster forgets a cluster and revokes its key, after a purge if one is asked for. It
// returns the distributions that may be left on it.
func (f *Fleet) DeleteCluster(ctx context.Context, user string, req *towlinev1.DeleteClusterRequest) (left []string, err error) {
	name, etag := req.GetName(), req.GetEtag()
	purged := req.GetPurge() && !req.GetValidateOnly()
	if req.GetPurge() {
		if etag, err = f.purge(ctx, user, req); err != nil {
			return nil, err
		}
	}
	err = f.update(ctx, user, req.GetValidateOnly(), func(e *edit) error {
		cluster, err := e.Cluster(ctx, name)
		if err != nil {
			return Missing(err, "cluster", name)
		}
		if err := checkEtag(etag, cluster.GetEtag()); err != nil {
			return err
		}
		assignments, err := e.Assignments(ctx, aboutCluster(name))
		if err != nil {
			return err
		}
		for _, a := range assignments {
			e.thinned.Insert(a.Delivery.GetDistribution())
			if a.Offered {
				left = append(left, a.Delivery.GetDistribution())
			}
		}
		if purged && len(left) > 0 && !req.GetForce() {
			return rpcerr.New(codes.FailedPrecondition, towlinev1.ErrorReason_ERROR_REASON_PURGE_INCOMPLETE,
				"%[1]s has not confirmed the removal of %[2]s, so its key stays valid and the purge goes on. Try again later, "+
					"add --force to leave them there, or call the purge off with `towline set cluster %[1]s --mode active`", name, text.List(left))
		}
		if len(left) > 0 {
			e.note(aboutCluster(name), "ClusterDeleted", "deleted; left running: %s", text.List(left))
		} else {
			e.note(aboutCluster(name), "ClusterDeleted", "deleted")
		}
		if cluster.Key != nil {
			if err := e.RevokeKey(ctx, cluster.Key, e.now); err != nil {
				return err
			}
		}
		return e.DeleteCluster(ctx, name)
	})
	return left, err
}

// purge takes every distribution off a cluster, and waits until that is done or its time is up. It
// returns the etag that the cluster has unless somebody has stepped in meanwhile.
func (f *Fleet) purge(ctx context.Context, user string, req *towlinev1.DeleteClusterRequest) (string, error) {
	timeout, err := Duration("purge_timeout", req.GetPurgeTimeout(), defaultPurgeTimeout)
	if err != nil {
		return "", err
	}
	name := req.GetName()
	cluster, err := f.changeCluster(ctx, user, name, req.GetEtag(), req.GetValidateOnly(), func(e *edit, cluster *store.Cluster) error {
		if cluster.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE && !req.GetForce() {
			return status.Errorf(codes.FailedPrecondition, "%s is in the mode %s, so its agent removes nothing; make it active first, or delete it without --purge",
				name, text.Word(cluster.GetMode()))
		}
		if cluster.GetPurging() {
			return nil
		}
		cluster.Purging = true
		e.note(aboutCluster(name), "PurgeStarted", "taking every distribution off the cluster")
		return e.commitCluster(ctx, cluster)
	})
	if err != nil || req.GetValidateOnly() {
		return req.GetEtag(), err
	}

	changed := wake.New()
	defer f.Store.Subscribe(func(change store.Change) {
		if change.Cluster == name {
			changed.Raise()
		}
	})()
	expired := time.After(timeout)
	for {
		remaining, err := f.Store.Assignments(ctx, aboutCluster(name))
		if err != nil || len(remaining) == 0 {
			return cluster.GetEtag(), err
		}
		select {
		case <-changed:
		case <-expired:
			return cluster.GetEtag(), nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}
