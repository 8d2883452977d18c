package query

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/util/jsonpath"
)

const maxPath = 1 << 10

// path is a JSONPath template. client-go parses it, and [walk] runs it: client-go's own evaluator has no bound on
// time or memory, quotes objects in its errors, and fails a whole template over one index that is out of range.
type path []action

// action is text, an expression, or a range over one.
type action struct {
	node jsonpath.Node
	body path // Not nil for a range.
}

func parsePath(template string) (p path, err error) {
	switch {
	case len(template) > maxPath:
		return nil, errors.New("a JSONPath can have at most 1 KiB")
	case !strings.Contains(template, "{"):
		return nil, fmt.Errorf("%.64q is not a JSONPath; write it as in {.spec.replicas}", template)
	}
	defer func() {
		if recover() != nil { // The parser has panics of its own.
			err = errors.New("check its brackets and its quotes")
		}
		if err != nil {
			err = fmt.Errorf("the JSONPath %.64q is not valid: %w", template, err)
		}
	}()
	parsed, err := jsonpath.Parse("path", template)
	if err != nil {
		return nil, err
	}
	return nest(&parsed.Root.Nodes, false)
}

// nest takes actions off the front of nodes, up to the end of a range. The last may lack its end.
func nest(nodes *[]jsonpath.Node, inRange bool) (path, error) {
	p := path{}
	for len(*nodes) > 0 {
		next := action{node: (*nodes)[0]}
		*nodes = (*nodes)[1:]
		switch word, rest := keyword(next.node); {
		case word == "end" && inRange:
			return p, nil
		case word == "range":
			body, err := nest(nodes, true)
			if err != nil {
				return nil, err
			}
			next = action{node: rest, body: body}
		}
		if err := checkNode(next.node); err != nil {
			return nil, err
		}
		p = append(p, next)
	}
	return p, nil
}

func keyword(node jsonpath.Node) (word string, rest jsonpath.Node) {
	if list, ok := node.(*jsonpath.ListNode); ok && len(list.Nodes) > 0 {
		if identifier, ok := list.Nodes[0].(*jsonpath.IdentifierNode); ok {
			return identifier.Name, &jsonpath.ListNode{Nodes: list.Nodes[1:]}
		}
	}
	return "", nil
}

// checkNode refuses what the parser takes and has no meaning.
func checkNode(node jsonpath.Node) error {
	switch n := node.(type) {
	case *jsonpath.IdentifierNode:
		return fmt.Errorf("%q means nothing there; a field starts with a dot", n.Name)
	case *jsonpath.ArrayNode:
		if step := n.Params[2]; step.Known && step.Value <= 0 {
			return errors.New("a step must be more than zero")
		}
	case *jsonpath.FilterNode:
		if _, known := comparisons[n.Operator]; !known && n.Operator != "exists" {
			return fmt.Errorf("%s is not an operator", n.Operator)
		}
		return checkNodes(n.Left, n.Right)
	case *jsonpath.UnionNode:
		return checkNodes(n.Nodes...)
	case *jsonpath.ListNode:
		return checkNodes(n.Nodes...)
	}
	return nil
}

func checkNodes[N jsonpath.Node](nodes ...N) error {
	for _, node := range nodes {
		if err := checkNode(node); err != nil {
			return err
		}
	}
	return nil
}

// wantsList reports whether a template is one of kubectl's, which start from a list's items.
func (p path) wantsList() bool {
	return slices.ContainsFunc(p, func(a action) bool {
		list, _ := a.node.(*jsonpath.ListNode)
		if list == nil || len(list.Nodes) == 0 {
			return false
		}
		field, ok := list.Nodes[0].(*jsonpath.FieldNode)
		return ok && field.Value == "items"
	})
}

// run calls emit with the values of each expression in order: strings as they are, and others as JSON.
func (p path) run(object map[string]any, emit func(values []string)) error {
	w := &walk{left: maxSteps}
	p.runAt(w, object, emit)
	if w.left < 0 {
		return errTooMuch
	}
	return nil
}

func (p path) runAt(w *walk, at any, emit func([]string)) {
	for _, a := range p {
		var texts []string
		for _, value := range w.follow(a.node, []any{at}) {
			if a.body != nil {
				a.body.runAt(w, value, emit)
			} else if value != nil && w.left >= 0 {
				texts = append(texts, textOf(value))
				w.left -= len(texts[len(texts)-1]) / bytesPerStep
			}
		}
		emit(texts)
	}
}

func textOf(value any) string {
	if s, ok := value.(string); ok {
		return s
	}
	encoded, _ := json.Marshal(value) // It came from JSON.
	return string(encoded)
}
