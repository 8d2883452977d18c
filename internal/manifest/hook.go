package manifest

import (
	"cmp"
	"fmt"
	"strconv"
)

// Annotations that say how an object is applied.
const (
	// HookAnnotation puts an object before or after all the others.
	HookAnnotation = "towline.io/hook"
	// HookWeightAnnotation orders hooks: the lowest goes first.
	HookWeightAnnotation = "towline.io/hook-weight"
	// RecreateAnnotation lets an object be deleted and made again, if a change is to a field that cannot change.
	RecreateAnnotation = "towline.io/recreate"
	// RestartOnChangeAnnotation has a workload restarted when a Secret or a ConfigMap that it uses changes.
	RestartOnChangeAnnotation = "towline.io/restart-on-change"
)

// The values of HookAnnotation.
const (
	HookBefore = "before"
	HookAfter  = "after"
)

// Section is a part of a revision.
type Section int

// The sections, in the order in which they are applied.
const (
	SectionFoundation Section = iota
	SectionBefore
	SectionPreHooks // Only ShownStep gives this, and SectionPostHooks.
	SectionMain
	SectionPostHooks
	SectionAfter
)

// Step is when an object is applied: its section, and for a hook its weight. A step of hooks must be done
// before any later step starts. Within a step, objects go by their [Phase].
type Step struct {
	Section Section
	Weight  int
}

// StepOf returns the step of an object with these annotations.
func StepOf(key Key, annotations map[string]string) Step {
	weight, _ := strconv.Atoi(annotations[HookWeightAnnotation])
	switch {
	case key.Phase() == PhaseFoundation:
		return Step{Section: SectionFoundation}
	case annotations[HookAnnotation] == HookBefore:
		return Step{SectionBefore, weight}
	case annotations[HookAnnotation] == HookAfter:
		return Step{SectionAfter, weight}
	}
	return Step{Section: SectionMain}
}

// IsHook reports whether the step is one of hooks.
func (s Step) IsHook() bool { return s.Section == SectionBefore || s.Section == SectionAfter }

// Compare says which of two steps comes first.
func (s Step) Compare(other Step) int {
	return cmp.Or(cmp.Compare(s.Section, other.Section), cmp.Compare(s.Weight, other.Weight))
}

// checkAnnotations refuses a value of one of Towline's own that would otherwise mean nothing.
func checkAnnotations(annotations map[string]any) error {
	for _, rule := range []struct{ annotation, either, or string }{
		{PruneAnnotation, PruneKeep, PruneDelete},
		{HookAnnotation, HookBefore, HookAfter},
		{RecreateAnnotation, "true", "false"},
		{HookWaitAnnotation, "true", "false"},
		{RestartOnChangeAnnotation, "true", "false"},
	} {
		if value, ok := annotations[rule.annotation]; ok && value != rule.either && value != rule.or {
			return fmt.Errorf("the annotation %s must be %q or %q", rule.annotation, rule.either, rule.or)
		}
	}
	if weight, ok := annotations[HookWeightAnnotation].(string); ok {
		if _, err := strconv.Atoi(weight); err != nil {
			return fmt.Errorf("the annotation %s must be a whole number in quotes", HookWeightAnnotation)
		}
	}
	if err := checkGeneratedFields(annotations); err != nil {
		return err
	}
	return checkChartHook(annotations)
}

// IsRestartable reports whether the object is a workload that replaces its pods when their template changes.
func (k Key) IsRestartable() bool {
	return k.Group == "apps" && (k.Kind == "Deployment" || k.Kind == "StatefulSet" || k.Kind == "DaemonSet")
}
