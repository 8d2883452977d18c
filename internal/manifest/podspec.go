package manifest

import (
	"maps"
	"slices"
	"strings"
)

// PodSpec is the spec of the pods that an object runs. Its maps are the object's own, and not copies.
type PodSpec struct {
	// Spec has the containers, the volumes, and where the pods may run.
	Spec map[string]any
	// Template is the map whose "spec" is Spec, and whose "metadata" the pods get. For a Pod it is the object.
	// It is nil where a custom resource lists containers in another way.
	Template map[string]any
	// Custom says that it was found in a custom resource, by its shape. It may be a pattern or a patch that no pod runs.
	Custom bool
}

// PodImage is one use of an image in a pod spec.
type PodImage struct {
	// Image is the reference as it is written.
	Image string
	// Name is that of the container or the volume.
	Name string
	// PullPolicy is empty if the spec gives none.
	PullPolicy string
}

// templatePaths says where each built-in kind has its pod template.
var templatePaths = map[Key][]string{
	{Kind: "Pod"}:                        {},
	{Kind: "PodTemplate"}:                {"template"},
	{Kind: "ReplicationController"}:      {"spec", "template"},
	{Group: "apps", Kind: "DaemonSet"}:   {"spec", "template"},
	{Group: "apps", Kind: "Deployment"}:  {"spec", "template"},
	{Group: "apps", Kind: "ReplicaSet"}:  {"spec", "template"},
	{Group: "apps", Kind: "StatefulSet"}: {"spec", "template"},
	{Group: "batch", Kind: "Job"}:        {"spec", "template"},
	{Group: "batch", Kind: "CronJob"}:    {"spec", "jobTemplate", "spec", "template"},
}

// containerLists are the fields of a pod spec that list containers, in the order in which those start.
var containerLists = []string{"initContainers", "containers", "ephemeralContainers"}

// PodSpecs returns the pod specs of an object, always in the same order. A built-in workload has one.
// In a custom resource, every map with a list of containers counts as one.
func PodSpecs(object map[string]any) []PodSpec {
	kind := kindOf(object)
	if kind.Phase() == PhaseCustom {
		return customPodSpecs(contentOf(object), nil)
	}
	path, isWorkload := templatePaths[kind]
	if !isWorkload {
		return nil
	}
	template := object
	for _, field := range path {
		template, _ = template[field].(map[string]any)
	}
	spec, ok := template["spec"].(map[string]any)
	if !ok {
		return nil
	}
	return []PodSpec{{Spec: spec, Template: template}}
}

// Images returns the images of the init containers, the containers and the image volumes, in that order.
func (p PodSpec) Images() []PodImage {
	var images []PodImage
	add := func(image, name, pullPolicy any) {
		var found PodImage
		found.Image, _ = image.(string)
		found.Name, _ = name.(string)
		found.PullPolicy, _ = pullPolicy.(string)
		if found.Image != "" {
			images = append(images, found)
		}
	}
	for _, list := range containerLists {
		for _, container := range mapsIn(p.Spec[list]) {
			add(container["image"], container["name"], container["imagePullPolicy"])
		}
	}
	for _, volume := range mapsIn(p.Spec["volumes"]) {
		source, _ := volume["image"].(map[string]any)
		add(source["reference"], volume["name"], source["pullPolicy"])
	}
	return images
}

// customPodSpecs finds the pod specs at or below node. template is the map whose "spec" node is, if it is that.
func customPodSpecs(node any, template map[string]any) []PodSpec {
	var found []PodSpec
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			found = append(found, customPodSpecs(item, nil)...)
		}
	case map[string]any:
		if listsContainers(node) {
			found = append(found, PodSpec{Spec: node, Template: template, Custom: true})
		}
		for _, field := range slices.Sorted(maps.Keys(node)) {
			var parent map[string]any
			if field == "spec" && node["kind"] == nil {
				parent = node
			}
			found = append(found, customPodSpecs(node[field], parent)...)
		}
	}
	return found
}

func listsContainers(node map[string]any) bool {
	return slices.ContainsFunc(containerLists, func(list string) bool { return len(mapsIn(node[list])) > 0 })
}

// kindOf returns a key with only the object's group and kind.
func kindOf(object map[string]any) Key {
	apiVersion, _ := object["apiVersion"].(string)
	kind, _ := object["kind"].(string)
	group, _, hasGroup := strings.Cut(apiVersion, "/")
	if !hasGroup {
		group = ""
	}
	return Key{Group: group, Kind: kind}
}

// contentOf returns an object without its metadata and status.
func contentOf(object map[string]any) map[string]any {
	content := maps.Clone(object)
	delete(content, "metadata")
	delete(content, "status")
	return content
}

// mapsIn returns the maps in a list, or none if it is no list.
func mapsIn(list any) []map[string]any {
	items, _ := list.([]any)
	var found []map[string]any
	for _, item := range items {
		if item, ok := item.(map[string]any); ok {
			found = append(found, item)
		}
	}
	return found
}
