package drift

import (
	"maps"
	"reflect"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// causeStep matches one step of a field as validation writes it: spec.ports[0].name, or limits[cpu].
var causeStep = regexp.MustCompile(`\[\d+\]|\[([^\]]+)\]|([^.\[]+)`)

// Obstacles returns the fields of a live object that most likely made the API server reject the write, for one of
// some causes. They are fields that the manifest lacks, such as a default that excludes what the manifest now has.
//
// An API server names only one of two fields that conflict. So this returns the narrowest guess that there is.
// Once those fields are reclaimed, another call returns the next guess. The set is empty if none is left.
func (w Write) Obstacles(live *unstructured.Unstructured, causes []metav1.StatusCause) *fieldpath.Set {
	s := newSearch(w, live)
	for _, cause := range causes {
		places := s.placesOf(cause.Field)
		for _, guess := range s.guessesFor(cause.Type) {
			if found := s.try(guess, places); !found.Empty() {
				return found
			}
		}
	}
	return &fieldpath.Set{}
}

// search looks for obstacles in one live object.
type search struct {
	Write
	live *unstructured.Unstructured
	// ours is the fields of the write's manager, people has those of tools, and others has all that are not ours.
	ours, people, others *fieldpath.Set
}

// guess returns the fields that may be to blame for an error at some place.
type guess func(place fieldpath.Path) []fieldpath.Path

func newSearch(w Write, live *unstructured.Unstructured) search {
	s := search{Write: w, live: live, ours: &fieldpath.Set{}, people: &fieldpath.Set{}, others: &fieldpath.Set{}}
	for _, c := range managedSetsOf(live) {
		fields := c.fieldSet()
		if c.manager == w.Manager && c.isApply() {
			s.ours = fields
			continue
		}
		s.others = s.others.Union(fields)
		if isTool(c.manager) {
			s.people = s.people.Union(fields)
		}
	}
	return s
}

func (s search) guessesFor(cause metav1.CauseType) []guess {
	switch cause {
	case metav1.CauseTypeFieldValueDuplicate:
		return []guess{s.collidingItem, s.otherItems, s.addedBeside}
	case metav1.CauseTypeFieldValueRequired, metav1.CauseTypeFieldValueNotFound:
		return []guess{s.otherItems, s.addedBeside}
	}
	return []guess{s.itself, s.displaced, s.addedWithin, s.otherItems, s.addedBeside}
}

// try returns the fields that a guess blames, but for those that are to stay and those that the write removes anyway.
func (s search) try(blame guess, places []fieldpath.Path) *fieldpath.Set {
	found := &fieldpath.Set{}
	for _, place := range places {
		for _, path := range blame(place) {
			goesAnyway := touches(s.ours, path) && !touches(s.others, path)
			if has(s.live.Object, path) && !has(s.Want, path) && has(s.Want, path[:len(path)-1]) && !goesAnyway {
				found.Insert(path)
			}
		}
	}
	return s.withoutIgnored(found, s.live)
}

// placesOf returns the paths that the field of a cause may mean. An index stands for any item,
// since it counts in the merged object, which the API server does not show.
func (s search) placesOf(field string) []fieldpath.Path {
	owned := s.ours.Union(s.others)
	var places []fieldpath.Path
	for i, step := range causeStep.FindAllStringSubmatch(field, -1) {
		name := step[1] + step[2]
		if i == 0 {
			places = []fieldpath.Path{pathOf(name)}
			continue
		}
		var next []fieldpath.Path
		for _, place := range places {
			if name == "" {
				next = append(next, itemsAt(owned, place)...)
			} else {
				next = append(next, below(place, name))
			}
		}
		places = next
	}
	return places
}

// itself blames the field that is named, as with rollingUpdate under the strategy Recreate.
func (search) itself(place fieldpath.Path) []fieldpath.Path { return []fieldpath.Path{place} }

// displaced blames the neighbours of a field that the manifest brings in, as with value and valueFrom.
// Alternatives are mostly maps, such as the kinds of probe. If a map is among the neighbours, the others are only settings.
func (s search) displaced(place fieldpath.Path) []fieldpath.Path {
	if len(place) < 3 || !has(s.Want, place) || has(s.live.Object, place) {
		return nil // The neighbours at the top of a spec have nothing to do with each other.
	}
	neighbours := s.fieldsAt(place[:len(place)-1])
	alternatives := slices.DeleteFunc(slices.Clone(neighbours), func(path fieldpath.Path) bool {
		actual, _ := valueAt(s.live.Object, path)
		_, isMap := actual.(map[string]any)
		return !isMap
	})
	if len(alternatives) > 0 {
		return alternatives
	}
	return neighbours
}

// collidingItem blames an item whose field has the value that one of the manifest's has, as with a port that has the name of another.
func (s search) collidingItem(place fieldpath.Path) []fieldpath.Path {
	item := itemOf(place)
	actual, exists := valueAt(s.live.Object, place)
	if item == nil || !exists {
		return nil
	}
	list, _ := valueAt(s.Want, item[:len(item)-1])
	wanted, _ := list.([]any)
	for _, other := range wanted {
		fields, _ := other.(map[string]any)
		if value, _ := valueAt(fields, place[len(item):]); reflect.DeepEqual(value, actual) {
			return []fieldpath.Path{item}
		}
	}
	return nil
}

// otherItems blames the item of a list that the field is in, if people have had a hand in it.
func (s search) otherItems(place fieldpath.Path) []fieldpath.Path {
	if item := itemOf(place); item != nil && touches(s.people, item) {
		return []fieldpath.Path{item}
	}
	return nil
}

// itemOf returns the path of the innermost item of a keyed list that a field is in, or nil.
func itemOf(place fieldpath.Path) fieldpath.Path {
	for end := len(place); end > 0; end-- {
		if place[end-1].Key != nil {
			return place[:end]
		}
	}
	return nil
}

// addedWithin blames what people have put in the field that is named.
func (s search) addedWithin(place fieldpath.Path) []fieldpath.Path {
	return slices.DeleteFunc(s.fieldsAt(place), func(path fieldpath.Path) bool { return !touches(s.people, path) })
}

// addedBeside blames what people have put next to it.
func (s search) addedBeside(place fieldpath.Path) []fieldpath.Path {
	return s.addedWithin(place[:len(place)-1])
}

// fieldsAt returns the paths of the fields of a map in the live object.
func (s search) fieldsAt(path fieldpath.Path) []fieldpath.Path {
	node, _ := valueAt(s.live.Object, path)
	fields, _ := node.(map[string]any)
	var paths []fieldpath.Path
	for name := range maps.Keys(fields) {
		paths = append(paths, below(path, name))
	}
	return paths
}
