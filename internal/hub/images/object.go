package images

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/manifest"
)

// maxImageBytes is twice the longest reference that a registry takes. Longer text is no image.
const maxImageBytes = 1024

// use is an image, and what has it.
type use struct {
	// image is as it is written, with any placeholders.
	image string
	// objects names the first few.
	objects []string
	// hook says that all of them are hooks.
	hook bool
	// agentTag says that only the tag is known, since each agent keeps the repository that it was installed from.
	agentTag bool
	// keepsOldPods names one of the objects that is healthy while its pods have an earlier template, if any is.
	keepsOldPods string
}

// usesOf returns the images of one object, each once.
func usesOf(object map[string]any) []use {
	u := unstructured.Unstructured{Object: object}
	key := manifest.Key{Group: u.GroupVersionKind().Group, Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName()}
	annotations := u.GetAnnotations()
	base := use{
		objects: []string{key.String()},
		hook:    annotations[manifest.HookAnnotation] != "" || annotations[manifest.HookEventsAnnotation] != "",
	}
	if keepsOldPods(key, object) {
		base.keepsOldPods = key.String()
	}

	images := imagesOf(key, object)
	if tag := agentTag(&u); tag != "" {
		images = []string{install.AgentName + tag}
		base.agentTag = true
	}
	slices.Sort(images)
	var uses []use
	for _, image := range slices.Compact(images) {
		if len(image) <= maxImageBytes {
			base.image = image
			uses = append(uses, base)
		}
	}
	return uses
}

// keepsOldPods reports whether a workload is paused, or updates only the pods that are deleted or in a partition.
func keepsOldPods(key manifest.Key, object map[string]any) bool {
	paused, _, _ := unstructured.NestedBool(object, "spec", "paused")
	strategy, _, _ := unstructured.NestedString(object, "spec", "updateStrategy", "type")
	partition, _, _ := unstructured.NestedInt64(object, "spec", "updateStrategy", "rollingUpdate", "partition")
	return key.Group == "apps" && (paused || strategy == "OnDelete" || partition > 0)
}

func imagesOf(key manifest.Key, object map[string]any) (images []string) {
	for _, spec := range manifest.PodSpecs(object) {
		for _, found := range spec.Images() {
			images = append(images, found.Image)
		}
	}
	if key.Phase() != manifest.PhaseCustom {
		return images
	}
	content := maps.Clone(object)
	delete(content, "metadata")
	delete(content, "status")
	return append(images, imageFields(content)...)
}

// agentTag returns the tag or the digest of an AgentImage that names no whole image, with its separator.
func agentTag(u *unstructured.Unstructured) string {
	if u.GetAPIVersion() != install.AgentImageAPIVersion || u.GetKind() != install.AgentImageKind {
		return ""
	}
	tag, _, _ := unstructured.NestedString(u.Object, "spec", "tag")
	if tag == "" || strings.HasPrefix(tag, "@") {
		return tag
	}
	return ":" + tag
}

// imageFields returns the values of the fields at or below node that operators commonly take an image from.
func imageFields(node any) (images []string) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			images = append(images, imageFields(item)...)
		}
	case map[string]any:
		for field, value := range node {
			if image := imageIn(field, value); image != "" {
				images = append(images, image)
			}
			images = append(images, imageFields(value)...)
		}
	}
	return images
}

// imageIn returns the image that one field names, if it names any.
func imageIn(field string, value any) string {
	if field != "image" && field != "imageName" && !strings.HasSuffix(field, "Image") {
		return ""
	}
	image, _ := value.(string)
	if parts, inParts := value.(map[string]any); inParts {
		image = joinParts(parts)
	}
	if strings.ContainsAny(image, " \t\n*") || strings.Contains(image, "://") {
		return "" // It is prose, a policy's pattern, or the address of a picture or a disk.
	}
	return image
}

// joinParts returns the image that a map names in the manner of Helm's values.
func joinParts(parts map[string]any) string {
	part := func(name string) string {
		switch value := parts[name].(type) {
		case string, int64, float64:
			return fmt.Sprint(value)
		default:
			return ""
		}
	}
	image := cmp.Or(part("repository"), part("name"))
	if image == "" {
		return ""
	}
	if registry := part("registry"); registry != "" {
		image = registry + "/" + image
	}
	if tag := part("tag"); tag != "" {
		image += ":" + tag
	}
	if digest := part("digest"); digest != "" {
		image += "@" + digest
	}
	return image
}
