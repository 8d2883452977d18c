package drift

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
)

// Ignored returns the JSON pointers to the fields of an object that its distribution ignores.
func Ignored(key manifest.Key, hold *agentv1.Hold) []string {
	var pointers []string
	for _, rule := range hold.GetDrift().GetIgnore() {
		if key.Matches(rule.GetObjects(), hold.GetNamespace()) {
			pointers = append(pointers, rule.GetPath())
		}
	}
	return pointers
}

// NoLongerIgnored returns the pointers that an object's last write ignored, and that are not among ignored.
func NoLongerIgnored(entry *statev1.Entry, ignored []string) []string {
	return slices.DeleteFunc(slices.Clone(entry.GetIgnored()), func(pointer string) bool {
		return slices.Contains(ignored, pointer)
	})
}

// StillIgnored returns the pointers that an object's last write ignored, and that are among ignored.
func StillIgnored(entry *statev1.Entry, ignored []string) []string {
	return slices.DeleteFunc(slices.Clone(entry.GetIgnored()), func(pointer string) bool {
		return !slices.Contains(ignored, pointer)
	})
}

// keepLive gives a manifest the live values at a pointer.
func keepLive(want map[string]any, live *unstructured.Unstructured, pointer string) {
	steps, err := manifest.ParsePointer(pointer)
	if err != nil {
		return
	}
	overlay(want, live.Object, steps)

	// A value that the manifest has dropped would be reset. Maps and lists may be others' to keep up.
	value, _, _ := unstructured.NestedFieldNoCopy(live.Object, steps...)
	switch value.(type) {
	case string, int64, float64, bool:
		_ = unstructured.SetNestedField(want, value, steps...) // It fails only if the manifest has no map on the way.
	}
}

// overlay gives a manifest the live values at the steps of a pointer, where the manifest sets any.
func overlay(want, live any, steps []string) {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		overlayMap(want, fields, steps)
	case []any:
		items, _ := live.([]any)
		overlayList(want, items, steps)
	}
}

func overlayMap(want, live map[string]any, steps []string) {
	for key := range want {
		if steps[0] != key && steps[0] != "*" {
			continue
		}
		actual, found := live[key]
		switch {
		case len(steps) > 1:
			overlay(want[key], actual, steps[1:])
		case found:
			want[key] = actual
		default:
			delete(want, key)
		}
	}
}

func overlayList(want, live []any, steps []string) {
	for i := range want {
		if steps[0] != strconv.Itoa(i) && steps[0] != "*" {
			continue
		}
		at := counterpart(want, live, i)
		if at < 0 {
			continue
		}
		if len(steps) > 1 {
			overlay(want[i], live[at], steps[1:])
		} else {
			want[i] = live[at]
		}
	}
}

// counterpart finds a manifest's item in a live list, or returns -1. It goes by name if the item has one,
// since a sidecar may have been put before it, and otherwise by place.
func counterpart(want, live []any, i int) int {
	name := nameOf(want[i])
	if i < len(live) && nameOf(live[i]) == name {
		return i
	}
	if name == "" {
		return -1
	}
	return slices.IndexFunc(live, func(item any) bool { return nameOf(item) == name })
}

func nameOf(item any) string {
	fields, _ := item.(map[string]any)
	name, _ := fields["name"].(string)
	return name
}
