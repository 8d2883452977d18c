package cli

import (
	"bytes"
	"errors"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/pkg/source"
)

const fileHelp = `A distribution file:

  apiVersion: towline.io/v1
  kind: Distribution
  metadata: {name: shop, labels: {team: retail}}
  spec:
    targets: {clusterSelector: env=prod}    # or clusterNames: [a, b], or allClusters: true
    namespace: shop
    adopt: false
    sources:                                # relative to this file
      - path: manifests/
      - kustomize: overlays/base
      - helm: {chart: ./chart, release: shop, valuesFiles: [values.yaml], values: {}, kubeVersion: "1.33", apiVersions: []}
      - helm: {chart: redis, repo: "https://charts.example.com", version: 1.2.3, wait: true}    # post hooks wait for health
    overrides:                              # the last sources that match, and then each patch that does
      - clusterSelector: env=staging
        sources: [{kustomize: overlays/staging}]
      - clusterSelector: size=small
        target: {kind: Deployment, name: web}     # also group and namespace
        patch: "spec: {replicas: 1}"              # a map to merge, or a JSON patch
    substitute: true                        # ${cluster.name}, .labels.KEY, .values.KEY:-DEFAULT, .secrets.KEY
    drift:
      mode: correct                         # or report
      ignore: [{kind: Deployment, name: web, path: /spec/replicas}]
    health:                                 # the first rule that matches; also group, namespace and name
      - kind: Certificate
        healthy: [{condition: Ready, in: ["True"]}, {path: /status/notAfter, exists: true}]    # all must be met
        failed: [{path: /status/phase, in: [Error, Invalid]}]                                  # any one is enough
      - {kind: Service, name: ingress, ignore: true}    # healthy once applied
    dependsOn: [cert-manager]               # healthy on each cluster first, and removed last
    rollout:
      waves:                                # the rest form the last wave
        - {name: staging, clusterSelector: env=staging}
        - {name: canary, size: 10%, manual: true}   # it waits for towline rollout promote
      soak: 2m
      timeout: 10m
      maxFailures: 0                        # or a percentage
      onFailure: rollback                   # or pause, the default
      window: {days: [Mon, Tue], from: "01:00", to: "05:00"}    # in each cluster's time zone; or window: cluster, for its own
      prePull: true                         # the nodes fetch the images first, ahead of the window
      revertIfCutOff: 10m`

// distributionInput is the flags that say what a distribution should be, which apply, diff and render share.
type distributionInput struct {
	paths     []string
	kustomize string
	req       *towlinev1.ApplyDistributionRequest
	// skipEncrypted is for a diff, which goes on without what it cannot decrypt.
	skipEncrypted bool
	// stdin is what has been read of a distribution file there.
	stdin bytes.Buffer
}

// specFlags are the flags that a distribution file has fields for.
var specFlags = []string{"all-clusters", "cluster-selector", "namespace", "label", "substitute", "drift"}

func newDistributionInput(flags *pflag.FlagSet) *distributionInput {
	spec := &towlinev1.DistributionSpec{Targets: &towlinev1.Targets{}, Drift: &towlinev1.Drift{}}
	in := &distributionInput{req: &towlinev1.ApplyDistributionRequest{Spec: spec}}
	flags.StringArrayVarP(&in.paths, "filename", "f", nil, "a file, a folder, or - for stdin; can be repeated")
	flags.StringVarP(&in.kustomize, "kustomize", "k", "", "a folder with a kustomization")
	flags.BoolVar(&spec.Targets.AllClusters, "all-clusters", false, "target every cluster, also those that join later")
	flags.StringVar(&spec.Targets.ClusterSelector, "cluster-selector", "", "target the clusters whose labels match, as in env=prod")
	flags.StringVarP(&spec.Namespace, "namespace", "n", "", "the namespace for objects that name none; it is created if missing")
	flags.BoolVar(&spec.Adopt, "adopt", false, "take over objects that already exist")
	flags.BoolVar(&spec.Substitute, "substitute", false, "replace placeholders such as ${cluster.name} on each cluster")
	flags.Var(choice[towlinev1.DriftMode]{&spec.Drift.Mode, source.DriftModes}, "drift",
		"whether agents repair changes that others make (default correct)")
	labelFlag(flags, &in.req.Labels, "a label for the distribution itself; can be repeated")
	flags.BoolVar(&in.req.AllowEmpty, "allow-empty", false, "accept a source with no object, and so prune all that it had")
	return in
}

// targetFlags adds the flags of a command that is about all of a distribution's clusters.
func (in *distributionInput) targetFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&in.req.Spec.Targets.ClusterNames, "cluster", nil, "target this cluster; can be repeated")
	flags.Int32Var(&in.req.MaxRemovals, "max-removals", 0, "the most clusters that new targets may take the distribution off")
}

func (in *distributionInput) hasSources() bool { return len(in.paths) > 0 || in.kustomize != "" }

func (in *distributionInput) hasTargets() bool { return proto.Size(in.req.GetSpec().GetTargets()) > 0 }

func (in *distributionInput) options() source.Options {
	return source.Options{AllowEmpty: in.req.GetAllowEmpty(), SkipEncrypted: in.skipEncrypted}
}

// replayStdin reads stdin from its start. What comes from there is kept, in case its charts have to be rendered again.
func (in *distributionInput) replayStdin(a *app) io.Reader {
	return io.MultiReader(bytes.NewReader(in.stdin.Bytes()), io.TeeReader(a.stdin, &in.stdin))
}

// read completes the request from the files.
func (in *distributionInput) read(a *app, cmd *cobra.Command, args []string) error {
	switch {
	case !in.hasSources():
		return usage(cmd, "-f or -k is required")
	case len(args) == 0:
		return in.readFile(a, cmd)
	case !in.hasTargets():
		return usage(cmd, "say where it goes, with --all-clusters, --cluster or --cluster-selector")
	}
	in.req.Name = args[0]
	manifests, warnings, err := source.ReadManifests(cmd.Context(), a.stdin, in.paths, in.kustomize, in.options())
	in.req.Manifests = manifests
	a.warn(warnings...)
	return err
}

// maxRenders bounds how often charts are rendered, when other applies keep coming between.
const maxRenders = 5

// send reads the files and makes a call with them. It starts again if the call finds its charts' renders out of date.
func (in *distributionInput) send(a *app, cmd *cobra.Command, args []string, call func() error) (err error) {
	flags := proto.CloneOf(in.req)
	for range maxRenders {
		if err := in.read(a, cmd, args); err != nil {
			return err
		}
		err = call()
		if !errors.Is(err, client.ErrConflict) {
			break
		}
		in.req = proto.CloneOf(flags)
	}
	return err
}

func (in *distributionInput) readFile(a *app, cmd *cobra.Command) error {
	needsName := "plain manifests need a name for their distribution, as in `" + cmd.CommandPath() + " NAME -f PATH --all-clusters`"
	if len(in.paths) != 1 || in.kustomize != "" {
		return usage(cmd, "%s", needsName)
	}
	name := in.paths[0]
	if name == source.Stdin {
		name = "stdin"
	}
	options := in.options()
	options.Hub = a.hub.Distributions
	file, warnings, err := source.ReadDistribution(cmd.Context(), in.replayStdin(a), in.paths[0], options)
	if errors.Is(err, source.ErrNotDistribution) {
		return usage(cmd, "%s is not a file with `kind: Distribution`, and %s", name, needsName)
	}
	if err != nil {
		return err
	}
	if file.GetName() == "" {
		return usage(cmd, "%s has no metadata.name; give the distribution one", name)
	}
	if len(in.req.GetSpec().GetTargets().GetClusterNames()) > 0 {
		return usage(cmd, "--cluster cannot go with a distribution file; set it in the file")
	}
	for _, flag := range specFlags {
		if cmd.Flags().Changed(flag) {
			return usage(cmd, "--%s cannot go with a distribution file; set it in the file", flag)
		}
	}
	a.warn(warnings...)
	file.Spec.Adopt = file.GetSpec().GetAdopt() || in.req.GetSpec().GetAdopt()
	in.req.Name = file.GetName()
	in.req.Labels = file.GetLabels()
	in.req.Spec = file.GetSpec()
	in.req.Manifests = file.GetManifests()
	in.req.Overrides = file.GetOverrides()
	return nil
}
