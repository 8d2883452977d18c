package cli

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
)

func (a *app) rolloutCommand() *cobra.Command {
	return group("rollout VERB NAME", "Follow and steer the rollout of a distribution",
		"  towline rollout status shop\n  towline rollout promote shop\n  towline rollout undo shop",
		a.rolloutStatusCommand(), a.rolloutHistoryCommand(), a.rolloutDiffCommand(),
		a.rolloutPauseCommand(), a.rolloutResumeCommand(), a.rolloutPromoteCommand(), a.rolloutUndoCommand(), a.rolloutRestartCommand())
}

// rolloutVerb returns a command about the distribution that its one argument names.
func (a *app) rolloutVerb(verb, short, long, example string, run func(ctx context.Context, name string) error) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NAME", Short: short, Long: short + ".\n\n" + long, Example: example,
		Args: arguments(1, 1), ValidArgsFunction: a.completeDistribution(),
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error { return run(ctx, args[0]) }),
	}
}

// rolloutChange is a call that changes the rollout of a distribution. A revision of zero stands for the newest.
type rolloutChange func(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error)

// rolloutChangeVerb is rolloutVerb for a command that changes a rollout.
func (a *app) rolloutChangeVerb(verb, short, long, example string, call rolloutChange) *cobra.Command {
	var revision int64
	cmd := a.rolloutVerb(verb, short, long, example, func(ctx context.Context, name string) error {
		r, err := call(ctx, name, revision)
		if err != nil {
			return err
		}
		a.say("distribution %s is at %s", name, rolloutState(r))
		return nil
	})
	cmd.Flags().Int64Var(&revision, "if-revision", 0, "do nothing unless this is still the newest revision")
	return cmd
}

func (a *app) rolloutStatusCommand() *cobra.Command {
	var (
		timeout time.Duration
		follow  bool
		format  output
		target  = goalHealthy
	)
	cmd := a.rolloutVerb("status", "Follow a rollout until it ends",
		"It fails if the rollout fails or is rolled back. Without waves, it waits for the\nconnected, active targets to be healthy.",
		"  towline rollout status shop --timeout 1h\n  towline rollout status shop --wait=gate\n"+
			"  towline rollout status shop --watch=false\n  towline rollout status shop -o json",
		func(ctx context.Context, name string) error {
			r, err := a.hub.Rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: name})
			if err != nil {
				return err
			}
			if !follow || format != outputTable {
				return a.printRollout(ctx, r, format)
			}
			return a.awaitRollout(ctx, wait{
				goal: target, name: name, uid: r.GetDistributionUid(), revision: r.GetRevision(), timeout: timeout,
			})
		})
	cmd.Flags().Var(choice[goal]{&target, map[string]goal{"healthy": goalHealthy, "gate": goalGate}}, "wait",
		"gate also succeeds when a manual wave waits to be promoted")
	cmd.Flags().Lookup("wait").NoOptDefVal = "healthy"
	cmd.Flags().BoolVarP(&follow, "watch", "w", true, "follow it; false shows it once")
	cmd.Flags().VarP(choice[output]{&format, structuredOutputs}, "output", "o", "print it once, in this form")
	timeoutFlag(cmd, &timeout)
	return cmd
}

// printRollout prints a rollout once. It returns an error for one that has failed.
func (a *app) printRollout(ctx context.Context, r *towlinev1.Rollout, format output) error {
	var err error
	if format == outputTable {
		_, err = io.WriteString(a.stdout, drawWaves(r, len(r.GetWaves()))+describeFailures(r))
		a.reportLeftOut(ctx, r)
	} else {
		err = a.printMessage(format, r)
	}
	if err != nil {
		return err
	}
	if r.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_ROLLING_BACK {
		return outcomeFailed.errorf("revision %d has failed, and is being rolled back", r.GetRevision())
	}
	return rolloutError(r)
}

func (a *app) rolloutHistoryCommand() *cobra.Command {
	var revision int64
	revisions := a.revisionKind()
	p := printer[*towlinev1.Revision]{app: a, columns: revisions.columns, name: revisions.name}
	cmd := a.rolloutVerb("history", "List a distribution's revisions, how each ended, and where it failed",
		"These are the revisions that undo can go back to.",
		"  towline rollout history shop\n  towline rollout history shop --revision 4",
		func(ctx context.Context, name string) error {
			if revision != 0 {
				return a.printFailures(ctx, name, revision, p.format)
			}
			all, err := seq.Collect(revisions.list(ctx, listFilter{distribution: name}), 0)
			if err != nil {
				return err
			}
			if p.structured() {
				return a.printMessage(p.format, revisions.wrap(all))
			}
			slices.Reverse(all)
			p.columns = columnsOfRevisions(all)
			return p.rows(all)
		})
	cmd.Flags().VarP(choice[output]{&p.format, outputs}, "output", "o", "the form of the list")
	cmd.Flags().Int64Var(&revision, "revision", 0, "list the clusters on which this revision has failed, and why")
	return cmd
}

func (a *app) rolloutPauseCommand() *cobra.Command {
	return a.rolloutChangeVerb("pause", "Give the revision to no more clusters",
		"Those that have it keep it. Those that wait for a window or a dependency do not get it.",
		"  towline rollout pause shop",
		func(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error) {
			return a.hub.Rollouts.PauseRollout(ctx, &towlinev1.PauseRolloutRequest{Distribution: name, Revision: revision})
		})
}

func (a *app) rolloutResumeCommand() *cobra.Command {
	return a.rolloutChangeVerb("resume", "Go on after a pause or a failure",
		"Every cluster gets a new timeout. A revision that was rolled back starts again from the first wave.\n"+
			"The command warns of that.",
		"  towline rollout resume shop", a.resumeRollout)
}

func (a *app) rolloutPromoteCommand() *cobra.Command {
	var force bool
	cmd := a.rolloutChangeVerb("promote", "Start a manual wave",
		"It also skips a wave that has no connected cluster. Anything else needs --force.",
		"  towline rollout promote shop\n  towline rollout promote shop --force",
		func(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error) {
			return a.hub.Rollouts.PromoteRollout(ctx, &towlinev1.PromoteRolloutRequest{Distribution: name, Revision: revision, Force: force})
		})
	cmd.Flags().BoolVar(&force, "force", false, "pass the current wave now, and overlook the clusters that have not passed")
	return cmd
}

func (a *app) rolloutUndoCommand() *cobra.Command {
	req := &towlinev1.UndoRolloutRequest{}
	cmd := a.rolloutChangeVerb("undo", "Go back to the objects of an earlier revision",
		"That makes a new revision, which every target gets at once, whatever the window.\n"+
			"The targets, the dependencies and the rollout settings stay as they are. It waits for freezes.",
		"  towline rollout undo shop\n  towline rollout undo shop --to-revision 4",
		func(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error) {
			req.Distribution = name
			req.Revision = revision
			return a.undoRollout(ctx, req)
		})
	cmd.Flags().Int64Var(&req.ToRevision, "to-revision", 0,
		"the revision to go back to (default: the last that was healthy with other objects)")
	a.pastFreezeFlag(cmd, &req.PastFreezes)
	return a.withYesFlag(cmd)
}
