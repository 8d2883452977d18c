package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/source"
)

// retryPatience outlasts an agent's longest wait between tries.
const retryPatience = 35 * time.Second

const applyHelp = `Create or change a distribution: a set of objects, and the clusters that should have it.

The files are the whole set. Objects that an earlier revision had, and these lack,
are pruned. A folder is read with all that is below it.

With no NAME, -f names a distribution file:

  apiVersion: towline.io/v1
  kind: Distribution
  metadata: {name: shop, labels: {team: retail}}
  spec:
    targets: {clusterSelector: env=prod}    # or clusterNames: [a, b], or allClusters: true
    namespace: shop
    adopt: false
    sources:
      - path: manifests/                    # relative to this file`

// applyOptions is the flags of apply.
type applyOptions struct {
	paths   []string
	req     *towlinev1.ApplyDistributionRequest
	goal    goal
	timeout time.Duration
}

// specFlags are the flags that a distribution file has fields for.
var specFlags = []string{"all-clusters", "cluster", "cluster-selector", "namespace", "label"}

func (a *app) applyCommand() *cobra.Command {
	o := &applyOptions{req: &towlinev1.ApplyDistributionRequest{Spec: &towlinev1.DistributionSpec{Targets: &towlinev1.Targets{}}}}
	cmd := &cobra.Command{
		Use:   "apply [NAME] -f PATH",
		Short: "Create or change a distribution",
		Long:  applyHelp,
		Example: `  towline apply shop -f manifests/ -n shop --cluster-selector env=prod --wait
  kubectl kustomize overlays/edge | towline apply edge -f - --all-clusters
  towline apply -f distribution.yaml --wait=applied`,
		Args: arguments(0, 1),
		RunE: a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
			if err := o.read(a, cmd, args); err != nil {
				return err
			}
			return a.apply(ctx, o)
		}),
	}
	flags, targets := cmd.Flags(), o.req.GetSpec().GetTargets()
	flags.StringArrayVarP(&o.paths, "filename", "f", nil, "a file, a folder, or - for stdin; can be repeated")
	flags.BoolVar(&targets.AllClusters, "all-clusters", false, "target every cluster, also those that join later")
	flags.StringSliceVar(&targets.ClusterNames, "cluster", nil, "target this cluster; can be repeated")
	flags.StringVar(&targets.ClusterSelector, "cluster-selector", "", "target the clusters whose labels match, as in env=prod")
	flags.StringVarP(&o.req.Spec.Namespace, "namespace", "n", "", "the namespace for objects that name none; it is created if missing")
	flags.BoolVar(&o.req.Spec.Adopt, "adopt", false, "take over objects that already exist")
	labelFlag(flags, &o.req.Labels, "a label for the distribution itself; can be repeated")
	flags.StringVar(&o.req.Note, "note", "", "a note for the revision's history")
	flags.Int32Var(&o.req.MaxRemovals, "max-removals", 0, "the most clusters that new targets may take the distribution off")
	flags.BoolVar(&o.req.AllowEmpty, "allow-empty", false, "accept files with no object, and so prune everything")
	flags.BoolVar(&o.req.ValidateOnly, "dry-run", false, "have the hub check everything, and change nothing")
	flags.Var(choice[goal]{&o.goal, map[string]goal{"applied": goalApplied, "healthy": goalHealthy}}, "wait", "wait for the connected, active targets")
	flags.Lookup("wait").NoOptDefVal = "healthy"
	timeoutFlag(cmd, &o.timeout)
	return cmd
}

// read completes the request from the files.
func (o *applyOptions) read(a *app, cmd *cobra.Command, args []string) (err error) {
	if len(o.paths) == 0 {
		return usage(cmd, "-f is required")
	}
	if len(args) == 1 {
		if proto.Size(o.req.GetSpec().GetTargets()) == 0 {
			if o.goal != goalNone && (args[0] == "applied" || args[0] == "healthy") {
				return usage(cmd, "write it as --wait=%s", args[0])
			}
			return usage(cmd, "say where it goes, with --all-clusters, --cluster or --cluster-selector")
		}
		o.req.Name = args[0]
		o.req.Manifests, err = source.Read(a.stdin, o.paths...)
		return err
	}

	file, err := source.ReadDistribution(a.stdin, o.paths[0])
	if errors.Is(err, source.ErrNotDistribution) || len(o.paths) > 1 {
		return usage(cmd, "plain manifests need a name for their distribution, as in `towline apply NAME -f PATH --all-clusters`")
	} else if err != nil {
		return err
	}
	for _, name := range specFlags {
		if cmd.Flags().Changed(name) {
			return usage(cmd, "--%s cannot go with a distribution file; set it in the file", name)
		}
	}
	file.Spec.Adopt = file.GetSpec().GetAdopt() || o.req.GetSpec().GetAdopt()
	o.req.Name, o.req.Labels, o.req.Spec, o.req.Manifests = file.GetName(), file.GetLabels(), file.GetSpec(), file.GetManifests()
	return nil
}

func (a *app) apply(ctx context.Context, o *applyOptions) error {
	resp, err := a.hub.Apply(ctx, o.req)
	if err != nil {
		return err
	}
	dist, verb := resp.GetDistribution(), "unchanged at"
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
	for _, warning := range resp.GetWarnings() {
		a.say("warning: %s", warning)
	}
	if o.goal == goalNone || o.req.GetValidateOnly() {
		return nil
	}
	w := wait{goal: o.goal, name: dist.GetName(), uid: dist.GetUid(), revision: dist.GetRevision(), timeout: o.timeout}
	if !resp.GetNewRevision() {
		w.patience = retryPatience // Its cause may have been mended since the failure.
	}
	return a.await(ctx, w)
}
