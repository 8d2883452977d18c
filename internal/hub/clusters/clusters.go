// Package clusters keeps the record of each cluster. Users set its labels, values, secrets and mode.
// Its agent reports its facts and nodes, and its link decides whether it is online.
package clusters

import (
	"context"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Service changes clusters.
type Service struct {
	db       *txn.DB
	content  *content.Service
	delivery *delivery.Service
}

// New returns a Service.
func New(db *txn.DB, contents *content.Service, deliveries *delivery.Service) *Service {
	return &Service{db: db, content: contents, delivery: deliveries}
}

func about(name string) store.Pair { return store.Pair{Cluster: name} }

// NewRecord returns the record of a cluster that no agent has reached yet.
func NewRecord(tx *txn.Tx, name string) *store.Cluster {
	cluster := &store.Cluster{Cluster: &towlinev1.Cluster{
		Name:       name,
		Uid:        uuid.NewString(),
		Etag:       tx.Etag(),
		CreateTime: timestamppb.New(tx.Now),
		Mode:       towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE,
		Status:     &towlinev1.ClusterStatus{},
	}}
	SetOffline(tx, cluster, "NeverConnected", "no agent has connected yet")
	return cluster
}

// save stores a cluster whose labels, mode, key or link may have changed, and tells those who watch it.
func save(ctx context.Context, tx *txn.Tx, cluster *store.Cluster) error {
	if err := tx.PutCluster(ctx, cluster); err != nil {
		return err
	}
	return tx.AnnounceCluster(ctx, cluster.GetName())
}

// SaveAndReplan stores a cluster, and brings its assignments up to date with it.
func (s *Service) SaveAndReplan(ctx context.Context, tx *txn.Tx, cluster *store.Cluster) error {
	if err := save(ctx, tx, cluster); err != nil {
		return err
	}
	return s.delivery.Planner(tx).ReplanCluster(ctx, cluster)
}

// saveUserChange is SaveAndReplan for what a user has changed, which gives the cluster a new etag.
func (s *Service) saveUserChange(ctx context.Context, tx *txn.Tx, cluster *store.Cluster) error {
	cluster.Etag = tx.Etag()
	return s.SaveAndReplan(ctx, tx, cluster)
}

// named is a request about one cluster.
type named interface {
	GetName() string
	GetEtag() string
}

// find returns the cluster that a request names, unless it has changed since the request's etag.
func find(ctx context.Context, tx *txn.Tx, name, etag string) (*store.Cluster, error) {
	cluster, err := tx.Cluster(ctx, name)
	if err != nil {
		return nil, request.LookupError(err, "cluster", name)
	}
	return cluster, request.CheckEtag(etag, cluster.GetEtag())
}

// change runs fn on the cluster that a user names, and returns the cluster as it ends up.
func (s *Service) change(
	ctx context.Context, options txn.Options, req named, fn func(*txn.Tx, *store.Cluster) error,
) (changed *store.Cluster, err error) {
	err = s.db.UpdateWith(ctx, options, func(tx *txn.Tx) error {
		cluster, err := find(ctx, tx, req.GetName(), req.GetEtag())
		if err != nil {
			return err
		}
		if err := fn(tx, cluster); err != nil {
			return err
		}
		changed, err = reread(ctx, tx, req.GetName())
		return err
	})
	return changed, err
}

// reread returns a cluster with its Synced condition up to date.
func reread(ctx context.Context, tx *txn.Tx, name string) (*store.Cluster, error) {
	if err := tx.Flush(ctx); err != nil {
		return nil, err
	}
	return tx.Cluster(ctx, name)
}

// forEach calls fn with each of some clusters, which it reads all at once with their assignments.
func forEach(ctx context.Context, tx *txn.Tx, names []string, fn func(*store.Cluster) error) error {
	filters := make([]store.Pair, len(names))
	for i, name := range names {
		filters[i] = about(name)
	}
	if err := tx.Prefetch(ctx, filters...); err != nil {
		return err
	}
	for _, name := range names {
		cluster, err := tx.Cluster(ctx, name)
		if err != nil {
			return err
		}
		if err := fn(cluster); err != nil {
			return err
		}
	}
	return nil
}
