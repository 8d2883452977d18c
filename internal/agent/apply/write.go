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
	var (
		yielded bool
		err     error
	)
	if facts.ReadsBeforeWrite(verb) {
		yielded, err = e.yield(ctx, o, facts, want)
		if err != nil {
			return decide.WriteResult{}, err
		}
	}
	drift.Mark(want)
	live, err := e.applyInNamespace(ctx, o, facts, want)
	if err != nil {
		return decide.WriteResult{}, err
	}
	if facts.TakesOverFields() {
		live, err = e.takeOverFields(ctx, o, facts.Manager(), live, want)
		if err != nil {
			return decide.WriteResult{}, err
		}
	}
	fields := drift.AppliedFields(live, facts.Manager())
	return decide.WriteResult{UID: string(live.GetUID()), Fields: fields, Yielded: yielded}, nil
}

// yield reads an object, and gives its manifest the values that are other writers' to set. It reports whether there may be any.
func (e executor) yield(ctx context.Context, o *object, facts decide.Facts, want map[string]any) (bool, error) {
	live, err := e.get(ctx, o)
	if err != nil || live == nil {
		return false, err
	}
	toScalers := true
	if facts.OverridesScaler(live) {
		autoscalers, err := e.cluster.ListAutoscalers(ctx, o.Key.Namespace)
		if err != nil {
			return false, err
		}
		toScalers = drift.HasAutoscaler(o.Key, autoscalers)
	}
	return facts.Yield(want, live, toScalers), nil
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
		return live, nil
	}
	live, err = e.cluster.MergePatch(ctx, o.ref(), manager, patch)
	if err != nil {
		return nil, err
	}
	decide.RequireUnchanged(want, live)
	return e.cluster.Apply(ctx, o.ref(), manager, want)
}

// recreate deletes an object whose write was rejected, if that is allowed and the cluster would take the new one.
// It always returns a problem, since the object is not written yet.
func (e executor) recreate(ctx context.Context, o *object, facts decide.Facts, want map[string]any) *decide.Problem {
	action := decide.Next(facts)
	if action.Verb == decide.Read {
		live, err := e.get(ctx, o)
		facts.Live = e.deletionFacts(o.Key, live, err)
		action = decide.Next(facts)
	}
	if action.Verb != decide.Recreate {
		return action.Problem
	}
	drift.Mark(want)
	dryRunErr := e.cluster.DryRunCreate(ctx, o.ref(), want)
	if problem := decide.DryRunProblem(o.Key, dryRunErr); problem != nil {
		return problem
	}
	return e.deleteToReplace(ctx, o, facts)
}

// deleteToReplace deletes an object so that the next reconcile can make it again. It always returns a problem.
func (e executor) deleteToReplace(ctx context.Context, o *object, facts decide.Facts) *decide.Problem {
	live, err := e.get(ctx, o)
	if err != nil {
		return decide.Classify(o.Key, err)
	}
	if live != nil && decide.MayBeOwn(facts.Entry, live) {
		remaining, err := e.cluster.Delete(ctx, o.ref(), live)
		if err != nil {
			return decide.Classify(o.Key, err)
		}
		if remaining != nil {
			return decide.Replacing(remaining)
		}
	}
	e.worker.wake.Raise()
	return decide.Replacing(nil)
}
