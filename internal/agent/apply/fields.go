package apply

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// claim is one entry of an object's managedFields: the fields that one manager has set.
type claim struct {
	manager, operation, subresource string
	// entry is as the object has it.
	entry map[string]any
}

// claimsOf returns who has set what of an object, but for its status.
func claimsOf(live *unstructured.Unstructured) (claims []claim) {
	field, _, _ := unstructured.NestedFieldNoCopy(live.Object, "metadata", "managedFields")
	entries, _ := field.([]any)
	for _, item := range entries {
		c := claim{}
		c.entry, _ = item.(map[string]any)
		c.manager, _ = c.entry["manager"].(string)
		c.operation, _ = c.entry["operation"].(string)
		if c.subresource, _ = c.entry["subresource"].(string); c.subresource != "status" {
			claims = append(claims, c)
		}
	}
	return claims
}

// fields returns the claim as FieldsV1, in a form that is the same for the same fields.
func (c claim) fields() []byte {
	if c.entry["fieldsV1"] == nil {
		return nil
	}
	data, _ := json.Marshal(c.entry["fieldsV1"]) // It came from JSON.
	return data
}

func (c claim) isApplyOf(manager string) bool {
	return c.manager == manager && c.operation == string(metav1.ManagedFieldsOperationApply)
}

func (c claim) isTowline() bool {
	return c.manager == fieldManager || strings.HasPrefix(c.manager, fieldManager+"/")
}

// deployers are the managers that ship whole objects, as Towline does.
var deployers = sets.New("kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace", "before-first-apply", "helm")

// byHand reports whether the manager is a person's tool or a rival for the whole object, and not a
// controller that looks after some fields of it. Kubernetes records only names, so this goes by those.
func (c claim) byHand() bool {
	return deployers.Has(c.manager) || strings.HasPrefix(c.manager, "kubectl") || slices.Contains([]string{
		"oc", "k9s", "Mozilla", "dashboard", "headlamp-server", "node-fetch", "Terraform",
		"argocd-controller", "kustomize-controller", "helm-controller", "fleetagent", "work-agent",
	}, c.manager)
}

// appliedFields returns the fields that a manager's applies hold of an object.
func appliedFields(live *unstructured.Unstructured, manager string) []byte {
	for _, c := range claimsOf(live) {
		if c.isApplyOf(manager) {
			return c.fields()
		}
	}
	return nil
}

// fieldSet reads FieldsV1. What it cannot read counts as nothing.
func fieldSet(fields []byte) *fieldpath.Set {
	set := &fieldpath.Set{}
	if set.FromJSON(bytes.NewReader(fields)) != nil {
		return &fieldpath.Set{}
	}
	return set
}

// valueAt returns what an object has at a path.
func valueAt(node any, path fieldpath.Path) (_ any, found bool) {
	for _, step := range path {
		fields, _ := node.(map[string]any)
		items, _ := node.([]any)
		if step.FieldName != nil {
			node, found = fields[*step.FieldName]
		} else if at := indexOf(items, step); at >= 0 {
			node, found = items[at], true
		} else {
			found = false
		}
		if !found {
			return nil, false
		}
	}
	return node, true
}

func indexOf(items []any, step fieldpath.PathElement) int {
	switch {
	case step.Index != nil && *step.Index < len(items):
		return *step.Index
	case step.Value != nil:
		return slices.IndexFunc(items, func(item any) bool { return value.Equals(value.NewValueInterface(item), *step.Value) })
	case step.Key == nil:
		return -1
	}
	// A manifest may leave a part of a key to its default, as with a port's protocol.
	best, most := -1, 0
	for i, item := range items {
		fields, _ := item.(map[string]any)
		agreed := 0
		for _, key := range *step.Key {
			if has, ok := fields[key.Name]; ok && value.Equals(value.NewValueInterface(has), key.Value) {
				agreed++
			} else if ok {
				agreed = -len(*step.Key)
			}
		}
		if agreed > most {
			best, most = i, agreed
		}
	}
	return best
}

// isZero reports whether a value is one that an API server may leave out.
func isZero(node any) bool {
	v := reflect.ValueOf(node)
	return node == nil || v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

// agrees reports whether a live value is what a manifest's would become. If exact, it has no fields more.
func agrees(want, live any, exact bool) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		for key := range sets.KeySet(want).Union(sets.KeySet(fields)) {
			if _, wanted := want[key]; (wanted || exact) && !agrees(want[key], fields[key], exact) {
				return false
			}
		}
		return true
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

// overlay gives a manifest the live values at the steps of a pointer, where it sets any.
func overlay(want, live any, steps []string) {
	step, last := steps[0], len(steps) == 1
	switch want := want.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		for key := range want {
			switch now, found := fields[key]; {
			case step != key && step != "*":
			case !last:
				overlay(want[key], now, steps[1:])
			case found:
				want[key] = now
			default:
				delete(want, key)
			}
		}
	case []any:
		items, _ := live.([]any)
		for i := range want {
			switch at := counterpart(want, items, i); {
			case step != strconv.Itoa(i) && step != "*", at < 0:
			case last:
				want[i] = items[at]
			default:
				overlay(want[i], items[at], steps[1:])
			}
		}
	}
}

// counterpart finds a manifest's item in a live list: by name if it has one, since a sidecar may
// have been put before it, and otherwise by place.
func counterpart(want, live []any, i int) int {
	name := func(item any) string {
		fields, _ := item.(map[string]any)
		name, _ := fields["name"].(string)
		return name
	}
	if i < len(live) && name(live[i]) == name(want[i]) {
		return i
	} else if name(want[i]) == "" {
		return -1
	}
	return slices.IndexFunc(live, func(item any) bool { return name(item) == name(want[i]) })
}
