package distributions

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/healthrule"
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

// badSetting is the refusal of a field. Programs get its name as the proto spells it, and people as their file does.
func badSetting(field, format string, args ...any) error {
	return rpcerr.Invalid(field, "%s: %s", asInFile(field), fmt.Sprintf(format, args...))
}

var underscored = regexp.MustCompile(`_[a-z]`)

// asInFile turns spec.rollout.max_failures into spec.rollout.maxFailures.
func asInFile(field string) string {
	return underscored.ReplaceAllStringFunc(field, func(match string) string { return strings.ToUpper(match[1:]) })
}

// CheckNote checks the note for a revision.
func CheckNote(note string) error {
	if len(note) > maxNote {
		return rpcerr.Invalid("note", "the note is over the limit of 1 KiB; shorten it")
	}
	return nil
}

// checkApply checks a request, and puts its spec in the one form that equal specs share.
func checkApply(req *towlinev1.ApplyDistributionRequest) error {
	if err := CheckNote(req.GetNote()); err != nil {
		return err
	}
	if err := request.CheckName("name", "distribution", req.GetName()); err != nil {
		return err
	}
	if err := request.CheckLabels("labels", req.GetLabels()); err != nil {
		return err
	}
	if err := CheckSource(req.GetSource()); err != nil {
		return err
	}
	spec := req.GetSpec()
	if err := request.CheckNamespace("spec.namespace", spec.GetNamespace()); err != nil {
		return err
	}
	if err := checkTargets(spec.GetTargets()); err != nil {
		return err
	}
	if err := checkDrift(spec); err != nil {
		return err
	}
	if err := checkHealth(req); err != nil {
		return err
	}
	if err := checkOverrides(req); err != nil {
		return err
	}
	if err := checkDependsOn(spec); err != nil {
		return err
	}
	if spec.GetRollout().GetPrePull() && req.GetName() == install.AgentName {
		return badSetting("spec.rollout.pre_pull", "%s cannot have it, and needs none: each agent tries its new image first", install.AgentName)
	}
	return checkRollout(spec.GetRollout())
}

func sortedOnce(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func checkTargets(targets *towlinev1.Targets) error {
	if _, err := plan.ParseTargets(targets); err != nil {
		return rpcerr.Invalid("spec.targets", "%v", err)
	}
	targets.ClusterNames = sortedOnce(targets.GetClusterNames())
	if len(targets.GetClusterNames()) > maxTargetNames {
		return rpcerr.Invalid("spec.targets.cluster_names", "over 10,000 clusters are named; use a selector")
	}
	for _, name := range targets.GetClusterNames() {
		if err := request.CheckName("spec.targets.cluster_names", "cluster", name); err != nil {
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
	if count := len(drift.GetIgnore()); count > maxIgnored {
		return rpcerr.Invalid("spec.drift.ignore", "%d ignored fields are over the limit of %d; use * in a path", count, maxIgnored)
	}
	for i, rule := range drift.GetIgnore() {
		field := fmt.Sprintf("spec.drift.ignore[%d]", i)
		if proto.Size(rule) > maxRuleBytes {
			return rpcerr.Invalid(field, "%s is over the limit of 1 KiB", field)
		}
		if _, err := manifest.ParsePointer(rule.GetPath()); err != nil {
			return badSetting(field+".path", "%v", err)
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

func checkHealth(req *towlinev1.ApplyDistributionRequest) error {
	rules := req.GetSpec().GetHealth()
	if len(rules) > 0 && req.GetName() == install.AgentName {
		return badSetting("spec.health", "%s cannot have rules, since it must reach agents that are too old for them", install.AgentName)
	}
	if wrong := healthrule.Check(rules); wrong != nil {
		return badSetting(wrong.Field, "%s", wrong.Problem)
	}
	for _, rule := range rules {
		if proto.Size(rule.GetObjects()) == 0 {
			rule.Objects = nil
		}
	}
	return nil
}

func checkOverrides(req *towlinev1.ApplyDistributionRequest) error {
	switch count := len(req.GetOverrides()); {
	case count > revision.MaxOverrides:
		return rpcerr.Invalid("overrides", "%d overrides are over the limit of %d; use values for what differs on each cluster",
			count, revision.MaxOverrides)
	case count > 0 && req.GetManifests() == nil:
		return rpcerr.Invalid("overrides", "overrides go with the manifests that they change; give both")
	}
	for i, override := range req.GetOverrides() {
		if err := checkOverride(fmt.Sprintf("overrides[%d]", i), override); err != nil {
			return err
		}
	}
	return nil
}

func checkOverride(field string, override *towlinev1.Override) error {
	if _, err := plan.ParseSelector(override.GetClusterSelector()); err != nil {
		return badSetting(field+".cluster_selector", "%v", err)
	}
	if override.GetPatch() == "" && (override.GetManifests() == nil || override.GetTarget() != nil) {
		return rpcerr.Invalid(field, "%s needs sources, or a patch for its target", field)
	}
	if proto.Size(override.GetTarget()) > maxRuleBytes {
		return rpcerr.Invalid(field+".target", "the target of %s is over the limit of 1 KiB", field)
	}
	return nil
}

func checkDependsOn(spec *towlinev1.DistributionSpec) error {
	if len(spec.GetDependsOn()) == 0 {
		return nil
	}
	spec.DependsOn = sortedOnce(spec.GetDependsOn())
	if count := len(spec.GetDependsOn()); count > maxDependencies {
		return badSetting(dependsOnField, "%d names are over the limit of %d", count, maxDependencies)
	}
	for _, name := range spec.GetDependsOn() {
		if err := request.CheckName(dependsOnField, "distribution", name); err != nil {
			return err
		}
	}
	return nil
}
