package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/client"
)

// errDiffers ends a diff that has found something. It is no failure, so nothing is said.
var errDiffers = errors.New("there are differences")

// The codes that a terminal colours text by.
const (
	bold   = "1"
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

// lineColours has the colour of a hunk's line, by its first character.
var lineColours = map[byte]string{'+': green, '-': red, '@': cyan}

const overrulesHeld = "overrules what is Held, which the hub cannot show, on"

func (a *app) diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [NAME] (-f PATH | -k DIR)",
		Short: "Show what an apply would change",
		Long: `Show what an apply would change, for each group of clusters that get the same change.

It takes apply's input, compares with what the hub has, and changes nothing, so
a viewer may run it. The values of Secrets are hidden. The exit code is 0 if nothing
would change, 1 if something would, and 2 if it fails.

` + setHelp + `

With --live it compares with the one cluster that --cluster names, by dry runs there.
It shows what would be added, changed, adopted, recreated, pruned or refused, and
whose pods would restart. That needs the role editor, and goes through the tunnel as you.`,
		Example: `  towline diff -f distribution.yaml
  towline diff -f fleet/ --prune -l repo=fleet -o markdown
  towline diff shop -k overlays/prod -n shop --cluster-selector env=prod
  towline diff -f distribution.yaml --live --cluster shop-1`,
		Args: arguments(0, 1),
	}
	input := newPlanInput(cmd.Flags())
	newWriter := a.colourFlag(cmd)
	a.reportFlag(cmd, planOutputs)
	live := cmd.Flags().Bool("live", false, "compare with the cluster that --cluster names, and not with what the hub has")
	cmd.RunE = a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		if err := input.check(cmd, args); err != nil {
			return err
		}
		if *live {
			return a.diffLive(cmd, args, input, newWriter())
		}
		input.skipEncrypted = true
		a.report.dryRun = true
		_, plan, err := input.sendSet(a, cmd, args, a.hub.DiffSet)
		if errors.Is(err, errNoSet) {
			return input.sendOne(a, cmd, args, func() error { return a.diffOne(ctx, input.req, newWriter()) })
		}
		if err != nil {
			return err
		}
		err = a.diffSet(plan, newWriter())
		a.warnOfFreezes(ctx, nil, changedDistributions(plan)...)
		return err
	})
	return cmd
}

func (a *app) diffOne(ctx context.Context, req *towlinev1.ApplyDistributionRequest, out *diffWriter) error {
	err := a.diff(ctx, req.GetName(), a.hub.Diff(ctx, req), out)
	if errors.Is(err, errDiffers) {
		a.warnOfFreezes(ctx, nil, req.GetName())
	}
	return err
}

func (a *app) rolloutDiffCommand() *cobra.Command {
	var (
		req       towlinev1.DiffRevisionsRequest
		newWriter func() *diffWriter
	)
	cmd := a.rolloutVerb("diff", "Show how two revisions differ",
		"The values of Secrets are hidden. The exit code is 0 if they are the same, 1 if they differ,\nand 2 if it fails.",
		"  towline rollout diff shop\n  towline rollout diff shop --from 3 --to 5",
		func(ctx context.Context, name string) error {
			req.Distribution = name
			return a.diff(ctx, name, a.hub.DiffRevisions(ctx, &req), newWriter())
		})
	newWriter = a.colourFlag(cmd)
	cmd.Flags().Int64Var(&req.FromRevision, "from", 0, "the revision to start from (default: the one before --to)")
	cmd.Flags().Int64Var(&req.ToRevision, "to", 0, "the revision to end at (default: the newest)")
	return cmd
}

// colourFlag adds --color, and returns the function that makes a diffWriter for it.
func (a *app) colourFlag(cmd *cobra.Command) func() *diffWriter {
	colour := "auto"
	options := map[string]string{"auto": "auto", "always": "always", "never": "never"}
	cmd.Flags().Var(choice[string]{&colour, options}, "color", "auto colours a terminal, unless $NO_COLOR is set")
	return func() *diffWriter {
		if a.report.wanted() {
			return &diffWriter{Writer: bufio.NewWriter(io.Discard)} // The report takes its place.
		}
		_, isTerminal := terminal(a.stdout)
		coloured := colour == "always" || colour == "auto" && isTerminal && os.Getenv("NO_COLOR") == ""
		return &diffWriter{Writer: bufio.NewWriter(a.stdout), coloured: coloured}
	}
}

func (a *app) diffSet(plan *client.SetResult, out *diffWriter) error {
	a.report.plan = plan
	out.plan(plan)
	refusals := plan.Summary.GetRefusals()
	err := a.finishDiff(out, planWarnings(plan), plan.Summary.GetChanged() || len(differences(plan)) > 0 || len(refusals) > 0)
	if errors.Is(err, errDiffers) && len(refusals) > 0 {
		return outcomeRefused.of(err)
	}
	return err
}

// diff writes the diff of one distribution as it comes.
func (a *app) diff(ctx context.Context, name string, parts iter.Seq2[*towlinev1.DiffDistributionResponse, error], out *diffWriter) error {
	var (
		summary *towlinev1.DiffSummary
		groups  []*client.DiffGroup
	)
	for part, err := range parts {
		if err != nil {
			_ = out.Flush()
			return err
		}
		switch part := part.GetPart().(type) {
		case *towlinev1.DiffDistributionResponse_Summary:
			summary = part.Summary
			out.summary(name, summary)
		case *towlinev1.DiffDistributionResponse_Group:
			out.group(part.Group)
			groups = append(groups, &client.DiffGroup{DiffGroup: part.Group})
		case *towlinev1.DiffDistributionResponse_Object:
			out.object(part.Object)
			if a.report.wanted() && len(groups) > 0 {
				group := groups[len(groups)-1]
				group.Objects = append(group.Objects, part.Object)
			}
		}
	}
	if summary.GetChanged() && !out.started {
		out.line(bold, "# a new revision, in which nothing changes for any cluster that has it now")
	}
	for _, what := range summary.GetNotCompared() {
		out.line(yellow, "# not compared: "+what)
	}
	if a.report.wanted() {
		if err := a.reportDiff(ctx, name, summary, groups); err != nil {
			return err
		}
	}
	return a.finishDiff(out, summary.GetWarnings(), summary.GetChanged())
}

// reportDiff puts the diff of one distribution into the report, in the form that a set's has.
func (a *app) reportDiff(ctx context.Context, name string, s *towlinev1.DiffSummary, groups []*client.DiffGroup) error {
	result := &towlinev1.DistributionResult{
		Name: name, Action: actionUnchanged, Settings: s.GetSettings(), NotCompared: s.GetNotCompared(),
		GainedClusters: s.GetGainedClusters(), LostClusters: s.GetLostClusters(), HeldClusters: s.GetHeldClusters(),
	}
	switch _, err := a.hub.Distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: name}); {
	case errors.Is(err, client.ErrNotFound):
		result.Action = actionAdd
	case err != nil:
		return err
	case s.GetChanged():
		result.Action = actionChange
	}
	a.report.plan = planOfOne(&client.DistributionResult{DistributionResult: result, Groups: groups})
	return nil
}

// finishDiff ends any diff, and returns errDiffers if it has found something.
func (a *app) finishDiff(out *diffWriter, warnings []string, changed bool) error {
	if err := out.Flush(); err != nil {
		return err
	}
	a.warn(warnings...)
	if changed {
		return errDiffers
	}
	return nil
}

// diffWriter writes a diff. Whatever it quotes stays text.
type diffWriter struct {
	*bufio.Writer
	coloured, started bool
}

func (w *diffWriter) line(colour, line string) {
	line = text.Printable(line)
	if w.coloured && colour != "" {
		line = "\x1b[" + colour + "m" + line + "\x1b[0m"
	}
	w.started = true
	_, _ = w.WriteString(line + "\n") // Flush reports it.
}

func (w *diffWriter) summary(name string, s *towlinev1.DiffSummary) {
	clusters := func(colour, what string, names []string) {
		if len(names) > 0 {
			w.line(colour, fmt.Sprintf("# %s %s: %s", what, text.Count(len(names), "cluster"), strings.Join(names, ", ")))
		}
	}
	clusters(green, "gains", s.GetGainedClusters())
	clusters(red, "loses", s.GetLostClusters())
	clusters(yellow, overrulesHeld, s.GetHeldClusters())
	w.settings(name, s.GetSettings())
}

func (w *diffWriter) settings(name, hunks string) {
	if hunks != "" {
		w.object(&towlinev1.ObjectDiff{Object: "Distribution " + name, Hunks: hunks})
	}
}

// paragraph sets what follows apart from anything before.
func (w *diffWriter) paragraph() {
	if w.started {
		w.line("", "")
	}
}

func (w *diffWriter) group(g *towlinev1.DiffGroup) {
	w.paragraph()
	if names := g.GetClusters(); len(names) == 0 {
		w.line(bold, "# on no cluster yet")
	} else {
		w.line(bold, fmt.Sprintf("# on %s: %s", text.Count(len(names), "cluster"), text.List(names)))
	}
	if g.GetProblem() != "" {
		w.line(yellow, "# it fails there: "+g.GetProblem())
	}
}

func (w *diffWriter) object(o *towlinev1.ObjectDiff) {
	before, after := o.GetObject(), o.GetObject()
	if o.GetAdded() {
		before = os.DevNull
	} else if o.GetRemoved() {
		after = os.DevNull
	}
	w.line(bold, "--- "+before)
	w.line(bold, "+++ "+after)
	for line := range strings.Lines(o.GetHunks()) {
		w.line(lineColours[line[0]], strings.TrimSuffix(line, "\n"))
	}
}
