package images

import (
	"fmt"
	"slices"
	"strings"

	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text"
)

func hasPlaceholder(image string) bool { return strings.Contains(image, manifest.Marker) }

// placeholderPaths returns the paths of the placeholders in some images, each once.
func placeholderPaths(uses []use) (paths []string) {
	for _, u := range uses {
		if !hasPlaceholder(u.image) {
			continue
		}
		found, _ := manifest.Placeholders(map[string]any{"image": u.image}) // No cluster can replace one that is malformed.
		for _, placeholder := range found {
			paths = append(paths, placeholder.Path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// substitute returns an image as an agent with some values applies it, or as it is if no agent could.
func substitute(image string, values manifest.Values) string {
	if !hasPlaceholder(image) {
		return image
	}
	object := map[string]any{"image": image}
	if manifest.Substitute(object, values) != nil {
		return image
	}
	return text.Clip(fmt.Sprint(object["image"]), maxImageBytes)
}
