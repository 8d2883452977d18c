package apply

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/drift"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/agent/upgrade"
)

// maxConflicts is how often a write is tried in a row, when the object changes under it.
const maxConflicts = 5

// write carries out a verb that writes a wanted object, and returns the result or why there is none.
func (e executor) write(ctx context.Context, o *object, facts decide.Facts, verb decide.Verb) (decide.WriteResult, *decide.Problem) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	if verb == decide.Rerun {
		return decide.WriteResult{}, e.deleteToReplace(ctx, o, facts)
	}
	want, problem := e.manifestOf(ctx, o)
	if problem != nil {
		return decide.WriteResult{}, problem
	}

	result, err := e.applyRetrying(ctx, o, facts, verb, want)
	if err == nil {
		return result, nil
	}
	if rejection := decide.RejectionOf(want, err); rejection != nil {
		facts.Rejection = rejection
		return decide.WriteResult{}, e.recreate(ctx, o, facts, want)
	}
	if decide.IsMissingResource(err) { // Its CRD is gone.
		e.cluster.Kinds.Forget(o.wanted.GVK.GroupVersion())
		o.unresolve()
	}
	return decide.WriteResult{}, decide.ClassifyWrite(o.Key, want, err)
}

// manifestOf returns what to write for an object.
func (e executor) manifestOf(ctx context.Context, o *object) (map[string]any, *decide.Problem) {
	if o.wanted.IsAgentImage() {
		workload, err := e.get(ctx, o)
		image := upgrade.ReadImage(o.wanted.AgentImage)
		return image.Prepare(ctx, e.cluster, o.Key, decide.Live{Object: workload, Err: err})
	}
	want, err := e.revision.Manifest(o.wanted, o.Key)
	if err != nil {
		return nil, decide.Refusal("Invalid", err.Error())
	}
	if problem := decide.RefuseSiteFreeze(o.Key, want, e.agentNamespace); problem != nil {
		return nil, problem
	}
	return want, nil
}

// applyRetrying applies a manifest, and starts again if the object changes between the read and the write.
func (e executor) applyRetrying(
	ctx context.Context, o *object, facts decide.Facts, verb decide.Verb, want map[string]any,
) (decide.WriteResult, error) {
	for tries := 1; ; tries++ {
		facts.Cached = e.cluster.Cache.Get(o.Key)
		result, err := e.apply(ctx, o, facts, verb, runtime.DeepCopyJSON(want))
		if !apierrors.IsConflict(err) || tries == maxConflicts {
			return result, err
		}
	}
}

// apply makes a server-side apply of a manifest, which it changes.
func (e executor) apply(
	ctx context.Context, o *object, facts decide.Facts, verb decide.Verb, want map[string]any,
) (decide.WriteResult, error) {
	var live *unstructured.Unstructured
	if facts.ReadsBeforeWrite(verb) {
		var err error
		if live, err = e.get(ctx, o); err != nil {
			return decide.WriteResult{}, err
		}
	}
	before := live
	generated := decide.GeneratedIn(want, facts.DistributionUID)
	if facts.KeepGenerated(want, live) {
		decide.RequireUnchanged(want, live)
	}
	write := facts.WriteOf(want, live)
	yielded, err := e.yield(ctx, facts, write, live)
	if err != nil {
		return decide.WriteResult{}, err
	}
	drift.Mark(want)
	if !o.wanted.IsAgentImage() {
		write.SetTwins()
	}
	live, err = e.applyWhole(ctx, o, facts, write, live)
	if err != nil {
		return decide.WriteResult{}, err
	}
	if facts.TakesOverFields() {
		live, err = e.takeOverFields(ctx, o, facts.Manager(), live, want)
		if err != nil {
			return decide.WriteResult{}, err
		}
	}
	if drift.KeptOnlyForHandover(live, facts.Manager()) {
		live, err = e.cluster.MergePatch(ctx, o.ref(), drift.HandoverManager, []byte(drift.UnkeepPatch))
		if err != nil {
			return decide.WriteResult{}, err
		}
	}
	return decide.WriteResult{
		UID:         string(live.GetUID()),
		Fields:      drift.AppliedFields(live, facts.Manager()),
		Yielded:     yielded,
		Generated:   generated,
		NewTemplate: decide.HasNewTemplate(before, live),
	}, nil
}

// applyWhole applies a manifest so that nothing stays of an earlier one. live is nil if the object was not read.
// An ordinary change takes one request.
func (e executor) applyWhole(
	ctx context.Context, o *object, facts decide.Facts, write drift.Write, live *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	reclaimed, err := e.reclaimLeftovers(ctx, o, write, live)
	if err != nil {
		return nil, err
	}
	written, err := e.applyInNamespace(ctx, o, facts, write.Want)
	mayExist := live != nil || facts.Entry.GetUid() != ""
	if mayExist && len(decide.Conflicts(err)) > 0 && !o.wanted.IsAgentImage() {
		written, err = e.applyPastObstacles(ctx, o, write, err)
	}
	if err != nil {
		return nil, err
	}
	if write.StaysHeadless(written) {
		return nil, decide.ErrStaysHeadless
	}
	if !mayExist || reclaimed {
		return written, nil
	}

	// Without a read, only the answer shows what was left behind.
	reclaimed, err = e.reclaimLeftovers(ctx, o, write.After(), written)
	if err != nil || !reclaimed {
		return written, err
	}
	return e.cluster.Apply(ctx, o.ref(), write.Manager, write.Want)
}

// yield gives a manifest the values that are other writers' to set, and reports whether there may be any.
func (e executor) yield(ctx context.Context, facts decide.Facts, write drift.Write, live *unstructured.Unstructured) (bool, error) {
	if live == nil {
		return false, nil
	}
	dropsReplicas := write.DropsReplicas(live, facts.TakesOverFields())
	autoscaled := true
	if dropsReplicas || facts.OverridesScaler(live) {
		var err error
		if autoscaled, err = e.isAutoscaled(ctx, facts); err != nil {
			return false, err
		}
	}
	yielded := facts.Yield(write.Want, live, autoscaled)
	if dropsReplicas && autoscaled {
		// The autoscaler takes the field only when it first scales. Until then the count would fall to one.
		write.KeepReplicas(live)
		decide.RequireUnchanged(write.Want, live)
		return true, nil
	}
	return yielded, nil
}

// isAutoscaled reports whether the revision or the cluster has an autoscaler for a workload.
func (e executor) isAutoscaled(ctx context.Context, facts decide.Facts) (bool, error) {
	if e.revision.HasAutoscaler(facts.Key, facts.Hold) {
		return true, nil
	}
	autoscalers, err := e.cluster.ListAutoscalers(ctx, facts.Key.Namespace)
	if apierrors.IsForbidden(err) {
		return facts.Wanted.Replicas == nil, nil // In doubt, a number in the manifest counts, and without one the count stays.
	}
	return drift.HasAutoscaler(facts.Key, autoscalers), err
}

// applyInNamespace applies a manifest, and makes the distribution's default namespace if that is missing.
// That namespace is in no inventory, so it stays.
func (e executor) applyInNamespace(
	ctx context.Context, o *object, facts decide.Facts, want map[string]any,
) (*unstructured.Unstructured, error) {
	live, err := e.cluster.Apply(ctx, o.ref(), facts.Manager(), want)
	if !facts.CreatesNamespace(err) {
		return live, err
	}
	if err := e.cluster.EnsureNamespace(ctx, o.Key.Namespace); err != nil {
		return nil, err
	}
	return e.cluster.Apply(ctx, o.ref(), facts.Manager(), want)
}

// takeOverFields takes an adopted object's fields from its earlier writers, and applies again to remove those that are not wanted.
func (e executor) takeOverFields(
	ctx context.Context, o *object, manager string, live *unstructured.Unstructured, want map[string]any,
) (*unstructured.Unstructured, error) {
	patch, err := drift.TakeOverPatch(live)
	if err != nil {
		return nil, err
	}
	if patch == nil {
		return e.disownHelm(ctx, o, manager, live, want)
	}
	live, err = e.cluster.MergePatch(ctx, o.ref(), manager, patch)
	if err != nil {
		return nil, err
	}
	decide.RequireUnchanged(want, live)
	live, err = e.cluster.Apply(ctx, o.ref(), manager, want)
	if err != nil {
		return nil, err
	}
	return e.disownHelm(ctx, o, manager, live, want)
}
