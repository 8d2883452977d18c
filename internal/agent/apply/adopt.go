package apply

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// takeOver follows the first apply of an object that others wrote before. Without it they would hold
// on to every field that a later revision drops. A deployer's fields become Towline's, so that those
// which the manifest lacks go now. Other people's tools lose only those that the manifest has.
func (p *pass) takeOver(ctx context.Context, o *object, live *unstructured.Unstructured, want map[string]any) (*unstructured.Unstructured, error) {
	applied := fieldSet(appliedFields(live, fieldManager))
	ours, changed := applied, false
	var entries []metav1.ManagedFieldsEntry
	for _, entry := range live.GetManagedFields() {
		if entry.Subresource != "" || entry.FieldsV1 == nil || !(claim{manager: entry.Manager}).byHand() {
			entries = append(entries, entry)
			continue
		}
		theirs := fieldSet(entry.FieldsV1.GetRawBytes())
		if changed = true; deployers.Has(entry.Manager) && entry.APIVersion == live.GetAPIVersion() {
			ours = ours.Union(theirs)
		} else if rest, err := theirs.Difference(applied).ToJSON(); err == nil && string(rest) != "{}" {
			entry.FieldsV1 = metav1.NewFieldsV1(string(rest))
			entries = append(entries, entry)
		}
	}
	at := slices.IndexFunc(entries, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == fieldManager && entry.Operation == metav1.ManagedFieldsOperationApply
	})
	if !changed || at < 0 {
		return live, nil
	}
	fields, err := ours.ToJSON()
	if err != nil {
		return nil, err
	}
	entries[at].FieldsV1 = metav1.NewFieldsV1(string(fields))
	change, err := json.Marshal(map[string]any{"metadata": map[string]any{"managedFields": entries, "resourceVersion": live.GetResourceVersion()}})
	if err != nil {
		return nil, err
	}
	if live, err = p.patch(ctx, o, types.MergePatchType, change); err != nil {
		return nil, err
	}
	(&unstructured.Unstructured{Object: want}).SetResourceVersion(live.GetResourceVersion())
	return p.apply(ctx, o, want)
}
