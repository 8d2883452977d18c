package drift

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/towline-io/towline/internal/manifest"
)

// Yield gives a manifest the live values of the fields that are not Towline's to set, and reports whether
// there may be any. Those are the fields at the ignored pointers, and those that a controller has taken
// because it fills in a CA, fills in what the manifest leaves empty or, if toScalers, scales the object.
func Yield(want map[string]any, live *unstructured.Unstructured, ignored []string, toScalers bool) bool {
	yielded := len(ignored) > 0
	for _, c := range managedSetsOf(live) {
		if c.isTowline() || isTool(c.manager) {
			continue
		}
		for path := range c.fieldSet().Leaves().All() {
			if yieldField(want, live, path, c.isScale() && toScalers) {
				yielded = true
			}
		}
	}
	for _, pointer := range ignored {
		keepLive(want, live, pointer)
	}
	return yielded
}

// yieldField gives a manifest the live value of one field that a controller owns, if the controller may have it.
func yieldField(want map[string]any, live *unstructured.Unstructured, path fieldpath.Path, scaled bool) bool {
	name := path[len(path)-1].FieldName
	if name == nil {
		return false
	}
	parent, _ := valueAt(want, path[:len(path)-1])
	fields, _ := parent.(map[string]any)
	wanted, isSet := fields[*name]
	actual, found := valueAt(live.Object, path)
	if !isSet || !found {
		return false
	}
	if scaled || *name == "caBundle" || isLeftEmpty(wanted) {
		fields[*name] = actual
		return true
	}
	return false
}

func isLeftEmpty(value any) bool {
	items, isList := value.([]any)
	return value == nil || value == "" || isList && len(items) == 0
}

// ScaledByController reports whether a controller, and not a person, has set an object's replicas.
func ScaledByController(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(managedSetsOf(live), func(c managedSet) bool { return c.isScale() && !isTool(c.manager) })
}

// HasAutoscaler reports whether an object is the target of one of the HorizontalPodAutoscalers of its namespace.
func HasAutoscaler(key manifest.Key, autoscalers []unstructured.Unstructured) bool {
	return slices.ContainsFunc(autoscalers, func(autoscaler unstructured.Unstructured) bool {
		target, _, _ := unstructured.NestedStringMap(autoscaler.Object, "spec", "scaleTargetRef")
		return target["kind"] == key.Kind && target["name"] == key.Name
	})
}

var replicasPath = pathOf("spec", "replicas")

// DropsReplicas reports whether the write would put a live object's replicas back to their default.
// If adopting, it does so whoever deployed the object.
func (w Write) DropsReplicas(live *unstructured.Unstructured, adopting bool) bool {
	if has(w.Want, replicasPath) || !has(live.Object, replicasPath) || ScaledByController(live) {
		return false
	}
	return adopting || w.Had.Has(replicasPath)
}

// KeepReplicas gives the manifest the live object's replicas.
func (w Write) KeepReplicas(live *unstructured.Unstructured) {
	keepLive(w.Want, live, "/spec/replicas")
}
