package api

import (
	"context"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
)

type clusters struct {
	towlinev1.UnimplementedClusterServiceServer
	Config
}

// view returns the outcome of a read or a write as the caller sees it.
func (s *clusters) view(ctx context.Context, stored *store.Cluster, err error) (*towlinev1.Cluster, error) {
	if err != nil {
		return nil, err
	}
	return fleet.ViewCluster(stored, s.Links.Heard(ctx, stored)[stored.GetName()], scope(ctx)), nil
}

func (s *clusters) get(ctx context.Context, name string) (*towlinev1.Cluster, error) {
	stored, err := visibleCluster(ctx, s.Fleet.Store, name)
	return s.view(ctx, stored, err)
}

func (s *clusters) GetCluster(ctx context.Context, req *towlinev1.GetClusterRequest) (*towlinev1.Cluster, error) {
	cluster, err := s.get(ctx, req.GetName())
	return cluster, fleet.Missing(err, "cluster", req.GetName())
}

func (s *clusters) ListClusters(ctx context.Context, req *towlinev1.ListClustersRequest) (*towlinev1.ListClustersResponse, error) {
	at, selector, err := cursorAndSelector(req, "label_selector", req.GetLabelSelector())
	if err != nil {
		return nil, err
	}
	within := scope(ctx)
	page, next, err := fill(at, s.Fleet.Store.Clusters(ctx, at.after), (*store.Cluster).GetName, func(c *store.Cluster) bool {
		return within.Has(c.GetLabels()) && selector.Matches(labels.Set(c.GetLabels()))
	})
	resp, heard := &towlinev1.ListClustersResponse{NextPageToken: next}, s.Links.Heard(ctx, page...)
	for _, stored := range page {
		resp.Clusters = append(resp.Clusters, fleet.ViewCluster(stored, heard[stored.GetName()], within))
	}
	return resp, err
}

func (s *clusters) WatchClusters(req *towlinev1.WatchClustersRequest, stream towlinev1.ClusterService_WatchClustersServer) error {
	ctx := stream.Context()
	selector, err := selectorOf("label_selector", req.GetLabelSelector())
	if err != nil {
		return err
	}
	get := func(key store.Pair) (*towlinev1.Cluster, error) {
		cluster, err := s.get(ctx, key.Cluster)
		if err == nil && !selector.Matches(labels.Set(cluster.GetLabels())) {
			return nil, store.ErrNotFound
		}
		return cluster, err
	}
	return watch[*towlinev1.Cluster]{
		concerns: func(change store.Change) (store.Pair, bool) {
			return store.Pair{Cluster: change.Cluster}, change.Topic == store.TopicCluster && allows(req.GetName(), change.Cluster)
		},
		only: store.Pair{Cluster: req.GetName()},
		list: func(token string) ([]*towlinev1.Cluster, string, error) {
			resp, err := s.ListClusters(ctx, &towlinev1.ListClustersRequest{LabelSelector: req.GetLabelSelector(), PageToken: token})
			return resp.GetClusters(), resp.GetNextPageToken(), err
		},
		get:  get,
		key:  func(cluster *towlinev1.Cluster) store.Pair { return store.Pair{Cluster: cluster.GetName()} },
		stub: func(key store.Pair) *towlinev1.Cluster { return &towlinev1.Cluster{Name: key.Cluster} },
		essence: func(cluster *towlinev1.Cluster) *towlinev1.Cluster {
			cluster = proto.CloneOf(cluster)
			cluster.Status.LastSeenTime = nil
			return cluster
		},
		send: func(kind towlinev1.WatchEventType, cluster *towlinev1.Cluster) error {
			return stream.Send(&towlinev1.WatchClustersResponse{Type: kind, Cluster: cluster})
		},
	}.run(ctx, s.Fleet.Store)
}

func (s *clusters) CreateCluster(ctx context.Context, req *towlinev1.CreateClusterRequest) (*towlinev1.Cluster, error) {
	stored, err := s.Fleet.CreateCluster(ctx, caller(ctx), req)
	return s.view(ctx, stored, err)
}

func (s *clusters) UpdateCluster(ctx context.Context, req *towlinev1.UpdateClusterRequest) (*towlinev1.Cluster, error) {
	stored, err := s.Fleet.UpdateCluster(ctx, caller(ctx), req)
	return s.view(ctx, stored, err)
}

func (s *clusters) BatchUpdateClusters(ctx context.Context, req *towlinev1.BatchUpdateClustersRequest) (*towlinev1.BatchUpdateClustersResponse, error) {
	return s.Fleet.UpdateClusters(ctx, caller(ctx), req)
}

func (s *clusters) ApproveCluster(ctx context.Context, req *towlinev1.ApproveClusterRequest) (*towlinev1.Cluster, error) {
	stored, err := s.Fleet.ApproveCluster(ctx, caller(ctx), req)
	return s.view(ctx, stored, err)
}

func (s *clusters) DeleteCluster(ctx context.Context, req *towlinev1.DeleteClusterRequest) (*towlinev1.DeleteClusterResponse, error) {
	left, err := s.Fleet.DeleteCluster(ctx, caller(ctx), req)
	return &towlinev1.DeleteClusterResponse{LeftDistributions: left}, err
}

func (s *clusters) ListNodes(ctx context.Context, req *towlinev1.ListNodesRequest) (*towlinev1.ListNodesResponse, error) {
	at, selector, err := cursorAndSelector(req, "label_selector", req.GetLabelSelector())
	if err != nil {
		return nil, err
	}
	cluster, err := s.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: req.GetCluster()})
	if err != nil {
		return nil, err
	}
	page, next, err := fill(at, s.Fleet.Store.Nodes(ctx, req.GetCluster(), at.after), (*towlinev1.Node).GetName, func(node *towlinev1.Node) bool {
		return selector.Matches(labels.Set(node.GetLabels()))
	})
	return &towlinev1.ListNodesResponse{Nodes: page, NextPageToken: next, Stale: cluster.GetStatus().GetStale()}, err
}
