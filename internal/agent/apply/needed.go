package apply

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/manifest"
)

// findNeeds asks the pods whether they need any of some objects that are about to be pruned.
// It returns what they need of all that is no longer wanted, since a role is pruned later than its binding.
func (r *reconcile) findNeeds(ctx context.Context, batch []decide.Facts) (decide.Needs, error) {
	needs := decide.Needs{}
	if !slices.ContainsFunc(batch, func(f decide.Facts) bool { return decide.MayBeNeeded(f.Key) || decide.IsAccessRule(f.Key) }) {
		return needs, nil
	}
	entries := r.w.inventory.unwanted(r.w.wanted)
	unwanted, namespaces := sets.New[manifest.Key](), sets.New[string]()
	for _, entry := range entries {
		key := decide.KeyOf(entry)
		unwanted.Insert(key)
		if decide.MayBeNeeded(key) {
			namespaces.Insert(key.Namespace)
		}
	}

	facts := decide.PodFacts{Now: time.Now(), Removing: r.conditions.Hold == nil, Pruned: r.w.inventory.pruned}
	for namespace := range namespaces {
		err := r.cluster.EachActivePod(ctx, namespace, "", func(pod *unstructured.Unstructured) { needs.AddPod(pod, unwanted, facts) })
		if err != nil && !apierrors.IsForbidden(err) { // An agent that may not see pods must still prune.
			return nil, err
		}
	}
	if !needs.HasAccount() {
		return needs, nil
	}
	return needs, r.addBindings(ctx, needs, unwanted)
}

// addBindings notes the bindings and the roles that give their rights to the accounts that are needed.
func (r *reconcile) addBindings(ctx context.Context, needs decide.Needs, unwanted sets.Set[manifest.Key]) error {
	for key := range unwanted {
		if !decide.IsBinding(key) {
			continue
		}
		binding, err := r.cluster.Get(ctx, kube.BindingRef(key))
		if err != nil {
			return err
		}
		if binding != nil {
			needs.AddBinding(key, binding)
		}
	}
	return nil
}
