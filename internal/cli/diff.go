package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"strings"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

// errDiffers ends a diff that has found something. It is no failure, so nothing is said.
var errDiffers = errors.New("there are differences")

// The codes that a terminal colours text by.
const (
	bold, red, green, yellow, cyan = "1", "31", "32", "33", "36"
)

func (a *app) diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [NAME] (-f PATH | -k DIR)",
		Short: "Show what an apply would change",
		Long: `Show what an apply would change, for each group of clusters that get the same change.

It takes apply's input, compares with what the hub holds, and changes nothing, so
a viewer may run it. The values of Secrets are hidden. The exit code is 0 if nothing
would change, 1 if something would, and 2 if it fails.`,
		Example: "  towline diff -f distribution.yaml\n  towline diff shop -k overlays/prod -n shop --cluster-selector env=prod",
		Args:    arguments(0, 1),
	}
	p, paint := newProposal(cmd.Flags()), a.colourFlag(cmd)
	p.targetFlags(cmd.Flags())
	cmd.RunE = a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		if err := p.read(a, cmd, args); err != nil {
			return err
		}
		return a.diff(p.req.GetName(), a.hub.Diff(ctx, p.req), paint())
	})
	return cmd
}

func (a *app) rolloutDiffCommand() *cobra.Command {
	var (
		req   towlinev1.DiffRevisionsRequest
		paint func() *painter
	)
	cmd := a.rolloutVerb("diff", "Show how two revisions differ", "The values of Secrets are hidden. The exit code is 0 if they are the same, 1 if they differ,\nand 2 if it fails.",
		"  towline rollout diff shop\n  towline rollout diff shop --from 3 --to 5", func(ctx context.Context, name string) error {
			req.Distribution = name
			return a.diff(name, a.hub.DiffRevisions(ctx, &req), paint())
		})
	paint = a.colourFlag(cmd)
	cmd.Flags().Int64Var(&req.FromRevision, "from", 0, "the revision to start from (default: the one before --to)")
	cmd.Flags().Int64Var(&req.ToRevision, "to", 0, "the revision to end at (default: the newest)")
	return cmd
}

// colourFlag adds --color, and returns the function that makes a painter for it.
func (a *app) colourFlag(cmd *cobra.Command) func() *painter {
	colour := "auto"
	cmd.Flags().Var(choice[string]{&colour, map[string]string{"auto": "auto", "always": "always", "never": "never"}}, "color", "auto colours a terminal, unless $NO_COLOR is set")
	return func() *painter {
		_, isTerminal := terminal(a.stdout)
		return &painter{Writer: bufio.NewWriter(a.stdout), coloured: colour == "always" || colour == "auto" && isTerminal && os.Getenv("NO_COLOR") == ""}
	}
}

func (a *app) diff(name string, parts iter.Seq2[*towlinev1.DiffDistributionResponse, error], out *painter) error {
	var summary *towlinev1.DiffSummary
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
		case *towlinev1.DiffDistributionResponse_Object:
			out.object(part.Object)
		}
	}
	if summary.GetChanged() && !out.painted {
		out.line(bold, "# a new revision, in which nothing changes for any cluster that has it now")
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if a.warn(summary.GetWarnings()...); summary.GetChanged() {
		return errDiffers
	}
	return nil
}

// painter writes a diff. Whatever it quotes stays text.
type painter struct {
	*bufio.Writer
	coloured, painted bool
}

func (p *painter) line(colour, line string) {
	if line = text.Printable(line); p.coloured && colour != "" {
		line = "\x1b[" + colour + "m" + line + "\x1b[0m"
	}
	p.painted = true
	_, _ = p.WriteString(line + "\n") // Flush reports it.
}

func (p *painter) summary(name string, s *towlinev1.DiffSummary) {
	clusters := func(colour, what string, names []string) {
		if len(names) > 0 {
			p.line(colour, fmt.Sprintf("# %s %s: %s", what, text.Count(len(names), "cluster"), strings.Join(names, ", ")))
		}
	}
	clusters(green, "gains", s.GetGainedClusters())
	clusters(red, "loses", s.GetLostClusters())
	clusters(yellow, "overrules what is Held, which the hub cannot show, on", s.GetHeldClusters())
	if s.GetSettings() != "" {
		p.object(&towlinev1.ObjectDiff{Object: "Distribution " + name, Hunks: s.GetSettings()})
	}
}

func (p *painter) group(g *towlinev1.DiffGroup) {
	if p.painted {
		p.line("", "")
	}
	if names := g.GetClusters(); len(names) == 0 {
		p.line(bold, "# on no cluster yet")
	} else {
		p.line(bold, fmt.Sprintf("# on %s: %s", text.Count(len(names), "cluster"), text.List(names)))
	}
	if g.GetProblem() != "" {
		p.line(yellow, "# it fails there: "+g.GetProblem())
	}
}

func (p *painter) object(o *towlinev1.ObjectDiff) {
	before, after := o.GetObject(), o.GetObject()
	if o.GetAdded() {
		before = os.DevNull
	} else if o.GetRemoved() {
		after = os.DevNull
	}
	p.line(bold, "--- "+before)
	p.line(bold, "+++ "+after)
	for line := range strings.Lines(o.GetHunks()) {
		p.line(map[byte]string{'+': green, '-': red, '@': cyan}[line[0]], strings.TrimSuffix(line, "\n"))
	}
}
