package web

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// These pages ask before something that cannot be taken back. They are not live, so what is confirmed is what was shown.

// typedName is the field in which the user types the name of what they act on.
const typedName = "confirm"

// checkTypedName refuses a form that has asked for a name, and was given another.
func (req request) checkTypedName(name string) error {
	if req.PostForm.Has(typedName) && !strings.EqualFold(req.get(typedName), name) {
		return status.Errorf(codes.InvalidArgument, "you typed %.64q, and not %.64q, so nothing was done", req.get(typedName), name)
	}
	return nil
}

// gateOf returns the wave that a rollout waits to be promoted at, or nil.
func gateOf(r *towlinev1.Rollout) *towlinev1.WaveStatus {
	promotable := slices.Contains([]string{protocol.ReasonPromotion, protocol.ReasonOffline, protocol.ReasonFreeze}, r.GetReason())
	if !promotable || r.GetState() != towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING || int(r.GetCurrentWave()) >= len(r.GetWaves()) {
		return nil
	}
	return r.GetWaves()[r.GetCurrentWave()]
}

// rolloutQuestion returns the builder of a page that asks about a rollout. Its layout is named for the verb.
func (d *Dashboard) rolloutQuestion(verb string) builder {
	return func(ctx context.Context, req request) (*page, error) {
		r, err := d.rollout(ctx, req.PathValue("distribution"))
		if err != nil {
			return nil, err
		}
		title := capital(verb) + " " + r.GetDistribution()
		return &page{Title: title, Section: "distributions", layout: verb, parts: []string{"question"}, data: r}, nil
	}
}

type approvalView struct {
	*towlinev1.Cluster
	// Next is the page that the user came from.
	Next string
}

func (d *Dashboard) approvalPage(ctx context.Context, req request) (*page, error) {
	cluster, err := d.clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: req.PathValue("cluster")})
	if err != nil {
		return nil, err
	}
	return &page{
		Title: "Approve " + cluster.GetName(), Section: "fleet", layout: "approve",
		parts: []string{"question"},
		data:  approvalView{cluster, localPath(req.get("next"))},
	}, nil
}
