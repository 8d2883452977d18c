package apply

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/drift"
	"github.com/towline-io/towline/internal/agent/health"
	"github.com/towline-io/towline/internal/manifest"
)

// recreate deletes an object whose write was rejected, if that is allowed and the cluster would take the new one.
// It always returns a problem, since the object is not written yet.
func (e executor) recreate(ctx context.Context, o *object, facts decide.Facts, want map[string]any) *decide.Problem {
	action := decide.Next(facts)
	if action.Verb == decide.Read {
		facts.Live = e.readToRecreate(ctx, o)
		facts.Cached = e.cluster.Cache.Get(o.Key)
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

// readToRecreate reads an object, with what would be lost along with it.
func (e executor) readToRecreate(ctx context.Context, o *object) *decide.Live {
	object, err := e.get(ctx, o)
	live := e.deletionFacts(o.Key, object, err)
	switch {
	case object == nil:
	case o.Key.IsJob():
		var pods []unstructured.Unstructured
		err := e.cluster.EachActivePod(ctx, o.Key.Namespace, health.PodSelector(object), func(pod *unstructured.Unstructured) {
			pods = append(pods, *pod)
		})
		live.CannotRun = err == nil && decide.NoneCanRun(pods, time.Now()) // In doubt, it runs.
	case o.Key.Phase() == manifest.PhaseCustom:
		var claims []*unstructured.Unstructured
		claims, live.Err = e.cluster.ClaimsOwnedBy(ctx, object)
		if len(claims) > 0 {
			live.OwnedClaim = claims[0].GetName()
		}
	}
	return live
}

// deleteToReplace deletes an object so that the next reconcile can make it again. It always returns a problem.
func (e executor) deleteToReplace(ctx context.Context, o *object, facts decide.Facts) *decide.Problem {
	live, err := e.get(ctx, o)
	if err != nil {
		return decide.Classify(o.Key, err)
	}
	if live != nil && decide.MayBeOwn(facts.Entry, live) {
		if problem := e.spareClaims(ctx, decide.Recreate, o.ref(), live); problem != nil {
			return problem
		}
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
