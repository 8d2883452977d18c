package web

import (
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Restartable reports whether the newest revision's rollout is complete, which a restart needs.
func (view distributionView) Restartable() bool {
	return view.in(towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE)
}

type restartView struct {
	*towlinev1.Distribution
	Freezes freezeList
}

// restartPage says what a restart would do, and asks.
func (d *Dashboard) restartPage(ctx context.Context, req request) (*page, error) {
	name := req.PathValue("distribution")
	dist, err := d.distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: name})
	if err != nil {
		return nil, err
	}
	dryRun := &towlinev1.RestartRolloutRequest{Distribution: name, Revision: dist.GetRevision(), ValidateOnly: true}
	if _, err := d.rollouts.RestartRollout(ctx, dryRun); err != nil {
		return nil, err
	}
	view := restartView{Distribution: dist}
	if view.Freezes, err = d.freezesOf(ctx, req, name); err != nil {
		return nil, err
	}
	return &page{Title: "Restart " + name, Section: "distributions", layout: "restart", parts: []string{"question"}, data: view}, nil
}

func (d *Dashboard) restart(ctx context.Context, req request, name string, revision int64) error {
	restart := &towlinev1.RestartRolloutRequest{Distribution: name, Revision: revision, IgnoreWindow: req.PostForm.Has("now")}
	_, refused := d.rollouts.RestartRollout(ctx, restart)
	if !isConflict(refused) {
		return refused
	}
	if r, err := d.rollout(ctx, name); err == nil && r.GetRestart() && r.GetRevision() == revision+1 {
		return nil
	}
	return refused
}
