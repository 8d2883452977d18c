package apply

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/agent/upgrade"
	"github.com/towline-io/towline/internal/manifest"
)

// reconcile is one try at making the cluster match a distribution.
type reconcile struct {
	w          *worker
	in         input
	cluster    *kube.Client
	conditions decide.Conditions
	resolver   *resolver

	// hooksReached is the last section of the charts' hooks that it has come to.
	hooksReached manifest.Section
	// blocked is why it could not go on, if it could not.
	blocked *decide.Problem
	// prunePostponed is why nothing was pruned, if the cause is not in the revision's own objects.
	prunePostponed *decide.Problem
	next           schedule
}

// newReconcile returns a reconcile whose watches last as long as lifetime.
func newReconcile(lifetime context.Context, w *worker, in input, retryDue bool) *reconcile {
	return &reconcile{
		w:       w,
		in:      in,
		cluster: w.cluster,
		conditions: decide.Conditions{
			Distribution:   w.name,
			AgentNamespace: w.applier.Namespace,
			Permission:     decide.Permission{Writable: in.writes.Err() == nil, Suspended: in.suspended},
			Now:            time.Now(),
			RetryDue:       retryDue,
		},
		resolver: &resolver{
			kinds:   w.cluster.Kinds.NewLookup(),
			keys:    sets.New[manifest.Key](),
			watched: sets.New[schema.GroupVersionResource](),
			startWatch: func(resource schema.GroupVersionResource, kind schema.GroupKind) {
				w.cluster.Watches.Ensure(lifetime, w.wake, resource, kind)
			},
		},
		next: schedule{started: time.Now()},
	}
}

// run takes any offer, works toward the current assignment, and reports. It stops once it may no longer write.
func (r *reconcile) run(ctx context.Context) {
	w, lifetime := r.w, ctx
	if r.conditions.Writable {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		stopWatching := context.AfterFunc(r.in.writes, cancel)
		defer stopWatching()
	}

	offerWaits := false
	if r.in.offer != nil {
		offerWaits = !w.considerOffer(ctx, r.in.offer, r.conditions, &r.next)
	}
	r.conditions.Hold = w.current.Assignment.GetHold()
	r.conditions.Namespaces = w.current.Namespaces()
	r.conditions.DistributionUID = w.current.Assignment.GetUid()
	r.conditions.TakeBack = w.current.Assignment.GetTakeBack()
	r.conditions.Taken = w.current.Taken
	r.conditions.Keep = w.current.Assignment.GetKeep()
	r.conditions.GoingBack = w.current.Reverted != "" || w.current.Assignment.GetTerms().GetReleaseAdopted()
	// A removal must not go on once the hub has changed its mind.
	removalOverruled := offerWaits && r.conditions.Hold == nil
	if w.current.Assignment != nil && !removalOverruled && r.confine(ctx, lifetime) {
		r.converge(ctx)
		r.diagnose(ctx)
		r.replaceStuckPods(ctx)
	}
	if ctx.Err() != nil {
		return // What failed for that reason is no news.
	}

	if offerWaits {
		w.applier.publish(w.name, r.in.offer.assignment, w.offerProblem.Status(), nil)
	}
	if w.current.Assignment == nil {
		return
	}
	status, objects := r.summarize()
	w.noteFailing(decide.IsFailing(status), offerWaits)
	if !offerWaits {
		w.applier.publish(w.name, w.current.Assignment, status, objects)
	}
	if w.current.Trial != nil && r.conditions.Writable {
		w.continueTrial(ctx, status.GetObjects(), r.conditions.RetryDue, &r.next)
	}
}

// converge writes what differs, step by step, then prunes, and then stores what it has done.
func (r *reconcile) converge(ctx context.Context) {
	w := r.w
	w.inventory.dropTakenOver()
	w.yieldToPlatform()
	r.readConfigs(ctx, w.objects) // Before any of them is written.
	// CRDs are in the first step, since their kinds can be looked up only once they are there.
	for step := range runsOf(w.objects, func(o *object) manifest.Step { return o.wanted.Step }) {
		r.runHooksBefore(ctx, step[0].wanted.Step.Section)
		if !r.applyStep(ctx, step) {
			return
		}
		r.restartWorkloads(ctx, step)
		if r.conditions.EarlierStep == nil {
			r.conditions.EarlierStep = r.whyUnfinished(step)
		}
	}
	r.restartWorkloads(ctx, w.objects) // A workload may use a config of a later step.
	r.retireHelmReleases(ctx)
	r.deleteCandidates(ctx)
	r.runHooksAndPrune(ctx)
	r.cluster.Watches.Retain(w.wake, r.resolver.watched)
	if r.in.leading {
		r.store(ctx)
	}
}

// whyUnfinished returns why the steps after this one must wait, if they must.
func (r *reconcile) whyUnfinished(step []*object) *decide.Problem {
	for _, o := range step {
		if problem := r.facts(o).BlocksLaterSteps(); problem != nil {
			return problem
		}
	}
	return nil
}

// deleteCandidates deletes any pod that has tried a new image of the agent's, once no image waits for one.
func (r *reconcile) deleteCandidates(ctx context.Context) {
	waitsForCandidate := func(o *object) bool { return o.wanted.IsAgentImage() && !r.facts(o).Written() }
	if !r.w.mayHaveCandidate || !r.conditions.Writable || slices.ContainsFunc(r.w.objects, waitsForCandidate) {
		return
	}
	if problem := upgrade.DeleteCandidates(ctx, r.cluster, r.conditions.AgentNamespace); problem != nil {
		r.block(problem)
		return
	}
	r.w.mayHaveCandidate = false
}

// store saves the inventory, or forgets the distribution if its removal is complete.
func (r *reconcile) store(ctx context.Context) {
	w := r.w
	removed := w.current.Assignment.GetRemove() != nil && len(w.inventory.entries) == 0 && !w.mayHaveCandidate && w.hooksDone()
	if removed && r.conditions.Writable {
		if err := w.finishRemoval(ctx); err != nil {
			r.block(decide.Transient(err.Error()))
		}
		return
	}
	if err := w.save(ctx); err != nil {
		w.log.Warn("cannot store the inventory, retrying", "error", err)
		r.next.retry = true
	}
}

// block notes a problem of the whole distribution.
func (r *reconcile) block(problem *decide.Problem) {
	r.blocked = problem
	r.next.retry = true
}

// facts returns what is known of a wanted object at this moment. It asks the cluster nothing.
func (r *reconcile) facts(o *object) decide.Facts {
	return decide.Facts{
		Conditions: r.conditions,
		Progress:   o.Progress,
		Wanted:     o.wanted,
		Entry:      r.w.inventory.entries[o.Key],
		Cached:     r.cluster.Cache.Get(o.Key),
	}
}

// executor returns what makes this reconcile's requests about single objects.
func (r *reconcile) executor() executor {
	return executor{
		agentNamespace: r.conditions.AgentNamespace,
		cluster:        r.cluster,
		owners:         r.w.applier.owners,
		worker:         r.w.handle,
		revision:       r.w.current.Revision,
		log:            r.w.log,
	}
}

// summarize returns the distribution's status, and that of each of its objects.
func (r *reconcile) summarize() (*agentv1.HoldingStatus, []*towlinev1.ObjectStatus) {
	w := r.w
	result := decide.Result{
		Unwanted:       w.inventory.unwanted(w.wanted),
		PruneProblems:  w.inventory.pruneProblems,
		PrunePostponed: r.prunePostponed,
		Kept:           w.inventory.kept,
		Blocked:        r.blocked,
		OnTrial:        w.current.Trial != nil,
		Reverted:       w.current.Reverted,
	}
	for _, o := range w.objects {
		facts := r.facts(o)
		result.Wanted = append(result.Wanted, facts.Status())
		if facts.Applied() && !facts.AwaitsRestart() {
			result.Applied++
		}
	}
	result.AddHooks(r.hookReports())
	return decide.Summarize(result)
}
