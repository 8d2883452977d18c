package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// Scope is the part of the fleet that a user or a distribution is confined to. The zero value is
// all of it.
type Scope struct {
	selector labels.Selector
}

// ScopeOf returns the scope of a selector that was checked when it was stored. One that cannot be
// read all the same has no cluster in it.
func ScopeOf(selector string) Scope {
	if selector == "" {
		return Scope{}
	}
	parsed, err := labels.Parse(selector)
	if err != nil {
		parsed = labels.Nothing()
	}
	return Scope{parsed}
}

// Confined reports whether there can be clusters outside the scope.
func (s Scope) Confined() bool { return s.selector != nil }

// Has reports whether a cluster with these labels is in the scope.
func (s Scope) Has(clusterLabels map[string]string) bool {
	return !s.Confined() || s.selector.Matches(labels.Set(clusterLabels))
}

// Covers reports whether every cluster that could ever be in inner is also in s. It goes by the
// selectors and not by today's clusters, so that no relabelling changes who may read a distribution.
func (s Scope) Covers(inner Scope) bool {
	if !s.Confined() || !inner.Confined() {
		return !s.Confined()
	}
	wanted, readable := s.selector.Requirements()
	given, _ := inner.selector.Requirements()
	return readable && !slices.ContainsFunc(wanted, func(want labels.Requirement) bool { return !implies(given, want) })
}

// implies tries the label of want at each value that either side names, at one that neither does,
// and absent. That cannot decide a comparison of numbers, which must be there word for word.
func implies(given labels.Requirements, want labels.Requirement) bool {
	numeric := func(r labels.Requirement) bool {
		return r.Operator() == selection.GreaterThan || r.Operator() == selection.LessThan
	}
	if numeric(want) {
		return slices.ContainsFunc(given, want.Equal)
	}
	key, values, premises := want.Key(), append(want.ValuesUnsorted(), "(any other)"), labels.NewSelector()
	for _, r := range given {
		if r.Key() == key && !numeric(r) {
			values, premises = append(values, r.ValuesUnsorted()...), premises.Add(r)
		}
	}
	refutes := func(set labels.Set) bool { return premises.Matches(set) && !want.Matches(set) }
	return !refutes(nil) && !slices.ContainsFunc(values, func(value string) bool { return refutes(labels.Set{key: value}) })
}
