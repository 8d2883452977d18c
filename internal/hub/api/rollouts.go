package api

import (
	"cmp"
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
)

type rollouts struct {
	towlinev1.UnimplementedRolloutServiceServer
	Config
}

func (s *rollouts) get(ctx context.Context, name string) (*towlinev1.Rollout, error) {
	stored, err := visibleDistribution(ctx, s.Fleet.Store, name)
	if err != nil || stored.GetDeleteTime() != nil {
		return nil, cmp.Or(err, store.ErrNotFound)
	}
	return stored.Progress.GetRollout(), nil
}

func (s *rollouts) GetRollout(ctx context.Context, req *towlinev1.GetRolloutRequest) (*towlinev1.Rollout, error) {
	rollout, err := s.get(ctx, req.GetDistribution())
	return rollout, fleet.Missing(err, "distribution", req.GetDistribution())
}

func (s *rollouts) WatchRollout(req *towlinev1.WatchRolloutRequest, stream towlinev1.RolloutService_WatchRolloutServer) error {
	ctx, only := stream.Context(), store.Pair{Distribution: req.GetDistribution()}
	if err := fleet.CheckName("distribution", "distribution", only.Distribution); err != nil {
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
	}.run(ctx, s.Fleet.Store)
}

func (s *rollouts) PauseRollout(ctx context.Context, req *towlinev1.PauseRolloutRequest) (*towlinev1.Rollout, error) {
	return s.Fleet.PauseRollout(ctx, auth.User(ctx), req)
}

func (s *rollouts) ResumeRollout(ctx context.Context, req *towlinev1.ResumeRolloutRequest) (*towlinev1.Rollout, error) {
	return s.Fleet.ResumeRollout(ctx, auth.User(ctx), req)
}

func (s *rollouts) PromoteRollout(ctx context.Context, req *towlinev1.PromoteRolloutRequest) (*towlinev1.Rollout, error) {
	return s.Fleet.PromoteRollout(ctx, auth.User(ctx), req)
}

func (s *rollouts) UndoRollout(ctx context.Context, req *towlinev1.UndoRolloutRequest) (*towlinev1.Rollout, error) {
	return s.Fleet.UndoRollout(ctx, auth.User(ctx), req)
}
