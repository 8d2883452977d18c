package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/client"
)

// retryGrace outlasts an agent's longest wait between tries.
const retryGrace = 35 * time.Second

const applyHelp = `Create or change a distribution: a set of objects, and the clusters that should have it.

The files are the whole set. Objects that an earlier revision had, and these lack,
are pruned. A folder is read with all that is below it.

` + setHelp + "\n\n" + fileHelp

// applyOptions is the flags of apply.
type applyOptions struct {
	*distributionInput
	goal    goal
	timeout time.Duration
}

// wait returns what the flags say of the wait after an apply.
func (o *applyOptions) wait() wait {
	return wait{goal: o.goal, timeout: o.timeout, pastFreezes: o.req.GetPastFreezes()}
}

func (a *app) applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply [NAME] (-f PATH | -k DIR)",
		Short: "Create or change a distribution, or a set of distributions and clusters",
		Long:  applyHelp,
		Example: `  towline apply shop -f manifests/ -n shop --cluster-selector env=prod --wait
  towline apply edge -k overlays/edge --all-clusters
  towline apply -f distribution.yaml --wait=applied
  towline apply -f fleet/ --prune -l repo=fleet --source-revision HEAD --wait=gate`,
		Args: arguments(0, 1),
	}
	flags := cmd.Flags()
	input := newPlanInput(flags)
	o := &applyOptions{distributionInput: input.distributionInput}
	a.reportFlag(cmd, planOutputs)
	flags.StringVar(&o.req.Note, "note", "", "a note for the revision's history")
	flags.BoolVar(&o.req.IgnoreWindow, "now", false, "do not wait for the rollout's window")
	flags.BoolVar(&o.req.ValidateOnly, "dry-run", false, "have the hub check everything, and change nothing")
	a.pastFreezeFlag(cmd, &o.req.PastFreezes)
	waitFlags(cmd, &o.goal, &o.timeout)
	cmd.RunE = a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		// In `--wait healthy`, the word would be taken for the distribution's name.
		if len(args) == 1 && o.goal != goalNone && waitGoals[args[0]] != goalNone && !o.hasTargets() {
			return usage(cmd, "write it as --wait=%s", args[0])
		}
		if err := input.check(cmd, args); err != nil {
			return err
		}
		a.report.dryRun = o.req.GetValidateOnly()
		set, result, err := input.sendSet(a, cmd, args, a.hub.ApplySet)
		if errors.Is(err, errNoSet) {
			return input.sendOne(a, cmd, args, func() error { return a.apply(ctx, o) })
		}
		if err != nil {
			return err
		}
		return a.finishSet(ctx, o, set, result)
	})
	return cmd
}

func (a *app) apply(ctx context.Context, o *applyOptions) error {
	resp, err := a.hub.Apply(ctx, o.req)
	if err != nil {
		return err
	}
	dist := resp.GetDistribution()
	verb := "unchanged at"
	if resp.GetNewRevision() {
		verb = "is now at"
	}
	if o.req.GetValidateOnly() {
		verb = "(dry run) would be at"
	}
	a.say("distribution %s %s revision %d: %s for %s", dist.GetName(), verb, dist.GetRevision(),
		text.Count(dist.GetObjectCount(), "object"), text.Count(resp.GetTargetCount(), "cluster"))
	if removed := resp.GetRemovedClusters(); len(removed) > 0 {
		a.say("it comes off %s", strings.Join(removed, ", "))
	}
	if count := resp.GetHastenedCount(); count > 0 {
		a.say("what waited for the window goes out now, to %s", text.Count(count, "cluster"))
	}
	a.warn(resp.GetWarnings()...)
	result := appliedResult(resp)
	a.report.plan = planOfOne(&client.DistributionResult{DistributionResult: result})
	if o.goal == goalNone || o.req.GetValidateOnly() {
		a.warnOfSiteFreezes(ctx, changedDistributions(a.report.plan)...) // A wait names them itself.
		return nil
	}
	end := a.awaitApplied(ctx, result, o.wait())
	a.report.waits = map[string]waitResult{result.GetName(): end}
	return end.err
}

// appliedResult returns the answer about one distribution in the form that a set's has.
func appliedResult(resp *towlinev1.ApplyDistributionResponse) *towlinev1.DistributionResult {
	dist := resp.GetDistribution()
	action := actionUnchanged
	switch {
	case resp.GetNewRevision() && dist.GetRevision() == 1:
		action = actionAdd
	case resp.GetNewRevision(), len(resp.GetRemovedClusters()) > 0, resp.GetHastenedCount() > 0:
		action = actionChange
	}
	return &towlinev1.DistributionResult{
		Name: dist.GetName(), Uid: dist.GetUid(), Action: action, Revision: dist.GetRevision(), NewRevision: resp.GetNewRevision(),
		ObjectCount: dist.GetObjectCount(), TargetCount: resp.GetTargetCount(), LostClusters: resp.GetRemovedClusters(),
		HasRollout: dist.GetSpec().GetRollout() != nil,
	}
}

func planOfOne(d *client.DistributionResult) *client.SetResult {
	return &client.SetResult{
		Summary: &towlinev1.SetSummary{Changed: d.GetAction() != actionUnchanged}, Distributions: []*client.DistributionResult{d},
	}
}
