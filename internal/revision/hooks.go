package revision

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/manifest"
)

func storeHook(hook *manifest.ChartHook) *storev1.ChartHook {
	if hook == nil {
		return nil
	}
	return &storev1.ChartHook{Events: hook.Events, HasStep: hook.HasStep, Waits: hook.Waits}
}

// Name returns what an item is called in a diff or a message. A chart's hook may have the key of another item.
func Name(item *storev1.Item) string {
	if hook := item.GetHook(); hook != nil {
		return Key(item).String() + " (" + hook.GetEvents() + " hook)"
	}
	return Key(item).String()
}

// Index lists items for agents. namespace is the one for those that name none.
//
// An agent that knows no hook events reads only the list of objects. So that list has the install and upgrade hooks too,
// as far as their keys are not taken.
func Index(items []*storev1.Item, namespace string) *agentv1.ContentIndex {
	keyOf := func(item *storev1.Item) manifest.Key {
		key := Key(item)
		key.Namespace = cmp.Or(key.Namespace, namespace, "default")
		return key
	}
	taken := sets.New[manifest.Key]()
	for _, item := range items {
		if item.GetHook() == nil {
			taken.Insert(keyOf(item))
		}
	}
	index := &agentv1.ContentIndex{}
	for _, item := range items {
		if hook := item.GetHook(); hook != nil {
			index.Hooks = append(index.Hooks, item.GetDigest())
			if !hook.GetHasStep() || taken.Has(keyOf(item)) {
				continue
			}
			taken.Insert(keyOf(item))
		}
		index.Objects = append(index.Objects, item.GetDigest())
	}
	return index
}

// Requires returns what an agent must be able to do to be given some items, beyond applying them.
func Requires(items []*storev1.Item) []agentv1.Capability {
	var required []agentv1.Capability
	if slices.ContainsFunc(items, func(item *storev1.Item) bool { return item.GetHook().GetWaits() }) {
		required = append(required, agentv1.Capability_CAPABILITY_CHART_HOOKS)
	}
	if slices.ContainsFunc(items, (*storev1.Item).GetGenerated) {
		required = append(required, agentv1.Capability_CAPABILITY_GENERATED_FIELDS)
	}
	if slices.ContainsFunc(items, (*storev1.Item).GetRestartsOnChange) {
		required = append(required, agentv1.Capability_CAPABILITY_RESTART)
	}
	return required
}
