package web

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text/display"
)

// A form may be sent twice, as by a double click. The API refuses the second, and the user is then shown
// the page that the first led to: what they asked for has been done.

// steer does nothing unless the revision that the user saw is still the newest.
func (d *Dashboard) steer(ctx context.Context, _ http.ResponseWriter, req request) error {
	name := req.PathValue("distribution")
	revision, err := req.number("revision")
	if err != nil {
		return err
	}
	if err := req.checkTypedName(name); err != nil {
		return err
	}
	switch req.PathValue("verb") {
	case "pause":
		_, err = d.rollouts.PauseRollout(ctx, &towlinev1.PauseRolloutRequest{Distribution: name, Revision: revision})
		return err
	case "resume":
		return d.resume(ctx, req, name, revision)
	case "promote":
		gate := &towlinev1.PromoteRolloutRequest{Distribution: name, Revision: revision, Wave: req.get("wave"), Reason: req.get("reason")}
		return d.promote(ctx, gate)
	case "undo":
		return d.undo(ctx, req, name, revision)
	case "restart":
		return d.restart(ctx, req, name, revision)
	}
	return status.Error(codes.NotFound, "a rollout can be paused, resumed, promoted, undone or restarted")
}

func (d *Dashboard) rollout(ctx context.Context, name string) (*towlinev1.Rollout, error) {
	return d.rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: name})
}

// isConflict reports whether the API has refused a call because of the state that things are in.
func isConflict(err error) bool {
	return status.Code(err) == codes.Aborted || status.Code(err) == codes.FailedPrecondition
}

func (d *Dashboard) resume(ctx context.Context, req request, name string, revision int64) error {
	r, err := d.rollout(ctx, name)
	if err != nil {
		return err
	}
	if display.RetryWarning(r) != "" && !req.PostForm.Has(typedName) {
		return status.Error(codes.Aborted, "the revision has been rolled back since that page was shown; look at it again")
	}
	_, err = d.rollouts.ResumeRollout(ctx, &towlinev1.ResumeRolloutRequest{Distribution: name, Revision: revision})
	if isConflict(err) && r.GetRevision() == revision && r.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE {
		return nil
	}
	return err
}

func (d *Dashboard) promote(ctx context.Context, gate *towlinev1.PromoteRolloutRequest) error {
	_, refused := d.rollouts.PromoteRollout(ctx, gate)
	if !isConflict(refused) {
		return refused
	}
	if r, err := d.rollout(ctx, gate.GetDistribution()); err == nil && isPast(r, gate) {
		return nil
	}
	return refused
}

// isPast reports whether a rollout has gone through a gate.
func isPast(r *towlinev1.Rollout, gate *towlinev1.PromoteRolloutRequest) bool {
	wave := slices.IndexFunc(r.GetWaves(), func(w *towlinev1.WaveStatus) bool { return w.GetName() == gate.GetWave() })
	switch {
	case r.GetRevision() != gate.GetRevision() || wave < 0:
		return false
	case r.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE || wave < int(r.GetCurrentWave()):
		return true
	}
	started := r.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING && r.GetReason() != protocol.ReasonPromotion
	return wave == int(r.GetCurrentWave()) && gate.GetReason() == protocol.ReasonPromotion && started
}

func (d *Dashboard) undo(ctx context.Context, req request, name string, revision int64) error {
	to, err := req.number("to")
	if err != nil {
		return err
	}
	_, refused := d.rollouts.UndoRollout(ctx, &towlinev1.UndoRolloutRequest{Distribution: name, Revision: revision, ToRevision: to})
	if !isConflict(refused) {
		return refused
	}
	revisions, err := d.revisionsByNumber(ctx, name)
	if err != nil {
		return refused
	}
	isNewest := revisions[revision+2] == nil
	if isNewest && revisions[revision+1].GetNote() == fmt.Sprint("undo: back to revision ", to) {
		return nil
	}
	return refused
}

func (d *Dashboard) approve(ctx context.Context, _ http.ResponseWriter, req request) error {
	name := req.PathValue("cluster")
	if err := req.checkTypedName(name); err != nil {
		return err
	}
	_, err := d.clusters.ApproveCluster(ctx, &towlinev1.ApproveClusterRequest{Name: name, Etag: req.get("etag")})
	if rpcerr.Reason(err) != towlinev1.ErrorReason_ERROR_REASON_ETAG_MISMATCH {
		return err
	}
	cluster, err := d.clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: name})
	if err != nil || cluster.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_PENDING {
		return err
	}
	return status.Error(codes.Aborted, "the cluster has changed since that page was shown; look at it again")
}
