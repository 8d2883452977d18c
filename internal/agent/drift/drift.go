// Package drift knows who has set which fields of a live object, and how it differs from what Towline applied.
//
// It does not compare whole objects. Whoever changes or removes a field takes it from the manager that applied
// it, so only the fields that Towline has lost are compared. Defaults, status and normalised values thus never
// look like drift. The package does no I/O and reads no clock.
package drift

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/text"
)

// Drift is how a live object differs from what was applied.
type Drift struct {
	// Missing says that the object has been deleted.
	Missing bool
	// ChangedBy is the field manager that has changed it, if that is known.
	ChangedBy string
	Message   string
}

// OfIdentity returns the drift of an object that is gone, or is not the one that was written. Otherwise it returns nil.
func OfIdentity(entry *statev1.Entry, live *unstructured.Unstructured) *Drift {
	if live == nil {
		return &Drift{Missing: true, Message: "it was deleted"}
	}
	if string(live.GetUID()) != entry.GetUid() {
		return &Drift{Message: "it was replaced"}
	}
	return nil
}

// OfFields returns how the fields of a live object differ from its manifest, want, or nil if they do not.
// The entry records what manager last applied, and ignored has the JSON pointers that are ignored today.
// It changes want.
func OfFields(want map[string]any, live *unstructured.Unstructured, entry *statev1.Entry, manager string, ignored []string) *Drift {
	yielded := Yield(want, live, ignored, true)
	Mark(want)
	Write{Want: want, Had: &fieldpath.Set{}}.SetTwins()

	applied := fieldSet(entry.GetFields()).Leaves()
	lost := applied.Difference(fieldSet(AppliedFields(live, manager)))
	for _, c := range managedSetsOf(live) {
		lost = lost.Union(applied.Intersection(c.writtenAsText()))
	}
	if found := differences(want, live, lost, !yielded); found != nil {
		return found
	}

	// The last write gave these fields their live values, so Towline owns them even where they differ.
	for _, pointer := range NoLongerIgnored(entry, ignored) {
		withLive := runtime.DeepCopyJSON(want)
		keepLive(withLive, live, pointer)
		if !reflect.DeepEqual(withLive, want) {
			return &Drift{Message: pointer + " differs, and is no longer ignored"}
		}
	}
	return nil
}

// differences describes those of some fields at which a live object is not as wanted, or returns nil.
func differences(want map[string]any, live *unstructured.Unstructured, fields *fieldpath.Set, exact bool) *Drift {
	changed := &fieldpath.Set{}
	var paths []string
	for path := range fields.All() {
		if differsAt(want, live, path, exact) && !isAppendedTo(want, live, path) {
			changed.Insert(path)
			paths = append(paths, path.String())
		}
	}
	if len(paths) == 0 {
		return nil
	}

	what := paths[0]
	if len(paths) > 1 {
		what += " and " + text.Count(len(paths)-1, "more field")
	}
	manager := lastManagerOf(live, changed)
	if manager == "" {
		return &Drift{Message: what + " was removed"}
	}
	return &Drift{ChangedBy: manager, Message: what + " was changed by " + manager}
}

func differsAt(want map[string]any, live *unstructured.Unstructured, path fieldpath.Path, exact bool) bool {
	wanted, _ := valueAt(want, path)
	if wanted == nil {
		return false
	}
	actual, found := valueAt(live.Object, path)
	if !found {
		return wanted != "" // Even to lose false is a change, where the default is true.
	}
	if fields, isMap := wanted.(map[string]any); isMap && len(fields) == 0 {
		// {} gives no opinion on what others put in it, unless it is one whole, as a selector is.
		return !isZero(actual) && isOwnedWhole(live, path)
	}
	return !agrees(wanted, actual, exact)
}

// isOwnedWhole reports whether some manager owns the value at a path as one field.
func isOwnedWhole(live *unstructured.Unstructured, path fieldpath.Path) bool {
	return slices.ContainsFunc(managedSetsOf(live), func(c managedSet) bool { return c.fieldSet().Leaves().Has(path) })
}

// lastManagerOf returns the last manager that owns any of some fields, or "".
func lastManagerOf(live *unstructured.Unstructured, fields *fieldpath.Set) string {
	for _, c := range slices.Backward(managedSetsOf(live)) {
		if !c.fieldSet().Intersection(fields).Empty() {
			return c.manager
		}
	}
	return ""
}
