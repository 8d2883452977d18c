package drift

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// TakeOverPatch returns the merge patch that follows the first apply of an adopted object, or nil if none is needed.
//
// Without it, those who wrote the object before would keep every field that a later revision drops. A deployer's
// fields become Towline's, so the next apply removes those that the manifest lacks. Other tools lose only
// the fields that the manifest has.
func TakeOverPatch(live *unstructured.Unstructured) ([]byte, error) {
	before := live.GetManagedFields()
	if !slices.ContainsFunc(before, isToolEntry) {
		return nil, nil
	}
	applied := fieldSet(AppliedFields(live, FieldManager))
	ours := applied
	var entries []metav1.ManagedFieldsEntry
	for _, entry := range before {
		switch {
		case !isToolEntry(entry):
			entries = append(entries, entry)
		case deployers.Has(entry.Manager) && entry.APIVersion == live.GetAPIVersion():
			ours = ours.Union(fieldSet(entry.FieldsV1.GetRawBytes()))
		default:
			entry.FieldsV1 = without(entry.FieldsV1, applied)
			if entry.FieldsV1 != nil {
				entries = append(entries, entry)
			}
		}
	}

	at := slices.IndexFunc(entries, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply
	})
	if at < 0 {
		return nil, nil
	}
	fields, err := ours.ToJSON()
	if err != nil {
		return nil, err
	}
	entries[at].FieldsV1 = metav1.NewFieldsV1(string(fields))
	return OwnersPatch(live, entries)
}

func isToolEntry(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "" && entry.FieldsV1 != nil && isTool(entry.Manager)
}

// without returns those of some fields that are not among taken, or nil if none is left.
func without(fields *metav1.FieldsV1, taken *fieldpath.Set) *metav1.FieldsV1 {
	rest, err := fieldSet(fields.GetRawBytes()).Difference(taken).ToJSON()
	if err != nil || string(rest) == "{}" {
		return nil
	}
	return metav1.NewFieldsV1(string(rest))
}
