package apply

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
)

const (
	// parallelism is how many requests one distribution has under way.
	parallelism = 8

	// establishTimeout is how long a pass waits for new CRDs before it goes on without them.
	establishTimeout = 10 * time.Second
)

// pass is one try at making the cluster match a holding.
type pass struct {
	*holding
	// due says that what has failed may be tried again.
	due bool
	// A leader that is frozen writes no workload, but still stores what it sees.
	frozen, leading bool

	started  time.Time
	writable bool
	// watched is the resources that the holding has objects of.
	watched sets.Set[schema.GroupVersionResource]
	// asked has the API versions that were looked up afresh in this pass, with their errors.
	asked map[schema.GroupVersion]error
	// blocked is why the pass could not go on, if it could not.
	blocked *problem
	// deferred is why nothing was pruned, if it is not for the revision's own sake.
	deferred *problem
	// waiting is why objects of later turns are not written yet, if they are not.
	waiting *problem
	// taken has the keys that objects have turned out to have.
	taken sets.Set[manifest.Key]
	// again asks for another pass after a while.
	again bool
	// alarm asks for one at a time.
	alarm time.Time
}

// callAt asks for a pass at the first of some times that is still to come.
func (p *pass) callAt(times ...time.Time) {
	for _, at := range times {
		if at.After(p.started) && (p.alarm.IsZero() || at.Before(p.alarm)) {
			p.alarm = at
		}
	}
}

// run makes the pass. It writes only until gate is done.
func (p *pass) run(ctx, gate context.Context, offered *offer) {
	p.writable, p.watched, p.asked = gate.Err() == nil, sets.New[schema.GroupVersionResource](), map[schema.GroupVersion]error{}
	p.taken, p.started = sets.New[manifest.Key](), time.Now()
	lifetime := ctx
	if p.writable {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(gate, cancel)()
	}

	pending := offered != nil && !p.takeOffer(ctx, offered)
	// A removal must not go on once the hub has changed its mind.
	if p.assignment != nil && (!pending || p.assignment.GetHold() != nil) {
		p.converge(ctx, lifetime)
		p.diagnose(ctx)
	}
	if ctx.Err() != nil {
		return // What failed for that reason is no news.
	}
	if pending {
		p.publish(offered.assignment, p.offerProblem.status(), nil)
	}
	if p.assignment == nil {
		return
	}
	status, objects := p.summarise()
	if !pending {
		p.publish(p.assignment, status, objects)
	}
	if p.trial != nil && p.writable {
		p.try(ctx, status.GetObjects())
	}
}

// reasonUnfit is the problem of a revision that does not go with this cluster's labels or values.
const reasonUnfit = "Unfit"

// takeOffer reports whether an offer has been dealt with.
func (p *pass) takeOffer(ctx context.Context, offered *offer) bool {
	before, again := p.assignment, p.tried == offered
	p.tried = offered
	// The cluster keeps what it holds, and nobody need wait for this offer any more.
	decline := func(why *problem) bool {
		p.offerProblem = why
		p.applier.mu.Lock()
		defer p.applier.mu.Unlock()
		if _, awaited := p.applier.arriving[p.name]; awaited && p.shared.offer == offered {
			p.applier.arrived(p.name)
		}
		return false
	}
	switch deferral := p.deferral(offered.assignment); {
	case again && p.offerProblem != nil && p.offerProblem.refused:
		return false
	case p.unreadable != nil:
		return decline(refusal("StateUnreadable", p.unreadable.Error()))
	case offered.assignment.GetHold().GetProblem() != "":
		return decline(refusal(reasonUnfit, offered.assignment.GetHold().GetProblem()))
	case deferral != nil:
		return decline(deferral)
	case !p.writable:
		p.offerProblem = p.standstill()
		return false
	case !p.due:
		p.again = true
		return false
	}
	p.applier.worked.Raise()
	if err := p.take(ctx, offered); errors.Is(err, errUnfit) {
		return decline(refusal(reasonUnfit, err.Error()))
	} else if err != nil {
		p.offerProblem, p.again = passing(err.Error()), true
		return false
	}

	a := p.applier
	a.mu.Lock()
	if p.shared.stored = p.assignment; p.shared.offer == offered {
		p.shared.offer = nil
		a.arrived(p.name)
	}
	a.mu.Unlock()
	if p.assignment != before {
		p.publish(p.assignment, &agentv1.HoldingStatus{
			State: towlinev1.DeliveryState_DELIVERY_STATE_APPLYING, Objects: &towlinev1.ObjectCounts{Total: int32(len(p.objects))},
		}, nil)
	}
	return true
}

// standstill says why nothing is being written.
func (p *pass) standstill() *problem {
	if p.frozen {
		return &problem{reason: "Frozen", message: "the cluster's mode stops the agent from writing"}
	}
	return &problem{reason: "NotLeading", message: "the agent cannot renew its Lease, so it writes nothing until it can"}
}

// converge writes what differs, stage by stage, and then prunes. Watches live as long as lifetime.
func (p *pass) converge(ctx, lifetime context.Context) {
	for key := range p.inventory {
		if !p.applier.owners.holds(p.holding, key) {
			p.disown(key) // Another distribution has taken it over.
		}
	}
	// CRDs are in the first turn, since the rest can be looked up only once they are there.
	for objects := range runs(p.objects, func(o *object) manifest.Turn { return o.turn }) {
		if !p.advance(ctx, lifetime, objects) {
			return
		}
		p.waiting = cmp.Or(p.waiting, p.unfinished(objects))
	}
	p.endAudition(ctx)
	// Drift that is only reported is no reason to keep what a revision has dropped.
	behind := func(o *object) bool { return !p.applied(o) && (p.written(o) == nil || !p.reportsOnly(o)) }
	switch {
	case p.trial != nil:
		p.deferred = &problem{reason: reasonUnconfirmed, message: "to be pruned, once the agent has reached the hub on a new connection"}
	case p.writable && (p.reverted != "" || p.waiting == nil && !slices.ContainsFunc(p.objects, behind)):
		p.prune(ctx, lifetime) // After a revert that cannot wait, since it may be what lets the hub be reached.
	}
	p.applier.live.retain(p.wake, p.watched)
	if !p.leading {
		return
	}
	if p.writable && p.assignment.GetRemove() != nil && len(p.inventory) == 0 && !p.auditioning {
		p.finishRemoval(ctx)
	} else if err := p.save(ctx); err != nil {
		p.log.Warn("cannot store the inventory, retrying", "error", err)
		p.again = true
	}
}

// runs yields the runs of objects that have the same key.
func runs[K comparable](objects []*object, key func(*object) K) iter.Seq[[]*object] {
	return func(yield func([]*object) bool) {
		for start, end := 0, 1; start < len(objects); end++ {
			if end == len(objects) || key(objects[end]) != key(objects[start]) {
				if !yield(objects[start:end]) {
					return
				}
				start = end
			}
		}
	}
}

// unfinished returns why the turns after that of some objects must wait, if they must.
func (p *pass) unfinished(objects []*object) *problem {
	for _, o := range objects {
		entry := p.written(o)
		switch {
		case o.turn.Phase == manifest.PhaseMain && entry == nil:
			return &problem{reason: "Waiting", message: "waiting for the other objects to be applied"}
		case o.turn.IsHook() && (entry == nil || o.runs() && p.outcome(o) != statev1.Outcome_OUTCOME_SUCCEEDED):
			return &problem{reason: "WaitingForHook", message: "waiting for the hook " + cmp.Or(o.key, o.written).String()}
		}
	}
	return nil
}

// advance brings the objects of one turn up to date, and reports whether the pass can go on.
func (p *pass) advance(ctx, lifetime context.Context, objects []*object) bool {
	p.resolve(ctx, lifetime, objects)
	p.observe(ctx, objects)
	p.examine(ctx, objects)
	work := p.admit(ctx, slices.DeleteFunc(slices.Clone(objects), func(o *object) bool { return !p.needsWrite(o) }))
	if p.unsafe && len(work) > 0 {
		if err := p.save(ctx); err != nil {
			p.blocked, p.again = passing(err.Error()), true
			return false
		}
	}
	for stage := range runs(work, func(o *object) manifest.Stage { return o.key.Stage() }) {
		p.write(ctx, stage)
		p.awaitEstablished(ctx, stage)
	}
	p.again = p.again || slices.ContainsFunc(objects, func(o *object) bool { return o.problem != nil })
	return ctx.Err() == nil
}

// needsWrite reports whether an object is to be written in this pass.
func (p *pass) needsWrite(o *object) bool {
	seen, _ := p.applier.live.get(o.key)
	switch {
	case o.drift == nil && p.applied(o):
		o.problem = nil
		return false
	case !o.resolved() || !p.writable:
		return false
	case o.problem != nil && !p.due && (o.problem.reason != reasonReplacing || !seen.gone):
		return false
	case p.written(o) == nil:
		return p.waiting == nil
	case p.reportsOnly(o) || o.drift == nil:
		return false
	}
	// A repair that failed is paced as any retry is.
	allowed := o.problem != nil || o.repairs.allow(time.Now())
	p.again = p.again || !allowed
	return allowed
}

// resolve finds out the resource and the key of objects, and makes sure that they are watched.
func (p *pass) resolve(ctx, lifetime context.Context, objects []*object) {

	for _, o := range objects {
		if !o.resolved() && (o.problem == nil || p.due) {
			kind, err := p.applier.kinds.find(ctx, o.gvk, p.asked)
			if o.problem = p.kindProblem(o, err); o.problem == nil {
				o.resource, o.key = kind.resource, o.keyIn(p.assignment.GetHold(), kind.namespaced)
			}
		}
		if o.resolved() && p.taken.Has(o.key) {
			o.resource, o.problem = schema.GroupVersionResource{}, refusal("Duplicate", "it is there twice, under namespaces or placeholders that come to the same")
		}
		if o.resolved() {
			p.taken.Insert(o.key)
			p.watch(lifetime, o.resource, o.gvk.GroupKind())
		}
	}
}

func (p *pass) watch(lifetime context.Context, resource schema.GroupVersionResource, kind schema.GroupKind) {
	if !p.watched.Has(resource) {
		p.watched.Insert(resource)
		p.applier.live.watch(lifetime, p.wake, resource, kind)
	}
}

// written returns an object's entry if this very version of it has been written.
func (p *pass) written(o *object) *statev1.Entry {
	if entry := p.inventory[o.key]; o.resolved() && bytes.Equal(entry.GetApplied(), o.version) {
		return entry
	}
	return nil
}

// applied reports whether an object has been written and is still there, or is a Job that was seen
// to end. One that went unseen runs again, since nobody can say that it succeeded.
func (p *pass) applied(o *object) bool {
	entry := p.written(o)
	if entry == nil {
		return false
	}
	seen, known := p.applier.live.get(o.key)
	return !known || p.outcome(o) != statev1.Outcome_OUTCOME_UNSPECIFIED || !seen.gone && seen.uid == entry.GetUid()
}

// outcome returns how this very version of a Job ended, if it has.
func (p *pass) outcome(o *object) statev1.Outcome {
	entry := p.written(o)
	if seen, _ := p.applier.live.get(o.key); entry != nil && seen.uid == entry.GetUid() {
		return cmp.Or(entry.GetOutcome(), seen.outcome)
	}
	return entry.GetOutcome()
}

// observe makes sure that something is known of each object that has been written, and records how
// Jobs end. It reads an object itself only where its watch has not started.
func (p *pass) observe(ctx context.Context, objects []*object) {
	live := p.applier.live
	objects = slices.DeleteFunc(slices.Clone(objects), func(o *object) bool { return p.written(o) == nil })
	var unknown []schema.GroupVersionResource
	for _, o := range objects {
		if _, known := live.get(o.key); !known {
			unknown = append(unknown, o.resource)
		}
	}
	live.awaitListed(ctx, unknown)

	var unwatched []*object
	for _, o := range objects {
		if seen, known := live.get(o.key); !known || !live.listed(o.resource) && seen.state != towlinev1.ObjectState_OBJECT_STATE_HEALTHY {
			unwatched, p.again = append(unwatched, o), true
		}
	}
	if p.due {
		// An error leaves the object unknown, which its status then says.
		inParallel(unwatched, func(_ int, o *object) { _, _ = p.readObject(ctx, o) })
	}

	for _, o := range objects {
		if entry, outcome := p.written(o), p.outcome(o); outcome != entry.GetOutcome() {
			entry.Outcome, p.unsaved = outcome, true
		}
	}
}

// awaitEstablished waits for the CRDs among objects, so that their resources follow in one pass.
func (p *pass) awaitEstablished(ctx context.Context, objects []*object) {
	timeout := time.After(establishTimeout)
	for _, o := range objects {
		for o.key.IsCRD() && p.applied(o) {
			if seen, _ := p.applier.live.get(o.key); seen.state != towlinev1.ObjectState_OBJECT_STATE_PROGRESSING {
				break
			}
			select {
			case <-p.wake:
				defer p.wake.Raise() // The signal may have been about something else too.
			case <-timeout:
				return
			case <-ctx.Done():
				return
			}
		}
	}
}

// inParallel calls fn for each item, several at a time.
func inParallel[T any](items []T, fn func(int, T)) {
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i, item := range items {
		group.Go(func() error { fn(i, item); return nil })
	}
	_ = group.Wait()
}
