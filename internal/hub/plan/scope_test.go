package plan

import (
	"fmt"
	"maps"
	"slices"
	"testing"
)

func TestCovers(t *testing.T) {
	for _, c := range []struct {
		outer, inner string
		want         bool
	}{
		{"", "", true}, {"", "a=1", true}, {"a=1", "", false},
		{"a=1", "b=2,a in (1)", true}, {"a in (1,2)", "a=2", true}, {"a=2", "a in (1,2)", false},
		{"a!=1", "a=2", true}, {"a!=1", "!a", true}, {"a", "a!=1", false}, {"a=1,b=2", "a=1", false},
		{"n>3", "n>3,a", true}, {"n>3", "n>2", false}, {"(", "a=1", false},
	} {
		if got := ScopeOf(c.outer).Covers(ScopeOf(c.inner)); got != c.want {
			t.Errorf("%q covers %q: %t", c.outer, c.inner, got)
		}
	}
}

func TestCoversAgreesWithEveryPossibleCluster(t *testing.T) {
	var terms []string
	for _, term := range []string{"%s", "!%s", "%s=1", "%s=2", "%s!=1", "%s in (1,2)", "%s notin (1,2)"} {
		terms = append(terms, fmt.Sprintf(term, "a"), fmt.Sprintf(term, "b"))
	}
	var clusters []map[string]string
	for i := range 16 {
		labels := map[string]string{"a": fmt.Sprint(i / 4), "b": fmt.Sprint(i % 4)}
		maps.DeleteFunc(labels, func(_, value string) bool { return value == "0" })
		clusters = append(clusters, labels)
	}
	for i := range len(terms) * len(terms) {
		selector := terms[i/len(terms)] + "," + terms[i%len(terms)]
		inner := ScopeOf(selector)
		for _, term := range terms {
			outer := ScopeOf(term)
			escapes := slices.ContainsFunc(clusters, func(c map[string]string) bool { return inner.Has(c) && !outer.Has(c) })
			if slices.ContainsFunc(clusters, inner.Has) && outer.Covers(inner) == escapes {
				t.Errorf("%q covers %q: %t", term, selector, escapes)
			}
		}
	}
}
