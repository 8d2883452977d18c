package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
)

func (a *app) rolloutCommand() *cobra.Command {
	return group("rollout VERB NAME", "Follow and steer the rollout of a distribution",
		"  towline rollout status shop\n  towline rollout promote shop\n  towline rollout undo shop",
		a.rolloutStatusCommand(), a.rolloutHistoryCommand(), a.rolloutDiffCommand(), a.rolloutPauseCommand(), a.rolloutResumeCommand(), a.rolloutPromoteCommand(), a.rolloutUndoCommand())
}

// rolloutVerb returns a command about the distribution that its one argument names.
func (a *app) rolloutVerb(verb, short, long, example string, run func(ctx context.Context, name string) error) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NAME", Short: short, Long: short + ".\n\n" + long, Example: example, Args: arguments(1, 1), ValidArgsFunction: a.completeDistribution(),
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error { return run(ctx, args[0]) }),
	}
}

// steerVerb is rolloutVerb for a command that changes a rollout.
func (a *app) steerVerb(verb, short, long, example string, call func(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error)) *cobra.Command {
	var revision int64
	cmd := a.rolloutVerb(verb, short, long, example, func(ctx context.Context, name string) error {
		r, err := call(ctx, name, revision)
		if err == nil {
			a.say("distribution %s is at %s", name, rolloutState(r))
		}
		return err
	})
	cmd.Flags().Int64Var(&revision, "if-revision", 0, "do nothing unless this is still the newest revision")
	return cmd
}

func (a *app) rolloutStatusCommand() *cobra.Command {
	var (
		w      = wait{goal: goalHealthy}
		follow bool
		format output
	)
	cmd := a.rolloutVerb("status", "Follow a rollout until it ends",
		"It fails if the rollout fails or is rolled back. Without waves, it waits for the\nconnected, active targets to be healthy.",
		"  towline rollout status shop --timeout 1h\n  towline rollout status shop --watch=false\n  towline rollout status shop -o json",
		func(ctx context.Context, name string) error {
			r, err := a.hub.Rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: name})
			switch {
			case err != nil:
				return err
			case format != outputTable:
				err = a.printMessage(format, r)
			case !follow:
				_, err = io.WriteString(a.stdout, drawWaves(r, len(r.GetWaves())))
			default:
				w.name, w.uid, w.revision = name, r.GetDistributionUid(), r.GetRevision()
				return a.awaitRollout(ctx, w)
			}
			if r.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_ROLLING_BACK {
				return cmp.Or(err, fmt.Errorf("revision %d has failed, and is being rolled back", r.GetRevision()))
			}
			return cmp.Or(err, rolloutError(r))
		})
	cmd.Flags().BoolVarP(&follow, "watch", "w", true, "follow it; false shows it once")
	cmd.Flags().VarP(choice[output]{&format, map[string]output{"json": outputJSON, "yaml": outputYAML}}, "output", "o", "print it once, in this form")
	timeoutFlag(cmd, &w.timeout)
	return cmd
}

func (a *app) rolloutHistoryCommand() *cobra.Command {
	revisions := a.revisionKind()
	p := printer[*towlinev1.Revision]{app: a, columns: revisions.columns, name: revisions.name}
	cmd := a.rolloutVerb("history", "List a distribution's revisions, and how their rollouts went", "These are the revisions that undo can go back to.",
		"  towline rollout history shop", func(ctx context.Context, name string) error {
			all, err := seq.Collect(revisions.list(ctx, query{distribution: name}), 0)
			if err != nil {
				return err
			} else if p.structured() {
				return a.printMessage(p.format, revisions.wrap(all))
			}
			slices.Reverse(all)
			return p.rows(all)
		})
	cmd.Flags().VarP(choice[output]{&p.format, outputs}, "output", "o", "the form of the list")
	return cmd
}

func (a *app) rolloutPauseCommand() *cobra.Command {
	return a.steerVerb("pause", "Give the revision to no more clusters", "Those that have it keep it. Those that wait for a window or a dependency do not get it.",
		"  towline rollout pause shop", func(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error) {
			return a.hub.Rollouts.PauseRollout(ctx, &towlinev1.PauseRolloutRequest{Distribution: name, Revision: revision})
		})
}

func (a *app) rolloutResumeCommand() *cobra.Command {
	return a.steerVerb("resume", "Go on after a pause or a failure", "Every cluster gets a new timeout. A revision that was rolled back starts again from the first wave.",
		"  towline rollout resume shop", func(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error) {
			return a.hub.Rollouts.ResumeRollout(ctx, &towlinev1.ResumeRolloutRequest{Distribution: name, Revision: revision})
		})
}

func (a *app) rolloutPromoteCommand() *cobra.Command {
	var force bool
	cmd := a.steerVerb("promote", "Start a manual wave", "It also passes over a wave that has no connected cluster. Anything else needs --force.",
		"  towline rollout promote shop\n  towline rollout promote shop --force", func(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error) {
			return a.hub.Rollouts.PromoteRollout(ctx, &towlinev1.PromoteRolloutRequest{Distribution: name, Revision: revision, Force: force})
		})
	cmd.Flags().BoolVar(&force, "force", false, "pass the current wave now, and overlook the clusters that have not passed")
	return cmd
}

func (a *app) rolloutUndoCommand() *cobra.Command {
	var to int64
	cmd := a.steerVerb("undo", "Go back to the objects of an earlier revision",
		"That makes a new revision, which every target gets at once, whatever the window.\nThe targets, the dependencies and the rollout settings stay as they are.",
		"  towline rollout undo shop\n  towline rollout undo shop --to-revision 4", func(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error) {
			if err := a.confirm(ctx, "Take every cluster of "+name+" back at once?"); err != nil {
				return nil, err
			}
			return a.hub.Rollouts.UndoRollout(ctx, &towlinev1.UndoRolloutRequest{Distribution: name, Revision: revision, ToRevision: to})
		})
	cmd.Flags().Int64Var(&to, "to-revision", 0, "the revision to go back to (default: the last that completed with other objects)")
	return a.asks(cmd)
}
