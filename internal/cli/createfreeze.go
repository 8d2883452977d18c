package cli

import (
	"context"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // Times name zones, and a user's machine may have no zone database.

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
	"github.com/towline-io/towline/internal/text/moment"
)

const createFreezeHelp = `Keep clusters on what they have. Drift repair goes on.

Revisions, undo, removals, values and secrets wait until the freeze ends or is deleted.
With one --distribution and --revision it is a pin: the clusters move to that revision,
and stay there. An operator's freeze must end within seven days.

--from and --until take:

  4h, 3d                          that long from now
  2030-11-29                      a whole day: --from starts with it, and --until includes it
  "2030-11-29 18:00"              a time in this machine's zone
  "2030-11-29 18:00 Europe/Oslo"  a time, or a date, in that zone
  2030-11-29T18:00:00Z            RFC 3339

A freeze starts and ends at the same moment on all of its clusters, whatever their zones.`

// futureTime is a flag for a time, or for how long from now. It is nil until it is set.
type futureTime struct {
	value **timestamppb.Timestamp
	parse func(string, time.Time) (time.Time, error)
}

func (futureTime) Type() string   { return "time" }
func (futureTime) String() string { return "" }

func (f futureTime) Set(s string) error {
	t, err := f.parse(s, time.Now())
	if err != nil {
		return err
	}
	*f.value = timestamppb.New(t)
	return nil
}

func (a *app) createFreezeCommand() *cobra.Command {
	freeze := &towlinev1.Freeze{Targets: &towlinev1.Targets{}}
	req := &towlinev1.CreateFreezeRequest{Freeze: freeze}
	var format output
	cmd := &cobra.Command{
		Use:   "freeze NAME (--cluster NAME... | --cluster-selector SELECTOR | --all-clusters) --reason TEXT",
		Short: "Keep clusters on what they have, or pin them to a revision", Long: createFreezeHelp,
		Example: `  towline create freeze stocktake --cluster shop-1 --reason Stocktaking --until 4h
  towline create freeze black-friday --cluster-selector env=prod --reason 'Peak trade' --from 2030-11-28 --until 2030-12-02
  towline create freeze old-tills --cluster shop-7 --distribution till --revision 12 --reason 'Old scanners'`,
		Args: arguments(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkFreezeFlags(cmd, freeze) },
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error {
			freeze.Name = args[0]
			return a.createFreeze(ctx, req, format)
		}),
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&freeze.Targets.ClusterNames, "cluster", nil, "freeze this cluster; can be repeated")
	flags.StringVar(&freeze.Targets.ClusterSelector, "cluster-selector", "", "freeze the clusters whose labels match, as in env=prod")
	flags.BoolVar(&freeze.Targets.AllClusters, "all-clusters", false, "freeze every cluster, also those that join later")
	flags.StringSliceVar(&freeze.Distributions, "distribution", nil, "freeze only this distribution; can be repeated")
	flags.Int64Var(&freeze.Revision, "revision", 0, "pin the one --distribution to this revision")
	flags.StringVar(&freeze.Reason, "reason", "", "why, for whoever finds a release waiting")
	flags.Var(futureTime{&freeze.StartTime, moment.ParseStart}, "from", "when it starts (default: now)")
	flags.Var(futureTime{&freeze.EndTime, moment.ParseEnd}, "until", "when it ends (default: when it is deleted)")
	flags.BoolVar(&req.ValidateOnly, "dry-run", false, "have the hub check everything, and change nothing")
	flags.VarP(choice[output]{&format, structuredOutputs}, "output", "o", "also print the freeze, in this form")
	completeFlag(cmd, "cluster", a.completeCluster())
	completeFlag(cmd, "distribution", a.completeDistribution())
	return cmd
}

// checkFreezeFlags refuses what is best said in terms of flags. The hub checks the rest.
func checkFreezeFlags(cmd *cobra.Command, f *towlinev1.Freeze) error {
	targets := f.GetTargets()
	given := []bool{len(targets.GetClusterNames()) > 0, strings.TrimSpace(targets.GetClusterSelector()) != "", targets.GetAllClusters()}
	given = slices.DeleteFunc(given, func(isGiven bool) bool { return !isGiven })
	switch {
	case len(given) != 1:
		return usage(cmd, "say which clusters, with exactly one of --cluster, --cluster-selector and --all-clusters")
	case strings.TrimSpace(f.GetReason()) == "":
		return usage(cmd, `say why, as in --reason "Black Friday"`)
	case cmd.Flags().Changed("distribution") && len(f.GetDistributions()) == 0: // An unset shell variable must not freeze them all.
		return usage(cmd, "--distribution is empty; name one, or leave it out to freeze them all")
	case cmd.Flags().Changed("revision") && (f.GetRevision() < 1 || len(f.GetDistributions()) != 1):
		return usage(cmd, "a pin needs one distribution and one of its revisions, as in --distribution shop --revision 4")
	}
	return checkFreezeTimes(cmd, f)
}

func checkFreezeTimes(cmd *cobra.Command, f *towlinev1.Freeze) error {
	if f.GetEndTime() == nil {
		return nil
	}
	start, end := f.GetStartTime().AsTime(), f.GetEndTime().AsTime()
	switch {
	case !end.After(time.Now()):
		return usage(cmd, "--until is %s, which is in the past; give a later time, as in --until 4h", localTime(f.GetEndTime()))
	case f.GetStartTime() != nil && !end.After(start):
		return usage(cmd, "--until is %s, which is not after --from, %s; a duration counts from now, as in --from 1d --until 3d",
			localTime(f.GetEndTime()), localTime(f.GetStartTime()))
	}
	return nil
}

// createFreeze also says how the times were understood.
func (a *app) createFreeze(ctx context.Context, req *towlinev1.CreateFreezeRequest, format output) error {
	resp, err := a.hub.Freezes.CreateFreeze(ctx, req)
	if err != nil {
		return explainTooOld(err, "freezes")
	}
	f := resp.GetFreeze()
	done := "created"
	if req.GetValidateOnly() {
		done = "(dry run) would be created"
	}
	a.say("freeze %s %s for %s; distributions: %s",
		f.GetName(), done, text.Count(f.GetClusterCount(), "cluster"), display.FreezeDistributions(f))
	start := "now"
	if f.GetState() == towlinev1.FreezeState_FREEZE_STATE_SCHEDULED {
		start = localTime(f.GetStartTime())
	}
	a.say("it lasts from %s %s", start, display.FreezeEnd(f, time.Local))
	a.warn(resp.GetWarnings()...)
	if format == outputTable {
		return nil
	}
	return a.printMessage(format, f)
}

func localTime(t *timestamppb.Timestamp) string { return display.Exactly(t, time.Local) }
