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
)

// The values of HookAnnotation.
const (
	HookBefore = "before"
	HookAfter  = "after"
)

// Phase is a part of a revision, in the order in which they are applied.
type Phase int

// The phases. A phase of hooks must be done before any later one starts.
const (
	PhaseFoundation Phase = iota
	PhaseBefore
	PhaseMain
	PhaseAfter
)

// Turn is when an object is applied. Objects of one turn go by their stages.
type Turn struct {
	Phase  Phase
	Weight int
}

// TurnOf returns the turn of an object with these annotations.
func TurnOf(key Key, annotations map[string]string) Turn {
	weight, _ := strconv.Atoi(annotations[HookWeightAnnotation])
	switch {
	case key.Stage() == StageFoundation:
		return Turn{Phase: PhaseFoundation}
	case annotations[HookAnnotation] == HookBefore:
		return Turn{PhaseBefore, weight}
	case annotations[HookAnnotation] == HookAfter:
		return Turn{PhaseAfter, weight}
	}
	return Turn{Phase: PhaseMain}
}

// IsHook reports whether the turn is one of hooks.
func (t Turn) IsHook() bool { return t.Phase == PhaseBefore || t.Phase == PhaseAfter }

// Compare orders turns.
func (t Turn) Compare(other Turn) int {
	return cmp.Or(cmp.Compare(t.Phase, other.Phase), cmp.Compare(t.Weight, other.Weight))
}

// checkAnnotations refuses a value of one of Towline's own that would otherwise mean nothing.
func checkAnnotations(annotations map[string]any) error {
	for _, rule := range []struct{ annotation, either, or string }{
		{PruneAnnotation, PruneKeep, PruneDelete},
		{HookAnnotation, HookBefore, HookAfter},
		{RecreateAnnotation, "true", "false"},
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
	return nil
}
