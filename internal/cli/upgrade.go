package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/pkg/client"
)

// upgradeOptions is the flags of `upgrade agents`.
type upgradeOptions struct {
	install.ImageSpec
	waves, pastFreezes []string
	maxFailures        string
	manual, wait       bool
	dryRun             bool
	soak, readyWithin  time.Duration
	timeout            time.Duration
}

func (a *app) upgradeCommand() *cobra.Command {
	const example = `  towline upgrade agents --tag v1.3.0 --wait
  towline upgrade agents --image registry.example.com/towline-agent:v1.3.0 --wave env=staging --wave 10% --manual`
	cmd := &cobra.Command{
		Use: "agents (--tag TAG | --image REF)", Aliases: []string{"agent"}, Args: arguments(0, 0), Example: example,
		Short: "Roll a new agent image across the fleet, in waves",
		Long: `Roll a new agent image across the fleet, in waves.

Each agent changes the image of its own Deployment or DaemonSet, and nothing else,
once that image has reached the hub from a pod of its own. If too many do not, all go back.

This is the distribution ` + install.AgentName + `, so "towline rollout" follows and steers it.
Clusters with the label ` + install.UpgradesLabel + `=off are left out.`,
	}
	o := &upgradeOptions{}
	flags := cmd.Flags()
	flags.StringVar(&o.Tag, "tag", "", "the new tag; each cluster keeps its own registry and repository")
	flags.StringVar(&o.Image, "image", "", "the whole new image, for every cluster")
	flags.StringArrayVar(&o.waves, "wave", []string{"1", "10%"},
		"a wave, as a count, a percentage or a cluster selector; can be repeated, and the rest go last")
	flags.BoolVar(&o.manual, "manual", false, "each wave after the first waits for \"towline rollout promote\"")
	flags.DurationVar(&o.soak, "soak", 2*time.Minute, "how long a new agent must stay healthy")
	flags.DurationVar(&o.readyWithin, "ready-within", 10*time.Minute, "how long a new agent has to be pulled, and to reach the hub")
	flags.StringVar(&o.maxFailures, "max-failures", "0", "how many clusters may fail, as a count or a percentage")
	flags.BoolVar(&o.dryRun, "dry-run", false, "have the hub check everything, and change nothing")
	a.pastFreezeFlag(cmd, &o.pastFreezes)
	flags.BoolVar(&o.wait, "wait", false, "follow the rollout until it ends")
	flags.DurationVar(&o.timeout, "timeout", 0, "how long to wait (default: no limit)")
	cmd.RunE = a.withHub(func(ctx context.Context, cmd *cobra.Command, _ []string) error {
		if o.Image+o.Tag == "" {
			return usage(cmd, "name the new agent with --tag or --image")
		}
		if err := o.Check(); err != nil {
			return usage(cmd, "%v", err)
		}
		rollout, err := o.rollout()
		if err != nil {
			return usage(cmd, "%v", err)
		}
		return a.upgradeAgents(ctx, o, rollout)
	})
	return group("upgrade agents", "Roll a new agent across the fleet", example, cmd)
}

func (o *upgradeOptions) rollout() (*towlinev1.RolloutSpec, error) {
	maxFailures, ok := protocol.ParseShare(o.maxFailures)
	if !ok {
		return nil, errors.New("--max-failures must be a whole number, or a whole percentage such as 10%")
	}
	spec := &towlinev1.RolloutSpec{
		Soak:        durationpb.New(o.soak),
		Timeout:     durationpb.New(o.readyWithin),
		MaxFailures: maxFailures,
		OnFailure:   towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK,
	}
	for i, written := range o.waves {
		if strings.TrimSpace(written) == "" {
			return nil, errors.New("a --wave is empty")
		}
		wave := &towlinev1.Wave{Manual: o.manual && i > 0}
		if size, isSize := protocol.ParseShare(written); isSize {
			wave.Size = size
		} else {
			wave.ClusterSelector = written
		}
		spec.Waves = append(spec.Waves, wave)
	}
	spec.Waves = append(spec.Waves, &towlinev1.Wave{Name: "rest", Manual: o.manual})
	return spec, nil
}

// agentDistribution returns the apply that gives agents an image.
func agentDistribution(image install.ImageSpec, rollout *towlinev1.RolloutSpec) *towlinev1.ApplyDistributionRequest {
	spec, _ := json.Marshal(image) // It has only strings.
	object := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: %s}",
		install.AgentImageAPIVersion, install.AgentImageKind, install.AgentName, spec)
	file := &towlinev1.ManifestFile{Name: "agent.yaml", Content: &towlinev1.ManifestFile_Text{Text: object}}
	return &towlinev1.ApplyDistributionRequest{
		Name:      install.AgentName,
		Labels:    map[string]string{install.UpgradesLabel: "true"},
		Note:      cmp.Or(image.Image, image.Tag, "as installed"),
		Manifests: &towlinev1.Manifests{Files: []*towlinev1.ManifestFile{file}},
		Spec: &towlinev1.DistributionSpec{
			Targets: &towlinev1.Targets{ClusterSelector: install.UpgradesLabel + "!=off"},
			Drift:   &towlinev1.Drift{Mode: towlinev1.DriftMode_DRIFT_MODE_REPORT},
			Rollout: rollout,
		},
	}
}

func (a *app) upgradeAgents(ctx context.Context, o *upgradeOptions, rollout *towlinev1.RolloutSpec) error {
	req := agentDistribution(o.ImageSpec, rollout)
	req.PastFreezes = o.pastFreezes
	current, err := a.hub.Distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: req.GetName()})
	switch missing := errors.Is(err, client.ErrNotFound); {
	case missing && !o.dryRun:
		if current, err = a.recordInstalled(ctx, req); err != nil {
			return err
		}
	case missing:
	case err != nil:
		return err
	case current.GetLabels()[install.UpgradesLabel] == "":
		return fmt.Errorf("there is a distribution %s that this command did not make, and its objects would be pruned; "+
			"give it another name", req.GetName())
	}
	if err := a.liftScope(ctx, current, req); err != nil {
		return err
	}
	req.Etag = current.GetEtag()
	req.ValidateOnly = o.dryRun
	apply := &applyOptions{distributionInput: &distributionInput{req: req}, timeout: o.timeout}
	if o.wait {
		apply.goal = goalHealthy
	}
	if err := a.apply(ctx, apply); err != nil || o.wait || o.dryRun {
		return err
	}
	r, err := a.hub.Rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: req.GetName()})
	if err != nil {
		return err
	}
	stopped := r.GetState() != towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING &&
		r.GetState() != towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE
	if stopped && r.GetRevision() == current.GetRevision() {
		return fmt.Errorf("this upgrade has been tried, and is at %s; `towline rollout resume %s` tries it again",
			rolloutState(r), req.GetName())
	}
	a.say("follow it with `towline rollout status %s`", req.GetName())
	return nil
}

// recordInstalled makes a first revision that changes no agent, so that the first upgrade has one to go back to.
func (a *app) recordInstalled(ctx context.Context, upgrade *towlinev1.ApplyDistributionRequest) (*towlinev1.Distribution, error) {
	dryRun := proto.CloneOf(upgrade)
	dryRun.ValidateOnly = true
	if _, err := a.hub.Apply(ctx, dryRun); err != nil {
		return nil, err
	}
	resp, err := a.hub.Apply(ctx, agentDistribution(install.ImageSpec{}, nil))
	return resp.GetDistribution(), err
}
