package clusters

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Create records a cluster ahead of its agent.
func (s *Service) Create(ctx context.Context, author string, req *towlinev1.CreateClusterRequest) (created *store.Cluster, err error) {
	want := req.GetCluster()
	if err := checkNew(want); err != nil {
		return nil, err
	}
	windows, err := checkWindows("cluster.windows", want.GetWindows())
	if err != nil {
		return nil, err
	}
	name := want.GetName()
	err = s.db.UpdateWith(ctx, txn.Options{Author: author, DryRun: req.GetValidateOnly()}, func(tx *txn.Tx) (err error) {
		if err := checkNameIsFree(ctx, tx, name); err != nil {
			return err
		}
		cluster := NewRecord(tx, name)
		cluster.Labels = want.GetLabels()
		cluster.Values = want.GetValues()
		cluster.TimeZone = want.GetTimeZone()
		cluster.Windows = windows
		cluster.Mode = cmp.Or(want.GetMode(), cluster.GetMode())
		auditChanges(tx, nil, cluster)
		tx.Event(about(name), "ClusterCreated", "created ahead of its agent")
		if err := s.saveUserChange(ctx, tx, cluster); err != nil {
			return err
		}
		created, err = reread(ctx, tx, name)
		return err
	})
	return created, err
}

func checkNameIsFree(ctx context.Context, tx *txn.Tx, name string) error {
	_, err := tx.Cluster(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	return status.Errorf(codes.AlreadyExists, "the cluster %s exists already; change it with `towline label` or `towline set`", name)
}

// Approve makes a pending cluster active.
func (s *Service) Approve(ctx context.Context, author string, req *towlinev1.ApproveClusterRequest) (*store.Cluster, error) {
	return s.change(ctx, txn.Options{Author: author}, req, func(tx *txn.Tx, cluster *store.Cluster) error {
		if cluster.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_PENDING {
			return nil
		}
		cluster.Mode = towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE
		tx.Event(about(cluster.GetName()), "ClusterApproved", "approved")
		return s.saveUserChange(ctx, tx, cluster)
	})
}
