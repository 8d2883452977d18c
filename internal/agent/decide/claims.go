package decide

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/towline-io/towline/internal/manifest"
)

// Kubernetes deletes a PersistentVolumeClaim along with its owner. This file is about keeping that from happening.

// RetainClaimsPatch is the merge patch that stops a StatefulSet from making itself the owner of its claims.
const RetainClaimsPatch = `{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenDeleted":"Retain"}}}`

// ReleasingClaims is the problem of a StatefulSet whose controller has yet to see its latest spec.
var ReleasingClaims = waiting("waiting for the StatefulSet to let go of its claims, so that they are not deleted with it")

// SparesClaims reports whether a live object has claims that it must let go of before a verb deletes it.
// Only a prune may take them, and only if the StatefulSet is annotated so.
func SparesClaims(verb Verb, key manifest.Key, live *unstructured.Unstructured) bool {
	templates, _, _ := unstructured.NestedSlice(live.Object, "spec", "volumeClaimTemplates")
	if !key.IsStatefulSet() || len(templates) == 0 || live.GetDeletionTimestamp() != nil {
		return false
	}
	return verb != Prune || live.GetAnnotations()[manifest.PruneAnnotation] != manifest.PruneDelete
}

// OwnsClaims reports whether a StatefulSet's policy is to make itself the owner of its claims.
func OwnsClaims(set *unstructured.Unstructured) bool {
	return textAt(set.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"
}

// ControllerLags reports whether a workload's controller is at work on an earlier spec.
func ControllerLags(workload *unstructured.Unstructured) bool {
	observed := numberAt(workload.Object, "status", "observedGeneration")
	return observed > 0 && observed < workload.GetGeneration()
}

// IsOwnedBy reports whether the garbage collector would delete an object along with another.
func IsOwnedBy(object, owner *unstructured.Unstructured) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() })
}

// DisownPatch returns the merge patch that takes one owner off an object, unless that has changed since it was read.
func DisownPatch(object, owner *unstructured.Unstructured) ([]byte, error) {
	rest := slices.DeleteFunc(object.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() })
	metadata := map[string]any{"ownerReferences": rest, "resourceVersion": object.GetResourceVersion()}
	return json.Marshal(map[string]any{"metadata": metadata})
}

// numberAt returns the whole number at a path of an object, or zero if there is none.
func numberAt(object map[string]any, path ...string) int64 {
	value, _, _ := unstructured.NestedInt64(object, path...)
	return value
}
