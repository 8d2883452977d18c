package api

import (
	"context"
	"errors"
	"io"
	"strconv"

	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/labels"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// maxUploadOverhead bounds what an upload spends on its files' names and their number.
const maxUploadOverhead = 8 << 20

type distributions struct {
	towlinev1.UnimplementedDistributionServiceServer
	Config
}

func (s *distributions) get(ctx context.Context, name string) (*towlinev1.Distribution, error) {
	stored, err := visibleDistribution(ctx, s.Fleet.Store, name)
	if err != nil {
		return nil, err
	}
	return fleet.ViewDistribution(ctx, s.Fleet.Store.Reader, stored, scope(ctx))
}

func (s *distributions) GetDistribution(ctx context.Context, req *towlinev1.GetDistributionRequest) (*towlinev1.Distribution, error) {
	dist, err := s.get(ctx, req.GetName())
	return dist, fleet.Missing(err, "distribution", req.GetName())
}

func (s *distributions) ListDistributions(ctx context.Context, req *towlinev1.ListDistributionsRequest) (*towlinev1.ListDistributionsResponse, error) {
	at, selector, err := cursorAndSelector(req, "label_selector", req.GetLabelSelector())
	if err != nil {
		return nil, err
	}
	within := scope(ctx)
	page, next, err := fill(at, s.Fleet.Store.Distributions(ctx, at.after), (*store.Distribution).GetName, func(d *store.Distribution) bool {
		return d.Within(within) && selector.Matches(labels.Set(d.GetLabels()))
	})
	resp := &towlinev1.ListDistributionsResponse{NextPageToken: next}
	for _, stored := range page {
		dist, err := fleet.ViewDistribution(ctx, s.Fleet.Store.Reader, stored, scope(ctx))
		if err != nil {
			return nil, err
		}
		resp.Distributions = append(resp.Distributions, dist)
	}
	return resp, err
}

func (s *distributions) WatchDistributions(req *towlinev1.WatchDistributionsRequest, stream towlinev1.DistributionService_WatchDistributionsServer) error {
	ctx := stream.Context()
	selector, err := selectorOf("label_selector", req.GetLabelSelector())
	if err != nil {
		return err
	}
	get := func(key store.Pair) (*towlinev1.Distribution, error) {
		dist, err := s.get(ctx, key.Distribution)
		if err == nil && !selector.Matches(labels.Set(dist.GetLabels())) {
			return nil, store.ErrNotFound
		}
		return dist, err
	}
	return watch[*towlinev1.Distribution]{
		concerns: func(change store.Change) (store.Pair, bool) {
			return store.Pair{Distribution: change.Distribution}, change.Distribution != "" && allows(req.GetName(), change.Distribution)
		},
		only: store.Pair{Distribution: req.GetName()},
		list: func(token string) ([]*towlinev1.Distribution, string, error) {
			resp, err := s.ListDistributions(ctx, &towlinev1.ListDistributionsRequest{LabelSelector: req.GetLabelSelector(), PageToken: token})
			return resp.GetDistributions(), resp.GetNextPageToken(), err
		},
		get:  get,
		key:  func(dist *towlinev1.Distribution) store.Pair { return store.Pair{Distribution: dist.GetName()} },
		stub: func(key store.Pair) *towlinev1.Distribution { return &towlinev1.Distribution{Name: key.Distribution} },
		send: func(kind towlinev1.WatchEventType, dist *towlinev1.Distribution) error {
			return stream.Send(&towlinev1.WatchDistributionsResponse{Type: kind, Distribution: dist})
		},
	}.run(ctx, s.Fleet.Store)
}

func (s *distributions) ApplyDistribution(ctx context.Context, req *towlinev1.ApplyDistributionRequest) (*towlinev1.ApplyDistributionResponse, error) {
	return s.Fleet.Apply(ctx, auth.User(ctx), req)
}

func (s *distributions) DiffDistribution(req *towlinev1.DiffDistributionRequest, stream towlinev1.DistributionService_DiffDistributionServer) error {
	parts, err := s.Fleet.Diff(stream.Context(), auth.User(stream.Context()), req.GetApply())
	return sendAll(stream.Send, parts, err)
}

func (s *distributions) DiffRevisions(req *towlinev1.DiffRevisionsRequest, stream towlinev1.DistributionService_DiffRevisionsServer) error {
	ctx := stream.Context()
	stored, err := visibleDistribution(ctx, s.Fleet.Store, req.GetDistribution())
	if err != nil {
		return fleet.Missing(err, "distribution", req.GetDistribution())
	}
	parts, err := s.Fleet.DiffRevisions(ctx, scope(ctx), stored, req)
	return sendAll(stream.Send, parts, err)
}

func (s *distributions) RenderDistribution(req *towlinev1.RenderDistributionRequest, stream towlinev1.DistributionService_RenderDistributionServer) error {
	ctx := stream.Context()
	cluster, err := visibleCluster(ctx, s.Fleet.Store, req.GetCluster())
	if err != nil {
		return fleet.Missing(err, "cluster", req.GetCluster())
	}
	var stored *store.Distribution
	if req.GetApply() == nil {
		if stored, err = visibleDistribution(ctx, s.Fleet.Store, req.GetName()); err != nil {
			return fleet.Missing(err, "distribution", req.GetName())
		}
	}
	parts, err := s.Fleet.Render(ctx, auth.User(ctx), cluster.Plan(), stored, req.GetApply())
	return sendAll(stream.Send, parts, err)
}

func sendAll[T any](send func(T) error, parts []T, err error) error {
	for i := 0; i < len(parts) && err == nil; i++ {
		err = send(parts[i])
	}
	return err
}

func (s *distributions) UploadManifests(stream towlinev1.DistributionService_UploadManifestsServer) error {
	var (
		files          []*towlinev1.ManifestFile
		content        *towlinev1.ManifestFile_Data
		size, overhead int
	)
	for {
		piece, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if name := piece.GetName(); name != "" || content == nil {
			content = &towlinev1.ManifestFile_Data{}
			files = append(files, &towlinev1.ManifestFile{Name: name, Content: content})
			overhead += len(name) + 128
		}
		if size += len(piece.GetData()); size > manifest.MaxBytes || overhead > maxUploadOverhead {
			return rpcerr.New(codes.InvalidArgument, towlinev1.ErrorReason_ERROR_REASON_INVALID_MANIFEST, "%v", manifest.ErrTooLarge)
		}
		content.Data = append(content.Data, piece.GetData()...)
	}
	id, err := s.Fleet.Upload(stream.Context(), caller(stream.Context()), files)
	if err != nil {
		return err
	}
	return stream.SendAndClose(&towlinev1.UploadManifestsResponse{UploadId: id})
}

func (s *distributions) DeleteDistribution(ctx context.Context, req *towlinev1.DeleteDistributionRequest) (*towlinev1.DeleteDistributionResponse, error) {
	return s.Fleet.DeleteDistribution(ctx, auth.User(ctx), req)
}

func (s *distributions) ListRevisions(ctx context.Context, req *towlinev1.ListRevisionsRequest) (*towlinev1.ListRevisionsResponse, error) {
	at, below, err := numberedCursor(req, newest)
	if err != nil {
		return nil, err
	}
	if _, err := visibleDistribution(ctx, s.Fleet.Store, req.GetDistribution()); err != nil {
		return nil, fleet.Missing(err, "distribution", req.GetDistribution())
	}
	key := func(revision *towlinev1.Revision) string { return strconv.FormatInt(revision.GetNumber(), 10) }
	page, next, err := fill(at, s.Fleet.Store.Revisions(ctx, req.GetDistribution(), below), key, nil)
	return &towlinev1.ListRevisionsResponse{Revisions: page, NextPageToken: next}, err
}
