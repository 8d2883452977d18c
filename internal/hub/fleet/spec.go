package fleet

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/revision"
)

const (
	maxNote         = 1 << 10
	maxTargetNames  = 10_000
	maxIgnored      = 100
	maxDependencies = 32
	// maxRuleBytes bounds a selector of objects, with any path.
	maxRuleBytes = 1 << 10
)

// checkApply checks a request, and puts its spec in the one form that equal specs share.
func checkApply(req *towlinev1.ApplyDistributionRequest) error {
	spec := req.GetSpec()
	if len(req.GetNote()) > maxNote {
		return rpcerr.Invalid("note", "the note is over the limit of 1 KiB; shorten it")
	}
	return cmp.Or(
		CheckName("name", "distribution", req.GetName()), checkLabels("labels", req.GetLabels()), CheckNamespace("spec.namespace", spec.GetNamespace()),
		checkTargets(spec.GetTargets()), checkDrift(spec), checkOverrides(req), checkDependsOn(spec), checkRollout(spec.GetRollout()))
}

func checkTargets(targets *towlinev1.Targets) error {
	if _, err := plan.ParseTargets(targets); err != nil {
		return rpcerr.Invalid("spec.targets", "%v", err)
	}
	targets.ClusterNames = slices.Compact(slices.Sorted(slices.Values(targets.GetClusterNames())))
	if len(targets.GetClusterNames()) > maxTargetNames {
		return rpcerr.Invalid("spec.targets.cluster_names", "over 10,000 clusters are named; use a selector")
	}
	for _, name := range targets.GetClusterNames() {
		if err := CheckName("spec.targets.cluster_names", "cluster", name); err != nil {
			return err
		}
	}
	return nil
}

func checkDrift(spec *towlinev1.DistributionSpec) error {
	drift := spec.GetDrift()
	if drift == nil {
		return nil
	}
	if _, known := towlinev1.DriftMode_name[int32(drift.GetMode())]; !known {
		return rpcerr.Invalid("spec.drift.mode", "the drift mode must be correct or report")
	}
	if len(drift.GetIgnore()) > maxIgnored {
		return rpcerr.Invalid("spec.drift.ignore", "%d ignored fields are over the limit of %d; use * in a path", len(drift.GetIgnore()), maxIgnored)
	}
	for i, rule := range drift.GetIgnore() {
		field := fmt.Sprintf("spec.drift.ignore[%d]", i)
		if proto.Size(rule) > maxRuleBytes {
			return rpcerr.Invalid(field, "%s is over the limit of 1 KiB", field)
		}
		if _, err := manifest.ParsePointer(rule.GetPath()); err != nil {
			return rpcerr.Invalid(field+".path", "%s.path: %v", field, err)
		}
	}
	if drift.GetMode() == towlinev1.DriftMode_DRIFT_MODE_CORRECT {
		drift.Mode = towlinev1.DriftMode_DRIFT_MODE_UNSPECIFIED
	}
	if proto.Size(drift) == 0 {
		spec.Drift = nil
	}
	return nil
}

func checkOverrides(req *towlinev1.ApplyDistributionRequest) error {
	switch count := len(req.GetOverrides()); {
	case count > revision.MaxOverrides:
		return rpcerr.Invalid("overrides", "%d overrides are over the limit of %d; use values for what differs on each cluster", count, revision.MaxOverrides)
	case count > 0 && req.GetManifests() == nil:
		return rpcerr.Invalid("overrides", "overrides go with the manifests that they change; give both")
	}
	for i, override := range req.GetOverrides() {
		field := fmt.Sprintf("overrides[%d]", i)
		switch _, err := plan.ParseSelector(override.GetClusterSelector()); {
		case err != nil:
			return rpcerr.Invalid(field+".cluster_selector", "%s: %v", field, err)
		case override.GetPatch() == "" && (override.GetManifests() == nil || override.GetTarget() != nil):
			return rpcerr.Invalid(field, "%s needs sources, or a patch for its target", field)
		case proto.Size(override.GetTarget()) > maxRuleBytes:
			return rpcerr.Invalid(field+".target", "the target of %s is over the limit of 1 KiB", field)
		}
	}
	return nil
}

func checkDependsOn(spec *towlinev1.DistributionSpec) error {
	const field = "spec.depends_on"
	if len(spec.GetDependsOn()) == 0 {
		return nil
	}
	if spec.DependsOn = slices.Compact(slices.Sorted(slices.Values(spec.GetDependsOn()))); len(spec.GetDependsOn()) > maxDependencies {
		return rpcerr.Invalid(field, "%s has %d names, which is over the limit of %d", field, len(spec.GetDependsOn()), maxDependencies)
	}
	for _, name := range spec.GetDependsOn() {
		if err := CheckName(field, "distribution", name); err != nil {
			return err
		}
	}
	return nil
}
