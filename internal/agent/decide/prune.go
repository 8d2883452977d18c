package decide

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/agent/drift"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/manifest"
)

// PruneFacts is what decides whether a reconcile prunes at all.
type PruneFacts struct {
	Writable bool
	// OnTrial says that the revision is not confirmed, and Reverted that the agent has gone back from it.
	OnTrial, Reverted bool
	// Unfinished says that a step is not done, or that some object BlocksPruning.
	Unfinished bool
	// Arriving says that a revision of any distribution is on its way. It may want what this one has dropped.
	Arriving bool
	// HeirFrozenOut says that such a revision waits for a freeze on site.
	HeirFrozenOut bool
	// GoingBack says that this is a rollback, for which the hub names what to keep. Begun says that pruning has been tried.
	GoingBack, Begun bool
	// Unwanted is how many entries there are to prune.
	Unwanted int
}

// PruneDecision is whether to prune.
type PruneDecision struct {
	Allowed bool
	// Postponed is why not, if the cause is not in the revision's own objects.
	Postponed *Problem
	// Retry asks for another reconcile after a while.
	Retry bool
}

// MayPrune says whether what is no longer wanted may be pruned now.
func MayPrune(f PruneFacts) PruneDecision {
	switch {
	case f.OnTrial:
		message := "to be pruned, once the agent has reached the hub on a new connection"
		return PruneDecision{Postponed: &Problem{Reason: reasonUnconfirmed, Message: message}}
	case !f.Writable:
		return PruneDecision{}
	case f.Reverted:
		return PruneDecision{Allowed: true} // It cannot wait, since it may be what lets the hub be reached.
	case f.Unfinished, f.Unwanted == 0:
		return PruneDecision{}
	case f.Arriving:
		return PruneDecision{Postponed: waiting("to be pruned, unless a revision that is on its way has it"), Retry: true}
	case f.HeirFrozenOut && !f.GoingBack && !f.Begun:
		return PruneDecision{Postponed: waiting("to be pruned, unless a revision that waits for the freeze on site has it"), Retry: true}
	}
	return PruneDecision{Allowed: true}
}

// BlocksPruning reports whether a wanted object has yet to be applied, so that nothing may be pruned.
// Drift that is only reported is no reason to keep what a revision has dropped.
func (f Facts) BlocksPruning() bool {
	if f.Written() && f.onlyReportsDrift() {
		return false
	}
	return !f.Applied()
}

// PruneBatch is entries that can be pruned in parallel.
type PruneBatch struct {
	Entries []*statev1.Entry
	// MustFinish says that later batches wait until all of these are gone.
	MustFinish bool
}

// PruneOrder puts entries that are no longer wanted in batches, last phase first.
func PruneOrder(unwanted []*statev1.Entry) []PruneBatch {
	byPhase := map[manifest.Phase][]*statev1.Entry{}
	for _, entry := range unwanted {
		phase := KeyOf(entry).Phase()
		byPhase[phase] = append(byPhase[phase], entry)
	}
	var batches []PruneBatch
	for phase := manifest.PhaseWebhooks; phase >= manifest.PhaseFoundation; phase-- {
		if len(byPhase[phase]) == 0 {
			continue
		}
		// An operator must outlive its custom resources, or their finalizers would never clear.
		mustFinish := phase == manifest.PhaseCustom && slices.ContainsFunc(unwanted, mayBeOperator)
		batches = append(batches, PruneBatch{Entries: byPhase[phase], MustFinish: mustFinish})
	}
	return batches
}

func mayBeOperator(entry *statev1.Entry) bool {
	return entry.GetGroup() == "apps" || KeyOf(entry).IsPod()
}

// Dependents returns a test for the objects that would be deleted along with a Namespace or a CRD.
// For any other kind it returns nil.
func Dependents(key manifest.Key, live *unstructured.Unstructured) func(manifest.Key) bool {
	switch {
	case key.IsNamespace():
		return func(other manifest.Key) bool { return other.Namespace == key.Name }
	case key.IsCRD():
		group, _, _ := unstructured.NestedString(live.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(live.Object, "spec", "names", "kind")
		return func(other manifest.Key) bool { return other.Group == group && other.Kind == kind }
	}
	return nil
}

// isProtected reports whether the live object, if it had these annotations, must stay although it is the distribution's.
func (f Facts) isProtected(annotations map[string]string) bool {
	if f.Key.Kept(annotations) || isAgent(f.Key, f.AgentNamespace) || f.Live.InUse {
		return true
	}
	// The annotation that lets a Namespace go may be another distribution's.
	return f.Key.IsNamespace() && !drift.OwnsAnnotation(f.Live.Object, f.Manager(), manifest.PruneAnnotation)
}

// isKeptForAnother reports whether the hub has said that another distribution is bringing the object.
func (f Facts) isKeptForAnother() bool { return isAmong(f.Key, f.Keep) }

func isAmong(key manifest.Key, keep []*agentv1.ObjectKey) bool {
	return slices.ContainsFunc(keep, func(kept *agentv1.ObjectKey) bool {
		sameName := kept.GetGroup() == key.Group && kept.GetKind() == key.Kind && kept.GetName() == key.Name
		return sameName && (key.Namespace == "" || key.Namespace == kept.GetNamespace())
	})
}

// StillKeeping returns the next assignment, made to keep those of its unwanted entries that the current one was to keep.
// The hub names such an object only once, and the next assignment may come before the object has been annotated.
func (c Current) StillKeeping(next *agentv1.Assignment, unwanted []*statev1.Entry) *agentv1.Assignment {
	var carried []*agentv1.ObjectKey
	for _, entry := range unwanted {
		if key := KeyOf(entry); isAmong(key, c.Assignment.GetKeep()) && !isAmong(key, next.GetKeep()) {
			carried = append(carried, &agentv1.ObjectKey{Group: key.Group, Kind: key.Kind, Namespace: key.Namespace, Name: key.Name})
		}
	}
	if len(carried) == 0 {
		return next
	}
	next = proto.CloneOf(next)
	next.Keep = append(next.Keep, carried...)
	return next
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

// Terminating returns why an object that has been deleted is still there.
func Terminating(live *unstructured.Unstructured) *Problem {
	if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
		return &Problem{Reason: "Finalizing", Message: "waiting for the finalizer " + strings.Join(finalizers, ", ")}
	}
	return &Problem{Reason: "Terminating", Message: "being deleted"}
}
