package cli

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/pkg/source"
)

const setHelp = `With no NAME, -f takes a set: the Distribution and Cluster documents in files and
folders. All of it is checked first, and planned as one change. One Distribution
alone, without --prune or --overrule, is no set.`

// planInput is the flags that apply and diff share. They name one distribution, or a set.
type planInput struct {
	*distributionInput
	prune, overrule bool
	selector        string
	sourceRevision  string
}

func newPlanInput(flags *pflag.FlagSet) *planInput {
	in := &planInput{distributionInput: newDistributionInput(flags)}
	in.targetFlags(flags)
	flags.BoolVar(&in.prune, "prune", false, "delete the distributions that -l selects, and that the set lacks")
	flags.StringVarP(&in.selector, "selector", "l", "", "with --prune: the labels of the distributions that belong to the set")
	flags.BoolVar(&in.overrule, "overrule", false,
		"a person's decision: apply a set over what is Held, was undone, or comes from a newer source revision")
	flags.StringVar(&in.sourceRevision, "source-revision", "",
		"the commit of the files, such as HEAD; in a Git checkout, one that is older than the last applied is refused")
	return in
}

// check refuses flags that contradict each other.
func (in *planInput) check(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) > 0 && len(in.paths) > 0 && !in.hasTargets() && isPath(args[0]):
		return usage(cmd, "%s is taken for a distribution's NAME; for a set, give each path its own -f; "+
			"for one distribution, say where it goes, with --all-clusters, --cluster or --cluster-selector", args[0])
	case len(args) > 0 && (in.prune || in.selector != ""):
		return usage(cmd, "--prune and -l are for a set, which has no NAME; a distribution's own objects are always pruned")
	case len(args) > 0 && in.overrule:
		return usage(cmd, "--overrule is for a set, which has no NAME; to apply an older commit by NAME, leave out --source-revision")
	case in.prune && strings.TrimSpace(in.selector) == "":
		return usage(cmd, "--prune needs -l, to say which distributions belong to the set, as in `--prune -l repo=fleet`")
	case !in.prune && in.selector != "":
		return usage(cmd, "-l says what --prune may delete, and does nothing without it")
	case cmd.Flags().Changed("source-revision") && in.sourceRevision == "":
		return usage(cmd, "--source-revision is empty; give it a commit, such as HEAD")
	case in.kustomize != "" && (in.prune || in.overrule):
		return usage(cmd, "-k cannot go with a set; name the folder as a kustomize source in a distribution file")
	}
	return nil
}

func isPath(word string) bool {
	_, err := os.Stat(word)
	return err == nil
}

// setCall is DiffSet or ApplySet.
type setCall func(
	context.Context, *towlinev1.SetOptions, []*towlinev1.SetDistribution, []*towlinev1.ClusterFile,
) (*client.SetResult, error)

// errNoSet says that the input is for one distribution, or for none.
var errNoSet = errors.New("the files are no set")

// isSet reports whether the input may be a set.
func (in *planInput) isSet(a *app, args []string) (bool, error) {
	if len(args) > 0 || in.kustomize != "" || len(in.paths) == 0 {
		return false, nil
	}
	mustBeSet := in.prune || in.overrule
	if info, err := os.Stat(in.paths[0]); err == nil && len(in.paths) == 1 && info.Mode()&os.ModeNamedPipe != 0 {
		// A pipe can be read only once. A shell's own, as from <(…), is in no folder, and is as good as stdin.
		if !strings.HasPrefix(in.paths[0], "/dev/") && !strings.HasPrefix(in.paths[0], "/proc/") {
			return mustBeSet, nil
		}
		if a.stdin, err = os.Open(in.paths[0]); err != nil {
			return false, err
		}
		in.paths[0] = source.Stdin
	}
	return mustBeSet || !source.IsOneDistribution(in.replayStdin(a), in.paths), nil
}

// sendSet reads a set and makes a call with it. It starts again if the call finds its charts' renders out of date.
func (in *planInput) sendSet(a *app, cmd *cobra.Command, args []string, call setCall) (*source.Set, *client.SetResult, error) {
	isSet, err := in.isSet(a, args)
	if err != nil {
		return nil, nil, err
	}
	if !isSet {
		return nil, nil, errNoSet
	}
	set, err := in.readSet(a, cmd)
	if err != nil {
		return nil, nil, err
	}
	a.warn(set.Warnings...)
	options := &towlinev1.SetOptions{
		Prune: in.prune, PruneSelector: in.selector, Overrule: in.overrule, MaxRemovals: in.req.GetMaxRemovals(),
		ValidateOnly: in.req.GetValidateOnly(), Note: in.req.GetNote(), IgnoreWindow: in.req.GetIgnoreWindow(),
		PastFreezes: in.req.GetPastFreezes(),
	}
	if options.Source, err = a.findSource(cmd.Context(), in); err != nil {
		return nil, nil, err
	}
	for renders := 1; ; renders++ {
		result, err := call(cmd.Context(), options, set.Distributions, set.Clusters)
		if !errors.Is(err, client.ErrConflict) || renders == maxRenders {
			return set, result, err
		}
		if set, err = in.readSet(a, cmd); err != nil {
			return nil, nil, err
		}
	}
}

func (in *planInput) readSet(a *app, cmd *cobra.Command) (*source.Set, error) {
	options := in.options()
	options.Hub = a.hub.Distributions
	set, err := source.ReadSet(cmd.Context(), in.replayStdin(a), in.paths, options)
	switch {
	case errors.Is(err, source.ErrEmptySet) && in.prune:
		return nil, outcomeRefused.errorf("the set is empty: %w, so --prune would delete all that -l selects; "+
			"check the path, or use `towline delete distribution`", err)
	case errors.Is(err, source.ErrEmptySet):
		return nil, errNoSet // They are most likely plain manifests, and reading them as such says what to do.
	case err != nil:
		return nil, err
	}
	for _, flag := range slices.Concat(specFlags, []string{"cluster", "adopt"}) {
		if cmd.Flags().Changed(flag) {
			return nil, usage(cmd, "--%s cannot go with a set; put it in the file of each distribution that needs it", flag)
		}
	}
	return set, nil
}

// sendOne is send, with the source revision.
func (in *planInput) sendOne(a *app, cmd *cobra.Command, args []string, call func() error) error {
	var from *towlinev1.Source
	return in.send(a, cmd, args, func() (err error) {
		if from == nil {
			if from, err = a.findSource(cmd.Context(), in); err != nil {
				return err
			}
		}
		in.req.Source = from
		return call()
	})
}
