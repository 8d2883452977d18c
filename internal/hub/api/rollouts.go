package api

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/rollouts"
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
	return s.view(ctx, stored, stored.Progress.GetRollout())
}

// view returns a distribution's rollout as the caller sees it.
func (s *rolloutService) view(ctx context.Context, dist *store.Distribution, rollout *towlinev1.Rollout) (*towlinev1.Rollout, error) {
	var err error
	rollout.Message, rollout.NamedClusters, err = s.hideClusters(ctx, rollout.GetMessage(), rollout.GetNamedClusters())
	if err != nil {
		return nil, err
	}
	if rollout.GetRevision() != dist.GetRevision() { // It was only validated, or has been replaced already.
		return rollout, nil
	}
	if rollout.RevisionState, err = rollouts.RevisionState(ctx, s.Store.Reader, dist); err != nil {
		return nil, err
	}
	rollout.Failures, err = s.Store.SummarizeFailures(ctx, dist.GetName(), dist.GetRevision(), scope(ctx))
	return rollout, err
}

// hideClusters returns a message and the clusters that it names, without those that the caller cannot see now.
func (s *rolloutService) hideClusters(ctx context.Context, message string, named []string) (_ string, _ []string, failure error) {
	if !scope(ctx).Confined() {
		return message, named, nil
	}
	existed := creationTimes(ctx, s.Store, visibleCluster, &failure)
	message, named = hideClusters(message, named, func(name string) bool { return existed(name, time.Now()) })
	return message, named, failure
}

// hideInRefusal takes the clusters that the caller cannot see out of a refusal, which may quote a rollout's message.
func (s *rolloutService) hideInRefusal(ctx context.Context, distribution string, refusal error) error {
	dist, err := s.Store.Distribution(ctx, distribution)
	if err != nil {
		return request.LookupError(err, "distribution", distribution)
	}
	message, _, err := s.hideClusters(ctx, status.Convert(refusal).Message(), dist.Progress.GetRollout().GetNamedClusters())
	if err != nil {
		return err
	}
	return status.Error(status.Code(refusal), message)
}

// viewChanged is view for the outcome of a write.
func (s *rolloutService) viewChanged(ctx context.Context, rollout *towlinev1.Rollout, err error) (*towlinev1.Rollout, error) {
	if err != nil {
		return nil, err
	}
	dist, err := s.Store.Distribution(ctx, rollout.GetDistribution())
	if err != nil {
		return nil, request.LookupError(err, "distribution", rollout.GetDistribution())
	}
	return s.view(ctx, dist, rollout)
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
			return only, change.Distribution == only.Distribution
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
	rollout, err := s.Rollouts.Pause(ctx, auth.User(ctx), req)
	return s.viewChanged(ctx, rollout, err)
}

func (s *rolloutService) ResumeRollout(ctx context.Context, req *towlinev1.ResumeRolloutRequest) (*towlinev1.Rollout, error) {
	rollout, err := s.Rollouts.Resume(ctx, auth.User(ctx), req)
	return s.viewChanged(ctx, rollout, err)
}

func (s *rolloutService) PromoteRollout(ctx context.Context, req *towlinev1.PromoteRolloutRequest) (*towlinev1.Rollout, error) {
	rollout, err := s.Rollouts.Promote(ctx, auth.User(ctx), req)
	if status.Code(err) == codes.FailedPrecondition && scope(ctx).Confined() {
		return nil, s.hideInRefusal(ctx, req.GetDistribution(), err)
	}
	return s.viewChanged(ctx, rollout, err)
}

func (s *rolloutService) UndoRollout(ctx context.Context, req *towlinev1.UndoRolloutRequest) (*towlinev1.Rollout, error) {
	rollout, err := s.Distributions.Undo(ctx, auth.User(ctx), req)
	return s.viewChanged(ctx, rollout, err)
}

func (s *rolloutService) RestartRollout(ctx context.Context, req *towlinev1.RestartRolloutRequest) (*towlinev1.Rollout, error) {
	rollout, err := s.Distributions.Restart(ctx, auth.User(ctx), req)
	return s.viewChanged(ctx, rollout, err)
}
