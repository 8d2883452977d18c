package query

import (
	"errors"
	"maps"
	"math/big"
	"slices"
	"strings"

	"k8s.io/client-go/util/jsonpath"
)

// A step is a look at one value, or so many bytes of output. That is enough for a descent through the
// largest CRD, and comes to at most 8 MiB of text.
const maxSteps, bytesPerStep = 1 << 19, 16

var errTooMuch = errors.New("a JSONPath takes too much work on an object; make it more exact")

// walk follows expressions through one object, until it has no steps left. What an object lacks gives no value.
type walk struct{ left int }

func (w *walk) follow(node jsonpath.Node, from []any) (to []any) {
	if list, ok := node.(*jsonpath.ListNode); ok {
		for _, inner := range list.Nodes {
			from = w.follow(inner, from)
		}
		return from
	}
	for _, value := range from {
		next := w.step(node, value)
		w.left -= 1 + len(next)
		if w.left < 0 {
			return nil
		}
		to = append(to, next...)
	}
	return to
}

func (w *walk) step(node jsonpath.Node, value any) (next []any) {
	fields, _ := value.(map[string]any)
	items, _ := value.([]any)
	switch n := node.(type) {
	case *jsonpath.FieldNode:
		if field, found := fields[n.Value]; found {
			return []any{field}
		} else if n.Value == "" {
			return []any{value}
		}
	case *jsonpath.WildcardNode:
		return children(value)
	case *jsonpath.RecursiveNode:
		return containers(value, nil)
	case *jsonpath.ArrayNode:
		return slice(items, n.Params)
	case *jsonpath.UnionNode:
		for _, branch := range n.Nodes {
			next = append(next, w.follow(branch, []any{value})...)
		}
	case *jsonpath.FilterNode:
		return slices.DeleteFunc(slices.Clone(items), func(item any) bool { return !w.satisfies(n, item) })
	case *jsonpath.TextNode:
		return []any{n.Text}
	case *jsonpath.IntNode:
		return []any{int64(n.Value)}
	case *jsonpath.FloatNode:
		return []any{n.Value}
	case *jsonpath.BoolNode:
		return []any{n.Value}
	}
	return next
}

func children(value any) []any {
	items, _ := value.([]any)
	fields, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		items = append(items, fields[key])
	}
	return items
}

// containers adds a value to found if anything is in it, and then those in it.
func containers(value any, found []any) []any {
	inner := children(value)
	if len(inner) > 0 {
		found = append(found, value)
	}
	for _, child := range inner {
		found = containers(child, found)
	}
	return found
}

func slice(items []any, params [3]jsonpath.ParamsEntry) (picked []any) {
	index := func(p jsonpath.ParamsEntry) int {
		if p.Value < 0 {
			return p.Value + len(items)
		}
		return p.Value
	}
	start, end := index(params[0]), len(items)
	if params[1].Derived {
		end = start + 1
	} else if params[1].Known {
		end = index(params[1])
	}
	step := min(max(params[2].Value, 1), len(items))
	for i := max(start, 0); i < min(end, len(items)); i += step {
		picked = append(picked, items[i])
	}
	return picked
}

// comparisons has the orders in which each operator is true.
var comparisons = map[string][]int{"==": {0}, "!=": {-1, 1}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}

func (w *walk) satisfies(filter *jsonpath.FilterNode, item any) bool {
	left := w.follow(filter.Left, []any{item})
	if filter.Operator == "exists" || len(left) == 0 {
		return len(left) > 0
	}
	right := w.follow(filter.Right, []any{item})
	if len(right) == 0 {
		return false
	}
	a, b := textOf(left[0]), textOf(right[0])
	w.left -= (len(a) + len(b)) / bytesPerStep
	order := strings.Compare(a, b)
	if x, y := numberOf(left[0]), numberOf(right[0]); x != nil && y != nil {
		order = x.Cmp(y)
	}
	return slices.Contains(comparisons[filter.Operator], order)
}

func numberOf(value any) *big.Float {
	switch n := value.(type) {
	case int64:
		return new(big.Float).SetInt64(n)
	case float64:
		return big.NewFloat(n)
	}
	return nil
}
