package api

import (
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
)

type rolloutService struct {
	towlinev1.UnimplementedRolloutServiceServer
	Config
}

func (s *rolloutService) get(ctx context.Context, name string) (*towlinev1.Rollout, error) {
	stored, err := visibleDistribution(ctx, s.Store, name)
	if err != nil {
		return nil, err
	}
	if stored.GetDeleteTime() != nil {
		return nil, store.ErrNotFound
	}
	return stored.Progress.GetRollout(), nil
}

func (s *rolloutService) GetRollout(ctx context.Context, req *towlinev1.GetRolloutRequest) (*towlinev1.Rollout, error) {
	rollout, err := s.get(ctx, req.GetDistribution())
	return rollout, request.LookupError(err, "distribution", req.GetDistribution())
}

func (s *rolloutService) WatchRollout(req *towlinev1.WatchRolloutRequest, stream towlinev1.RolloutService_WatchRolloutServer) error {
	ctx, only := stream.Context(), store.Pair{Distribution: req.GetDistribution()}
	if err := request.CheckName("distribution", "distribution", only.Distribution); err != nil {
		return err
	}
	return watch[*towlinev1.Rollout]{
		concerns: func(change store.Change) (store.Pair, bool) {
			return only, change.Topic == store.TopicDistribution && change.Distribution == only.Distribution
		},
		only: only,
		get:  func(store.Pair) (*towlinev1.Rollout, error) { return s.get(ctx, only.Distribution) },
		key:  func(*towlinev1.Rollout) store.Pair { return only },
		stub: func(store.Pair) *towlinev1.Rollout { return &towlinev1.Rollout{Distribution: only.Distribution} },
		send: func(kind towlinev1.WatchEventType, rollout *towlinev1.Rollout) error {
			return stream.Send(&towlinev1.WatchRolloutResponse{Type: kind, Rollout: rollout})
		},
	}.run(ctx, s.Store)
}

func (s *rolloutService) PauseRollout(ctx context.Context, req *towlinev1.PauseRolloutRequest) (*towlinev1.Rollout, error) {
	return s.Rollouts.Pause(ctx, auth.User(ctx), req)
}

func (s *rolloutService) ResumeRollout(ctx context.Context, req *towlinev1.ResumeRolloutRequest) (*towlinev1.Rollout, error) {
	return s.Rollouts.Resume(ctx, auth.User(ctx), req)
}

func (s *rolloutService) PromoteRollout(ctx context.Context, req *towlinev1.PromoteRolloutRequest) (*towlinev1.Rollout, error) {
	return s.Rollouts.Promote(ctx, auth.User(ctx), req)
}

func (s *rolloutService) UndoRollout(ctx context.Context, req *towlinev1.UndoRolloutRequest) (*towlinev1.Rollout, error) {
	return s.Distributions.Undo(ctx, auth.User(ctx), req)
}
