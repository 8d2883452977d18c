package decide

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/towline-io/towline/internal/manifest"
)

// RestartsPods reports whether Kubernetes replaces running pods, or restarts their containers, when an object is changed in place.
// A ReplicaSet, a Job and a CronJob leave their pods alone. What an operator does with a custom resource is not known.
func RestartsPods(key manifest.Key, before, after *unstructured.Unstructured) bool {
	if key.IsPod() {
		return HasPods(key, before) && !slices.Equal(imagesOf(before), imagesOf(after))
	}
	if !key.IsRestartable() {
		return false
	}
	if heldBack(after) >= min(podCount(before), podCount(after)) {
		return false
	}
	releasesOldPods := heldBack(after) < heldBack(before) && hasOldPods(before)
	return HasNewTemplate(before, after) || releasesOldPods
}

// RestartReplacesPods reports whether a restart of a live workload would replace any pod by itself.
func RestartReplacesPods(workload *unstructured.Unstructured) bool {
	return heldBack(workload) < podCount(workload)
}

// HasPods reports whether a live object is a built-in workload with pods that would end along with it.
func HasPods(key manifest.Key, live *unstructured.Unstructured) bool {
	switch {
	case key.IsPod():
		return !slices.Contains([]string{"Succeeded", "Failed"}, textAt(live.Object, "status", "phase"))
	case key.IsJob():
		return numberAt(live.Object, "status", "active") > 0
	}
	isWorkload := key.Group == "apps" || key.Group == "" && key.Kind == "ReplicationController"
	return isWorkload && podCount(live) > 0
}

func podCount(workload *unstructured.Unstructured) int64 {
	if workload.GetKind() == "DaemonSet" {
		return numberAt(workload.Object, "status", "currentNumberScheduled")
	}
	return numberAt(workload.Object, "spec", "replicas")
}

// heldBack returns how many of a workload's pods a new template does not reach by itself.
func heldBack(workload *unstructured.Unstructured) int64 {
	paused, _, _ := unstructured.NestedBool(workload.Object, "spec", "paused")
	if paused || textAt(workload.Object, "spec", "updateStrategy", "type") == "OnDelete" {
		return math.MaxInt64
	}
	return numberAt(workload.Object, "spec", "updateStrategy", "rollingUpdate", "partition")
}

// hasOldPods reports whether some pods of a workload are of an earlier template.
func hasOldPods(workload *unstructured.Unstructured) bool {
	if workload.GetKind() == "DaemonSet" {
		return numberAt(workload.Object, "status", "updatedNumberScheduled") < podCount(workload)
	}
	return numberAt(workload.Object, "status", "updatedReplicas") < numberAt(workload.Object, "status", "replicas")
}

// imagesOf returns the images of a pod's containers, sidecars included.
func imagesOf(pod *unstructured.Unstructured) (images []string) {
	for _, container := range mapsAt(pod.Object, "spec", "initContainers") {
		if container["restartPolicy"] == "Always" {
			images = append(images, textAt(container, "image"))
		}
	}
	for _, container := range mapsAt(pod.Object, "spec", "containers") {
		images = append(images, textAt(container, "image"))
	}
	return images
}
