package drift

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Server-side apply removes a field only if the manifest has dropped it and nobody else owns it. So a field that is
// to go in spite of its owner is first reclaimed: a patch of managedFields makes it Towline's alone, and changes
// nothing else. The apply that follows then removes it, in the same step as it makes the rest of the change.

// Write is an apply of a manifest to an object that may be there already.
type Write struct {
	Manager string
	// Want is the manifest.
	Want map[string]any
	// Had is the fields that the manifest before it set.
	Had *fieldpath.Set
	// Ignored has the JSON pointers to the fields that are left alone.
	Ignored []string
	// Yielded says that some of Had was there only to keep another writer's value.
	Yielded bool

	isDone bool
}

// FieldsBefore returns the fields that an object's last manifest set. recorded is what the inventory has of them,
// and live may be nil. If adopting, the last manifest is that of the tool which deployed the object.
func FieldsBefore(recorded []byte, live *unstructured.Unstructured, manager string, adopting bool) *fieldpath.Set {
	fields := fieldSet(recorded)
	if live == nil || len(recorded) > 0 {
		return fields
	}
	for _, c := range managedSetsOf(live) {
		if c.manager == manager && c.isApply() || adopting && c.isApply() && deployers.Has(c.manager) {
			fields = fields.Union(c.fieldSet())
		}
	}
	return fields
}

// Leftovers returns the fields of a live object that the write would leave behind, although they stem from an earlier
// manifest or stand in the place of something that one had. What was merely added to the object is not among them.
func (w Write) Leftovers(live *unstructured.Unstructured) *fieldpath.Set {
	left := staleDefaults(w.Want, live)
	for _, c := range managedSetsOf(live) {
		switch {
		case c.isTowline():
		case isTool(c.manager):
			theirs := c.fieldSet()
			left = left.Union(w.dropped(theirs)).Union(w.droppedSections(theirs, live))
			if !w.isDone {
				left = left.Union(w.substitutes(theirs, live)).Union(w.otherSources(theirs, live))
			}
		case !w.Yielded:
			left = left.Union(w.droppedLists(c.fieldSet(), live))
		}
	}
	return w.withoutIgnored(left, live)
}

// After returns the write as it is to be judged against its own answer. An item or a source that is missing there may have
// been removed by the write itself, so that is no sign that a person has put another in its place.
func (w Write) After() Write {
	w.isDone = true
	return w
}

// dropped returns those of another writer's fields that the last manifest had, and that this one has not.
func (w Write) dropped(theirs *fieldpath.Set) *fieldpath.Set {
	return filter(theirs.Intersection(w.Had), func(path fieldpath.Path) bool { return !has(w.Want, path) })
}

// droppedLists is dropped for a controller. That keeps a value which the manifest cedes to it. But a list that
// it has appended to still has the last manifest's items, so that goes, and the controller appends again.
func (w Write) droppedLists(theirs *fieldpath.Set, live *unstructured.Unstructured) *fieldpath.Set {
	return filter(w.dropped(theirs.Leaves()), func(path fieldpath.Path) bool {
		actual, _ := valueAt(live.Object, path)
		return holdsList(actual)
	})
}

// substitutes returns the items that a person has put in the place of one that the last manifest had.
// To change the key of an item, such as a port's number, is to remove it and add another.
func (w Write) substitutes(theirs *fieldpath.Set, live *unstructured.Unstructured) *fieldpath.Set {
	found := &fieldpath.Set{}
	for path := range w.Had.All() {
		last := len(path) - 1
		if path[last].Key == nil || depthIn(live.Object, path) != last {
			continue
		}
		for _, item := range itemsAt(theirs, path[:last]) {
			if theirs.Has(item) && !has(w.Want, item) {
				found.Insert(item)
			}
		}
	}
	return found
}

// otherSources returns the source that a person has given a volume or a variable in the place of the last manifest's.
func (w Write) otherSources(theirs *fieldpath.Set, live *unstructured.Unstructured) *fieldpath.Set {
	found := &fieldpath.Set{}
	for path := range w.Had.All() {
		depth := depthIn(live.Object, path)
		if depth < 2 || depth == len(path) || path[depth-1].Key == nil {
			continue
		}
		if list := path[depth-2].String(); list != ".volumes" && list != ".env" {
			continue
		}
		for field := range within(theirs, path[:depth]).All() {
			if source := append(path[:depth].Copy(), field[0]); !has(w.Want, source) {
				found.Insert(source)
			}
		}
	}
	return found
}

// collections are the maps whose entries have nothing to do with each other.
var collections = sets.New("spec", "metadata", "labels", "annotations", "data", "binaryData")

// droppedSections returns the maps that the manifest has dropped whole, such as a probe, after a person has changed
// what it had there. The rest of such a map is part of that change.
func (w Write) droppedSections(theirs *fieldpath.Set, live *unstructured.Unstructured) *fieldpath.Set {
	found := &fieldpath.Set{}
	for path := range w.Had.All() {
		depth := depthIn(w.Want, path)
		if depth >= len(path)-1 || path[depth].FieldName == nil || path[depth+1].FieldName == nil {
			continue
		}
		section := path[:depth+1]
		changed := theirs.Has(path) || !has(live.Object, path)
		if changed && touches(theirs, section) && !collections.Has(*path[depth].FieldName) {
			found.Insert(section)
		}
	}
	return found
}

func (w Write) withoutIgnored(fields *fieldpath.Set, live *unstructured.Unstructured) *fieldpath.Set {
	return filter(fields, func(path fieldpath.Path) bool {
		return !slices.ContainsFunc(w.Ignored, func(pointer string) bool { return overlaps(pointer, path, live) })
	})
}

// ReclaimPatch returns the merge patch that makes some fields of a live object a manager's alone.
func ReclaimPatch(live *unstructured.Unstructured, manager string, fields *fieldpath.Set) ([]byte, error) {
	ours := fields
	var entries []metav1.ManagedFieldsEntry
	mine := metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: live.GetAPIVersion(), FieldsType: "FieldsV1",
	}
	for _, entry := range live.GetManagedFields() {
		if entry.FieldsV1 == nil {
			continue
		}
		owned := fieldSet(entry.FieldsV1.GetRawBytes())
		if entry.Manager == manager && entry.Operation == mine.Operation {
			mine = entry
			ours = ours.Union(owned)
			continue
		}
		taken := owned.Difference(owned.RecursiveDifference(fields))
		ours = ours.Union(taken)
		entry.FieldsV1 = without(entry.FieldsV1, taken)
		if entry.FieldsV1 != nil {
			entries = append(entries, entry)
		}
	}
	data, err := ours.ToJSON()
	if err != nil {
		return nil, err
	}
	mine.FieldsV1 = metav1.NewFieldsV1(string(data))
	return OwnersPatch(live, append(entries, mine))
}

// OwnersPatch returns the merge patch that gives a live object other managedFields, unless it has changed since it was read.
func OwnersPatch(live *unstructured.Unstructured, entries []metav1.ManagedFieldsEntry) ([]byte, error) {
	if len(entries) == 0 {
		entries = []metav1.ManagedFieldsEntry{{}} // That is how an API server is told to clear them.
	}
	metadata := map[string]any{"managedFields": entries, "resourceVersion": live.GetResourceVersion()}
	return json.Marshal(map[string]any{"metadata": metadata})
}
