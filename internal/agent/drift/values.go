package drift

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// valueAt returns what an object has at a path.
func valueAt(node any, path fieldpath.Path) (_ any, found bool) {
	for _, step := range path {
		node, found = child(node, step)
		if !found {
			return nil, false
		}
	}
	return node, true
}

func child(node any, step fieldpath.PathElement) (_ any, found bool) {
	if step.FieldName != nil {
		fields, _ := node.(map[string]any)
		field, found := fields[*step.FieldName]
		return field, found
	}
	items, _ := node.([]any)
	at := indexOf(items, step)
	if at < 0 {
		return nil, false
	}
	return items[at], true
}

func indexOf(items []any, step fieldpath.PathElement) int {
	switch {
	case step.Index != nil && *step.Index < len(items):
		return *step.Index
	case step.Value != nil:
		return slices.IndexFunc(items, func(item any) bool { return equals(item, *step.Value) })
	case step.Key != nil:
		return indexByKey(items, *step.Key)
	}
	return -1
}

// indexByKey finds the item that has most of a key's parts, and contradicts none.
// A manifest may leave a part of a key to its default, as with a port's protocol.
func indexByKey(items []any, key value.FieldList) int {
	best, most := -1, 0
	for i, item := range items {
		if matched := matchingParts(item, key); matched > most {
			best, most = i, matched
		}
	}
	return best
}

// matchingParts counts the parts of a key that an item has. It returns zero if the item contradicts one.
func matchingParts(item any, key value.FieldList) int {
	fields, _ := item.(map[string]any)
	matched := 0
	for _, part := range key {
		field, isSet := fields[part.Name]
		if !isSet {
			continue
		}
		if !equals(field, part.Value) {
			return 0
		}
		matched++
	}
	return matched
}

func equals(node any, other value.Value) bool {
	return value.Equals(value.NewValueInterface(node), other)
}

// isZero reports whether a value is one that an API server may leave out.
func isZero(node any) bool {
	if node == nil {
		return true
	}
	v := reflect.ValueOf(node)
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}

// agrees reports whether a live value is what a manifest's would become. If exact, it has no more fields.
func agrees(want, live any, exact bool) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		return mapsAgree(want, fields, exact)
	case []any:
		items, _ := live.([]any)
		return slices.EqualFunc(want, items, func(a, b any) bool { return agrees(a, b, exact) })
	case int64, float64:
		// As with cpu: 0.5, which is stored as "500m".
		a, errA := resource.ParseQuantity(fmt.Sprint(want))
		b, errB := resource.ParseQuantity(fmt.Sprint(live))
		if errA == nil && errB == nil {
			return a.Cmp(b) == 0
		}
	}
	return isZero(want) && isZero(live) || reflect.DeepEqual(want, live)
}

func mapsAgree(want, live map[string]any, exact bool) bool {
	for key := range want {
		if !agrees(want[key], live[key], exact) {
			return false
		}
	}
	if !exact {
		return true
	}
	for key := range live {
		if _, wanted := want[key]; !wanted && !isZero(live[key]) {
			return false
		}
	}
	return true
}
