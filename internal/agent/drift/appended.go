package drift

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// isAppendedTo reports whether a controller has taken a field only by adding items to a list in it.
// Some lists are owned as one whole, so that whoever adds an item takes them all.
func isAppendedTo(want map[string]any, live *unstructured.Unstructured, path fieldpath.Path) bool {
	wanted, _ := valueAt(want, path)
	actual, _ := valueAt(live.Object, path)
	if !holdsList(actual) || mustBeExact(live, path) || !extends(wanted, actual) {
		return false
	}
	return slices.ContainsFunc(managedSetsOf(live), func(c managedSet) bool {
		return !c.isTowline() && !isTool(c.manager) && c.fieldSet().Has(path)
	})
}

// mustBeExact reports whether one more item in a list would grant access, or change what a container runs.
func mustBeExact(live *unstructured.Unstructured, path fieldpath.Path) bool {
	if kind := kindOf(live.Object); kind.Group == "rbac.authorization.k8s.io" || kind.Kind == "NetworkPolicy" {
		return true
	}
	name := path[len(path)-1].FieldName
	return name != nil && (*name == "command" || *name == "args")
}

// holdsList reports whether a value is a list, or a map with a list in it, as a label selector may be.
func holdsList(node any) bool {
	fields, _ := node.(map[string]any)
	for _, field := range fields {
		if isList(field) {
			return true
		}
	}
	return isList(node)
}

func isList(node any) bool {
	_, is := node.([]any)
	return is
}

// extends reports whether a live value is the manifest's, but for more items in its lists.
func extends(want, live any) bool {
	switch live := live.(type) {
	case []any:
		missing, _ := want.([]any)
		for _, item := range live {
			if len(missing) > 0 && agrees(missing[0], item, false) {
				missing = missing[1:]
			}
		}
		return len(missing) == 0
	case map[string]any:
		fields, _ := want.(map[string]any)
		for key := range live {
			if !extends(fields[key], live[key]) {
				return false
			}
		}
		for key := range fields {
			if _, found := live[key]; !found && !isZero(fields[key]) {
				return false
			}
		}
		return true
	}
	return agrees(want, live, true)
}
