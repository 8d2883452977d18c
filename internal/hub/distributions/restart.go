package distributions

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/text"
)

// Restart makes a new revision with the objects of the newest, which has agents restart their workloads.
func (s *Service) Restart(
	ctx context.Context, user *towlinev1.User, req *towlinev1.RestartRolloutRequest,
) (rollout *towlinev1.Rollout, err error) {
	if err := CheckNote(req.GetNote()); err != nil {
		return nil, err
	}
	err = s.db.UpdateWith(ctx, txn.Options{Author: user.GetName(), DryRun: req.GetValidateOnly()}, func(tx *txn.Tx) (err error) {
		rollout, err = s.restart(ctx, tx, user, req)
		return err
	})
	return rollout, err
}

func (s *Service) restart(
	ctx context.Context, tx *txn.Tx, user *towlinev1.User, req *towlinev1.RestartRolloutRequest,
) (*towlinev1.Rollout, error) {
	dist, err := rollouts.Find(ctx, tx, user, req)
	if err != nil {
		return nil, err
	}
	if err := checkCanRestart(dist); err != nil {
		return nil, err
	}
	objects, err := s.content.Blobs(ctx, tx.Reader).Load(dist)
	if err != nil {
		return nil, err
	}
	apply := &towlinev1.ApplyDistributionRequest{
		Name:         dist.GetName(),
		Labels:       dist.GetLabels(),
		Spec:         dist.GetSpec(),
		Note:         req.GetNote(),
		IgnoreWindow: req.GetIgnoreWindow(),
		PastFreezes:  req.GetPastFreezes(),
	}
	d := draftOf(user, apply, dist, objects)
	d.kind = restartDraft
	d.undecided = delivery.Leave // A cluster that is Held may have other objects, which a restart must not replace.
	if err := d.checkTeam(user); err != nil {
		return nil, err
	}
	if _, err := s.commit(ctx, tx, d, rollouts.Options{IgnoreWindow: req.GetIgnoreWindow()}); err != nil {
		return nil, err
	}
	return d.after.Progress.GetRollout(), nil
}

func checkCanRestart(dist *store.Distribution) error {
	name := dist.GetName()
	if name == install.AgentName {
		return status.Errorf(codes.FailedPrecondition, "%s only upgrades agents, and has no workload to restart", name)
	}
	if state := dist.Progress.GetRollout().GetState(); state != towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE {
		return status.Errorf(codes.FailedPrecondition,
			"a restart needs a complete rollout, and that of revision %d is %s; see `towline rollout status %s`",
			dist.GetRevision(), text.Words(state), name)
	}
	return nil
}

// setLastRestart says which restart a draft's new revision carries. As a rule that is the last. An undo calls off one
// that has not been through its waves, or that would reach every cluster at once. Any revision calls off one that was rolled back.
func (d *draft) setLastRestart(ctx context.Context, db store.Reader) error {
	if d.kind == restartDraft {
		d.after.LastRestart = d.after.GetRevision()
		return nil
	}
	rollout := d.before.Progress.GetRollout()
	unfinished := d.before.GetLastRestart() > rollout.GetCompletedRevision()
	rolledBack := rollout.GetRestart() && plan.GivenUp(d.before.Progress)
	if !unfinished || d.kind != undoDraft && !rolledBack {
		return nil
	}
	completed, err := content.ReadRevision(ctx, db, d.before, rollout.GetCompletedRevision())
	if err != nil {
		return err
	}
	d.after.LastRestart = completed.GetLastRestart()
	return nil
}
