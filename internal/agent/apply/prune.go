package apply

import (
	"context"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/manifest"
)

// prune removes what is in the inventory and no longer wanted, if this is the time.
func (r *reconcile) prune(ctx context.Context) {
	w := r.w
	unwanted := w.inventory.unwanted(w.wanted)
	blocksPruning := func(o *object) bool { return r.facts(o).BlocksPruning() }
	decision := decide.MayPrune(decide.PruneFacts{
		Writable:      r.conditions.Writable,
		OnTrial:       w.current.Trial != nil,
		Reverted:      w.current.Reverted != "",
		Unfinished:    r.conditions.EarlierStep != nil || slices.ContainsFunc(w.objects, blocksPruning),
		Arriving:      w.applier.isAnyArriving(r.conditions.Namespaces),
		HeirFrozenOut: w.applier.isHeirFrozenOut(w.name, r.conditions.Namespaces),
		GoingBack:     r.conditions.GoingBack,
		Begun:         len(w.inventory.pruneProblems) > 0,
		Unwanted:      len(unwanted),
	})
	r.prunePostponed = decision.Postponed
	r.next.retryIf(decision.Retry)
	if !decision.Allowed {
		return
	}
	r.recheckNeedsOnceHealthy()
	for _, batch := range decide.PruneOrder(unwanted) {
		r.pruneBatch(ctx, batch.Entries)
		remain := r.comeBackFor(batch.Entries)
		if remain && batch.MustFinish {
			return
		}
	}
}

// comeBackFor asks for another reconcile if some entries are still to be pruned, and reports whether any are.
func (r *reconcile) comeBackFor(entries []*statev1.Entry) (remain bool) {
	for _, entry := range entries {
		if !r.w.inventory.has(entry) {
			continue
		}
		remain = true
		r.next.poll = true
		r.next.retryIf(!r.w.inventory.pruneProblems[decide.KeyOf(entry)].IsInUse())
	}
	return remain
}

// recheckNeedsOnceHealthy has the pods asked again as the workloads become healthy, since the old ones have then been replaced.
func (r *reconcile) recheckNeedsOnceHealthy() {
	wasHealthy := r.w.wasHealthy
	r.w.wasHealthy = !slices.ContainsFunc(r.w.objects, func(o *object) bool { return r.facts(o).NeedsDiagnosis() })
	if r.w.wasHealthy && !wasHealthy {
		maps.DeleteFunc(r.w.inventory.pruneProblems, func(_ manifest.Key, problem *decide.Problem) bool { return problem.IsInUse() })
	}
}

func (r *reconcile) pruneBatch(ctx context.Context, entries []*statev1.Entry) {
	var unread []decide.Facts
	for _, entry := range entries {
		if problem := r.resolver.refused[entry.GetNamespace()]; problem != nil && !entry.GetLettingGo() {
			r.w.inventory.pruneProblems[decide.KeyOf(entry)] = problem
			continue
		}
		facts := r.unwantedFacts(ctx, entry)
		if action := decide.Next(facts); action.Verb == decide.Read {
			unread = append(unread, facts)
		} else {
			r.recordPruning(facts.Key, action)
		}
	}
	needs, err := r.findNeeds(ctx, unread)
	for i := range unread {
		unread[i].Needed = needs[unread[i].Key]
		if err != nil {
			unread[i].Needed = decide.Transient("asking whether a pod needs it: " + err.Error())
		}
	}
	actions := make([]decide.Action, len(unread))
	inParallel(unread, func(i int, facts decide.Facts) { actions[i] = r.executor().prune(ctx, facts) })
	for i, facts := range unread {
		r.recordPruning(facts.Key, actions[i])
	}
}

// unwantedFacts returns what is known of an object that is no longer wanted, and has it watched until it has gone.
func (r *reconcile) unwantedFacts(ctx context.Context, entry *statev1.Entry) decide.Facts {
	key := decide.KeyOf(entry)
	facts := decide.Facts{
		Conditions: r.conditions,
		Progress:   decide.Progress{Key: key, Problem: r.w.inventory.pruneProblems[key]},
		Entry:      entry,
	}
	if !entry.GetLettingGo() { // What is left running waits for no heir.
		facts.WantedBy = r.w.applier.owners.offerToHeir(r.w.handle, key)
	}
	if facts.WantedBy != "" {
		return facts
	}
	gvk := schema.GroupVersionKind{Group: key.Group, Version: entry.GetVersion(), Kind: key.Kind}
	kind, err := r.resolver.kinds.FindAnyVersion(ctx, gvk)
	switch {
	case errors.Is(err, kube.ErrUnknownKind):
		facts.KindGone = true
	case err != nil:
		facts.KindErr = err
	default:
		r.resolver.watch(kind.Resource, gvk.GroupKind())
		facts.Resource = kind.Resource
		facts.Cached = r.cluster.Cache.Get(key)
	}
	return facts
}

// recordPruning does what an action that has been carried out means for the inventory.
func (r *reconcile) recordPruning(key manifest.Key, action decide.Action) {
	switch {
	case action.Problem != nil:
		r.w.inventory.pruneProblems[key] = action.Problem
	case action.Verb == decide.Keep:
		r.w.inventory.keep(key)
	default:
		r.w.inventory.pruned.Insert(key)
		r.w.inventory.drop(key)
	}
}
