package drift

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

const (
	// FieldManager is the same for every distribution, so that an object can change hands whole.
	FieldManager = "towline"
	// RestartManager restarts workloads. It is not one of Towline's own managers, so no apply takes its annotation away.
	RestartManager = "towline-restart"
	// ManagedLabel narrows the agent's watches. It never gets an object pruned: only the inventory does.
	ManagedLabel = "towline.io/managed"
	// MarkPatch is the merge patch that does what Mark does.
	MarkPatch = `{"metadata":{"labels":{"` + ManagedLabel + `":"true"}}}`
)

// Mark gives a manifest the label that watches go by.
func Mark(fields map[string]any) {
	u := unstructured.Unstructured{Object: fields}
	u.SetLabels(labels.Merge(u.GetLabels(), labels.Set{ManagedLabel: "true"}))
}

// IsMarked reports whether a live object has the label that watches go by.
func IsMarked(live *unstructured.Unstructured) bool { return live.GetLabels()[ManagedLabel] != "" }

// WrittenByTowline reports whether an object has been applied by any distribution, or is a copy of one that has.
func WrittenByTowline(live *unstructured.Unstructured) bool {
	return IsMarked(live) || slices.ContainsFunc(managedSetsOf(live), managedSet.isTowline)
}

// AppliedFields returns, as FieldsV1, the fields of an object that a manager owns by server-side apply.
func AppliedFields(live *unstructured.Unstructured, manager string) []byte {
	for _, c := range managedSetsOf(live) {
		if c.manager == manager && c.isApply() {
			return c.fields()
		}
	}
	return nil
}

// AppliedAt returns when Towline last changed or restarted an object, to the second.
func AppliedAt(live *unstructured.Unstructured) time.Time {
	var last time.Time
	for _, entry := range live.GetManagedFields() {
		isApply := entry.Manager == FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply
		if (isApply || entry.Manager == RestartManager) && entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}

// OwnsAnnotation reports whether a manager has set an annotation of an object.
func OwnsAnnotation(live *unstructured.Unstructured, manager, annotation string) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == manager && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.String(), annotation)
	})
}

// managedSet is one entry of an object's managedFields: the fields that one manager has set.
type managedSet struct {
	manager, operation, subresource string
	fieldsV1                        any
}

// managedSetsOf returns who has set what of an object, but for its status.
func managedSetsOf(live *unstructured.Unstructured) []managedSet {
	field, _, _ := unstructured.NestedFieldNoCopy(live.Object, "metadata", "managedFields")
	items, _ := field.([]any)
	var managed []managedSet
	for _, item := range items {
		entry, _ := item.(map[string]any)
		c := managedSet{fieldsV1: entry["fieldsV1"]}
		c.manager, _ = entry["manager"].(string)
		c.operation, _ = entry["operation"].(string)
		c.subresource, _ = entry["subresource"].(string)
		if c.subresource != "status" {
			managed = append(managed, c)
		}
	}
	return managed
}

// fields returns the set as FieldsV1, in a form that is the same for the same fields.
func (c managedSet) fields() []byte {
	if c.fieldsV1 == nil {
		return nil
	}
	data, _ := json.Marshal(c.fieldsV1) // It came from JSON.
	return data
}

func (c managedSet) fieldSet() *fieldpath.Set {
	if c.hasStringData() {
		return fieldSet(c.fields()).Union(c.writtenAsText())
	}
	return fieldSet(c.fields())
}

// hasStringData reports whether the manager has applied a Secret's stringData.
// That changes the Secret's data, and yet takes no field from whoever owns that.
func (c managedSet) hasStringData() bool {
	fields, _ := c.fieldsV1.(map[string]any)
	return fields["f:stringData"] != nil && !c.isTowline()
}

// writtenAsText returns the fields of a Secret's data that the manager has set through stringData.
func (c managedSet) writtenAsText() *fieldpath.Set {
	written := &fieldpath.Set{}
	if !c.hasStringData() {
		return written
	}
	for key := range within(fieldSet(c.fields()), pathOf("stringData")).All() {
		written.Insert(append(pathOf("data"), key...))
	}
	return written
}

func (c managedSet) isApply() bool { return c.operation == string(metav1.ManagedFieldsOperationApply) }

func (c managedSet) isScale() bool { return c.subresource == "scale" }

func (c managedSet) isTowline() bool {
	return c.manager == FieldManager || strings.HasPrefix(c.manager, FieldManager+"/")
}

var (
	// deployers are the managers that ship whole objects, as Towline does.
	deployers = sets.New(
		"kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace", "before-first-apply", "helm",
	)
	// otherTools are the other managers that act for a person, or compete for the whole object.
	otherTools = sets.New(
		"oc", "k9s", "Mozilla", "dashboard", "headlamp-server", "node-fetch", "Terraform",
		"argocd-controller", "kustomize-controller", "helm-controller", "fleetagent", "work-agent",
	)
)

// isTool reports whether a manager acts for a person or competes for the whole object, unlike a controller
// that looks after some fields of it. Kubernetes records only names, so this goes by those.
func isTool(manager string) bool {
	return deployers.Has(manager) || otherTools.Has(manager) || strings.HasPrefix(manager, "kubectl")
}

// fieldSet reads FieldsV1. What it cannot read counts as nothing.
func fieldSet(fields []byte) *fieldpath.Set {
	set := &fieldpath.Set{}
	if set.FromJSON(bytes.NewReader(fields)) != nil {
		return &fieldpath.Set{}
	}
	return set
}
