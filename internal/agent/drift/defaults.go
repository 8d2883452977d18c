package drift

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// This file is about the fields that an API server derives from others. Nobody owns such a field, so it outlives
// what it was derived from. No error tells of that, so each case has to be known.

// podSpecPaths says where the built-in kinds have the spec of their pods.
var podSpecPaths = map[schema.GroupKind][]string{
	{Kind: "Pod"}:                        {"spec"},
	{Kind: "PodTemplate"}:                {"template", "spec"},
	{Kind: "ReplicationController"}:      {"spec", "template", "spec"},
	{Group: "apps", Kind: "DaemonSet"}:   {"spec", "template", "spec"},
	{Group: "apps", Kind: "Deployment"}:  {"spec", "template", "spec"},
	{Group: "apps", Kind: "ReplicaSet"}:  {"spec", "template", "spec"},
	{Group: "apps", Kind: "StatefulSet"}: {"spec", "template", "spec"},
	{Group: "batch", Kind: "Job"}:        {"spec", "template", "spec"},
	{Group: "batch", Kind: "CronJob"}:    {"spec", "jobTemplate", "spec", "template", "spec"},
}

// podSpecOf returns the spec of an object's pods and its path, or nil if it has none.
func podSpecOf(object map[string]any) (map[string]any, fieldpath.Path) {
	names := podSpecPaths[kindOf(object)]
	if names == nil {
		return nil, nil
	}
	field, _, _ := unstructured.NestedFieldNoCopy(object, names...)
	spec, _ := field.(map[string]any)
	return spec, pathOf(names...)
}

func kindOf(object map[string]any) schema.GroupKind {
	u := unstructured.Unstructured{Object: object}
	return u.GroupVersionKind().GroupKind()
}

// SetTwins has the manifest say the same in serviceAccountName and in the deprecated serviceAccount.
// The API server fills each from the other, so one that is left out would bring back the old name.
func (w Write) SetTwins() {
	const current, deprecated = "serviceAccountName", "serviceAccount"
	spec, path := podSpecOf(w.Want)
	if name, _ := spec[current].(string); spec == nil || name != "" {
		return
	}
	name, _ := spec[deprecated].(string)
	if name != "" || w.Had.Has(below(path, current)) || w.Had.Has(below(path, deprecated)) {
		spec[current] = name
		spec[deprecated] = name
	}
}

// StaysHeadless reports whether the write has dropped clusterIP: None from a Service, to no effect.
// The field is immutable, but the API server keeps it without a word.
func (w Write) StaysHeadless(written *unstructured.Unstructured) bool {
	path := pathOf("spec", "clusterIP")
	if kindOf(w.Want) != (schema.GroupKind{Kind: "Service"}) || !w.Had.Has(path) || has(w.Want, path) {
		return false
	}
	address, _ := valueAt(written.Object, path)
	return address == "None"
}

// staleDefaults returns each imagePullPolicy that was the default for an earlier image, and is not for the manifest's.
func staleDefaults(want map[string]any, live *unstructured.Unstructured) *fieldpath.Set {
	stale := &fieldpath.Set{}
	spec, path := podSpecOf(want)
	if kind := live.GetKind(); spec == nil || kind == "Pod" || kind == "Job" { // Theirs cannot change.
		return stale
	}
	for _, list := range []string{"initContainers", "containers"} {
		containers, _ := spec[list].([]any)
		for _, item := range containers {
			container, _ := item.(map[string]any)
			image, _ := container["image"].(string)
			at := append(below(path, list), fieldpath.PathElement{Key: fieldpath.KeyByFields("name", nameOf(item))})
			at = below(at, "imagePullPolicy")
			policy, found := valueAt(live.Object, at)
			if found && image != "" && !has(want, at) && policy != defaultPullPolicy(image) && !isOwnedWhole(live, at) {
				stale.Insert(at)
			}
		}
	}
	return stale
}

func defaultPullPolicy(image string) string {
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, hasTag := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	if tag == "latest" || !hasTag && !hasDigest {
		return "Always"
	}
	return "IfNotPresent"
}
