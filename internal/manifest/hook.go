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

// Order is when an object is applied. Objects of the same order go by their stages.
type Order struct {
	Phase  Phase
	Weight int
}

// OrderOf returns the order of an object with these annotations.
func OrderOf(key Key, annotations map[string]string) Order {
	weight, _ := strconv.Atoi(annotations[HookWeightAnnotation])
	switch {
	case key.Stage() == StageFoundation:
		return Order{Phase: PhaseFoundation}
	case annotations[HookAnnotation] == HookBefore:
		return Order{PhaseBefore, weight}
	case annotations[HookAnnotation] == HookAfter:
		return Order{PhaseAfter, weight}
	}
	return Order{Phase: PhaseMain}
}

// IsHook reports whether the order is that of a hook.
func (o Order) IsHook() bool { return o.Phase == PhaseBefore || o.Phase == PhaseAfter }

// Compare says which of two orders comes first.
func (o Order) Compare(other Order) int {
	return cmp.Or(cmp.Compare(o.Phase, other.Phase), cmp.Compare(o.Weight, other.Weight))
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
