package apply

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

// maxKept bounds the record of kept objects, which is only there to be reported.
const maxKept = 1000

// verdict is how the pruning of one entry went.
type verdict struct {
	kept bool
	// problem is why the object is still there, if it should not be.
	problem *problem
}

// prune removes what is in the inventory and no longer wanted, last stage first.
func (p *pass) prune(ctx, lifetime context.Context) {
	if p.reverted == "" && p.applier.awaiting() {
		for key := range p.inventory {
			if p.wanted[key] == nil {
				p.deferred, p.again = &problem{reason: "Waiting", message: "to be pruned, unless a revision that is on its way has it"}, true
			}
		}
		return
	}
	for stage := manifest.StageWebhooks; stage >= manifest.StageFoundation; stage-- {
		var unwanted []*statev1.Entry
		for key, entry := range p.inventory {
			if key.Stage() == stage && p.wanted[key] == nil {
				unwanted = append(unwanted, entry)
			}
		}
		p.pruneStage(ctx, lifetime, unwanted)
		remain := slices.ContainsFunc(unwanted, func(entry *statev1.Entry) bool { return p.inventory[keyOf(entry)] != nil })
		// An operator must outlive its custom resources, or their finalizers would never clear.
		if p.again = p.again || remain; remain && stage == manifest.StageCustom && p.dropsOperator() {
			return
		}
	}
}

// dropsOperator reports whether anything that could be an operator is to be pruned.
func (p *pass) dropsOperator() bool {
	for key := range p.inventory {
		if p.wanted[key] == nil && (key.Group == "apps" || key.IsPod()) {
			return true
		}
	}
	return false
}

func (p *pass) pruneStage(ctx, lifetime context.Context, entries []*statev1.Entry) {
	var (
		work      []*statev1.Entry
		resources []schema.GroupVersionResource
	)
	for _, entry := range entries {
		key := keyOf(entry)
		if heir := p.applier.owners.heir(p.holding, key); heir != "" && key.IsNamespace() {
			p.disown(key)
			continue
		} else if heir != "" {
			p.stuck[key] = &problem{reason: "HandingOver", message: "waiting for the distribution " + heir + " to take it over"}
			continue
		}
		gvk := schema.GroupVersionKind{Group: key.Group, Version: entry.GetVersion(), Kind: key.Kind}
		kind, err := p.applier.kinds.findAnyVersion(ctx, gvk, p.asked)
		if errors.Is(err, errUnknownKind) {
			p.disown(key) // It went with its CRD.
			continue
		} else if err != nil {
			p.stuck[key] = classify(key, err)
			continue
		}
		p.watch(lifetime, kind.resource, gvk.GroupKind())
		if seen, _ := p.applier.live.get(key); p.stuck[key] == nil || p.due || seen.gone {
			work, resources = append(work, entry), append(resources, kind.resource)
		}
	}

	verdicts := make([]verdict, len(work))
	inParallel(work, func(i int, entry *statev1.Entry) { verdicts[i] = p.pruneObject(ctx, resources[i], entry) })
	for i, entry := range work {
		if verdicts[i].problem != nil {
			p.stuck[keyOf(entry)] = verdicts[i].problem
			continue
		}
		if verdicts[i].kept && len(p.kept) < maxKept {
			p.kept = append(p.kept, entry)
		}
		p.disown(keyOf(entry))
	}
}

// pruneObject deletes the very object that was written, and no other that has its name.
func (p *pass) pruneObject(ctx context.Context, resource schema.GroupVersionResource, entry *statev1.Entry) verdict {
	key := keyOf(entry)
	live, err := p.read(ctx, resource, key)
	switch {
	case err != nil:
		return verdict{problem: classify(key, err)}
	case live == nil:
		return verdict{}
	case entry.GetUid() == "" && !writtenByTowline(live):
		// No write is on record, so it is the agent's only if one went through just before a crash.
		return verdict{}
	case entry.GetUid() != "" && entry.GetUid() != string(live.GetUID()), entry.GetBorrowed(), p.protected(key, live):
		return verdict{kept: true}
	}

	remains, err := p.delete(ctx, resource, key, live)
	if err != nil {
		remains = classify(key, err)
	}
	return verdict{problem: remains}
}

// delete deletes one very object, and returns why it is still there, if it is.
func (p *pass) delete(ctx context.Context, resource schema.GroupVersionResource, key manifest.Key, live *unstructured.Unstructured) (*problem, error) {
	if uid := live.GetUID(); live.GetDeletionTimestamp() == nil {
		deleteCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err := p.client(resource, key).Delete(deleteCtx, key.Name, metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: &uid}, PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
		if err == nil || apierrors.IsNotFound(err) {
			live, err = p.read(ctx, resource, key)
		}
		if err != nil || live == nil || live.GetUID() != uid {
			return nil, err
		}
	}
	if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
		return &problem{reason: "Finalizing", message: "waiting for the finalizer " + strings.Join(finalizers, ", ")}, nil
	}
	return &problem{reason: "Terminating", message: "being deleted"}, nil
}

// protected reports whether an object of the holding's own stays all the same.
func (p *pass) protected(key manifest.Key, live *unstructured.Unstructured) bool {
	switch {
	case key.Kept(live.GetAnnotations()), isAgent(key, p.applier.Namespace):
		return true
	case key.IsNamespace():
		// The annotation that lets it go may be another distribution's.
		annotatedHere := slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == p.namespaceManager() && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.String(), manifest.PruneAnnotation)
		})
		return !annotatedHere || p.applier.owners.inUse(p.holding, func(other manifest.Key) bool { return other.Namespace == key.Name })
	case key.IsCRD():
		group, _, _ := unstructured.NestedString(live.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(live.Object, "spec", "names", "kind")
		return p.applier.owners.inUse(p.holding, func(other manifest.Key) bool { return other.Group == group && other.Kind == kind })
	}
	return false
}

// isAgent reports whether an object is part of the agent that runs in namespace.
func isAgent(key manifest.Key, namespace string) bool {
	switch {
	case key.IsNamespace():
		return key.Name == namespace
	case key.Kind == "ClusterRoleBinding", key.Kind == "ClusterRole":
		return strings.HasPrefix(key.Name+".", install.BindingName(namespace)+".")
	}
	return key.Namespace == namespace && strings.HasPrefix(key.Name, "towline-")
}

// finishRemoval forgets a holding whose inventory is empty, and confirms its removal.
func (p *pass) finishRemoval(ctx context.Context) {
	err := p.applier.State.SaveLastRemoval(ctx, p.assignment.GetStamp())
	if err == nil {
		err = p.slot.Delete(ctx)
	}
	if err != nil {
		p.blocked, p.again = passing(err.Error()), true
		return
	}
	kept := p.keptStatuses()
	removed := &agentv1.Removed{
		Distribution: p.name, Uid: p.assignment.GetUid(), Stamp: p.assignment.GetStamp(),
		KeptCount: int32(len(kept)), Kept: kept[:min(len(kept), protocol.MaxProblems)],
	}
	p.log.Info("removed", "kept", len(kept))
	p.assignment, p.kept, p.unsaved = nil, nil, false

	a := p.applier
	a.mu.Lock()
	defer a.mu.Unlock()
	p.shared.stored, p.shared.report, p.shared.objects = nil, nil, nil
	a.removed[p.name], a.lastRemoval = removed, removed.GetStamp()
	a.changed.Raise()
}
