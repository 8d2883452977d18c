package drift

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/towline-io/towline/internal/manifest"
)

// pathOf returns the path that some field names make.
func pathOf(names ...string) fieldpath.Path { return below(nil, names...) }

// below returns a new path, which goes on from another by some field names.
func below(path fieldpath.Path, names ...string) fieldpath.Path {
	path = path.Copy()
	for _, name := range names {
		path = append(path, fieldpath.PathElement{FieldName: &name})
	}
	return path
}

// has reports whether an object or a manifest has something at a path.
func has(object map[string]any, path fieldpath.Path) bool { return depthIn(object, path) == len(path) }

// depthIn counts how many steps of a path can be followed in an object.
func depthIn(node any, path fieldpath.Path) int {
	for depth, step := range path {
		next, found := child(node, step)
		if !found || isOtherProtocol(next, step) {
			return depth
		}
		node = next
	}
	return len(path)
}

// isOtherProtocol reports whether a port leaves its protocol to the default, while a step names another.
func isOtherProtocol(item any, step fieldpath.PathElement) bool {
	fields, _ := item.(map[string]any)
	if step.Key == nil || fields["protocol"] != nil {
		return false
	}
	for _, part := range *step.Key {
		if part.Name == "protocol" {
			return !equals("TCP", part.Value)
		}
	}
	return false
}

// within returns the part of a set that is below a path.
func within(set *fieldpath.Set, path fieldpath.Path) *fieldpath.Set {
	for _, step := range path {
		set = set.WithPrefix(step)
	}
	return set
}

// touches reports whether a set has a path, or anything below it.
func touches(set *fieldpath.Set, path fieldpath.Path) bool {
	return set.Has(path) || !within(set, path).Empty()
}

// itemsAt returns the paths of the items that a set touches in a list with keys.
func itemsAt(set *fieldpath.Set, list fieldpath.Path) []fieldpath.Path {
	var items []fieldpath.Path
	for path := range within(set, list).All() {
		item := append(list.Copy(), path[0])
		if path[0].Key != nil && !slices.ContainsFunc(items, item.Equals) {
			items = append(items, item)
		}
	}
	return items
}

func filter(set *fieldpath.Set, keep func(fieldpath.Path) bool) *fieldpath.Set {
	kept := &fieldpath.Set{}
	for path := range set.All() {
		if keep(path) {
			kept.Insert(path)
		}
	}
	return kept
}

// overlaps reports whether a JSON pointer and a path of a live object name the same field, or one lies within the other.
func overlaps(pointer string, path fieldpath.Path, live *unstructured.Unstructured) bool {
	steps, err := manifest.ParsePointer(pointer)
	if err != nil {
		return false
	}
	var node any = live.Object
	for i, step := range path[:min(len(path), len(steps))] {
		items, _ := node.([]any)
		name := strconv.Itoa(indexOf(items, step))
		if step.FieldName != nil {
			name = *step.FieldName
		}
		if steps[i] != name && steps[i] != "*" {
			return false
		}
		node, _ = child(node, step)
	}
	return true
}
