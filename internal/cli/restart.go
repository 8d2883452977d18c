package cli

import (
	"context"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func (a *app) rolloutRestartCommand() *cobra.Command {
	var (
		req = &towlinev1.RestartRolloutRequest{}
		w   wait
	)
	cmd := a.rolloutVerb("restart", "Restart a distribution's Deployments, StatefulSets and DaemonSets",
		"That makes a new revision with the same objects, which takes the waves and waits for windows\n"+
			"and freezes. It runs no hook. The rollout of the newest revision must be complete.",
		"  towline rollout restart shop --wait\n  towline rollout restart shop --now --note 'new certificate'",
		func(ctx context.Context, name string) error {
			req.Distribution = name
			return a.restart(ctx, req, w)
		})
	flags := cmd.Flags()
	flags.StringVar(&req.Note, "note", "", "a note for the revision's history")
	flags.BoolVar(&req.IgnoreWindow, "now", false, "do not wait for the rollout's window")
	flags.BoolVar(&req.ValidateOnly, "dry-run", false, "have the hub check everything, and change nothing")
	flags.Int64Var(&req.Revision, "if-revision", 0, "do nothing unless this is still the newest revision")
	a.pastFreezeFlag(cmd, &req.PastFreezes)
	waitFlags(cmd, &w.goal, &w.timeout)
	return cmd
}

func (a *app) restart(ctx context.Context, req *towlinev1.RestartRolloutRequest, w wait) error {
	r, err := a.hub.Rollouts.RestartRollout(ctx, req)
	if err != nil {
		return explainTooOld(err, "restarts")
	}
	verb := "restarts"
	if req.GetValidateOnly() {
		verb = "(dry run) would restart"
	}
	a.say("distribution %s %s as revision %d", req.GetDistribution(), verb, r.GetRevision())
	a.warnOfFreezes(ctx, req.GetPastFreezes(), req.GetDistribution())
	if w.goal == goalNone || req.GetValidateOnly() {
		return nil
	}
	w.name = req.GetDistribution()
	w.uid = r.GetDistributionUid()
	w.revision = r.GetRevision()
	w.pastFreezes = req.GetPastFreezes()
	return a.awaitRollout(ctx, w)
}
