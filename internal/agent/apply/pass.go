package apply

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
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
	// repairBurst is how often in a row an object is made again at once.
	repairBurst = 5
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

	writable bool
	// watched is the resources that the holding has objects of.
	watched sets.Set[schema.GroupVersionResource]
	// asked has the API versions that were looked up afresh in this pass, with their errors.
	asked map[schema.GroupVersion]error
	// blocked is why the pass could not go on, if it could not.
	blocked *problem
	// deferred is why nothing was pruned, if it is not for the revision's own sake.
	deferred *problem
	// again asks for another pass after a while.
	again bool
}

// run makes the pass. It writes only until gate is done.
func (p *pass) run(ctx, gate context.Context, offered *offer) {
	p.writable, p.watched, p.asked = gate.Err() == nil, sets.New[schema.GroupVersionResource](), map[schema.GroupVersion]error{}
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
	}
	if ctx.Err() != nil {
		return // What failed for that reason is no news.
	}
	switch {
	case pending:
		p.publish(offered.assignment, p.offerProblem.status(), nil)
	case p.assignment != nil:
		status, objects := p.summarise()
		p.publish(p.assignment, status, objects)
	}
}

// takeOffer reports whether an offer has been dealt with.
func (p *pass) takeOffer(ctx context.Context, offered *offer) bool {
	before := p.assignment
	p.tried = offered
	switch {
	case p.unreadable != nil:
		p.offerProblem = refusal("StateUnreadable", p.unreadable.Error())
		p.applier.mu.Lock()
		defer p.applier.mu.Unlock()
		delete(p.applier.arriving, p.name) // It never will.
		return false
	case !p.writable:
		p.offerProblem = p.standstill()
		return false
	case !p.due:
		p.again = true
		return false
	}
	if err := p.take(ctx, offered); err != nil {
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
	split := len(p.objects)
	if i := slices.IndexFunc(p.objects, func(o *object) bool { return o.written.Stage() > manifest.StageFoundation }); i >= 0 {
		split = i
	}
	// The rest can be looked up only once the CRDs are there.
	for _, objects := range [][]*object{p.objects[:split], p.objects[split:]} {
		if !p.advance(ctx, lifetime, objects) {
			return
		}
	}
	if p.writable && !slices.ContainsFunc(p.objects, func(o *object) bool { return !p.applied(o) }) {
		p.prune(ctx, lifetime)
	}
	p.applier.live.retain(p.wake, p.watched)
	if !p.leading {
		return
	}
	if p.writable && p.assignment.GetRemove() != nil && len(p.inventory) == 0 {
		p.finishRemoval(ctx)
	} else if err := p.save(ctx); err != nil {
		p.log.Warn("cannot store the inventory, retrying", "error", err)
		p.again = true
	}
}

// advance brings objects up to date, and reports whether the pass can go on.
func (p *pass) advance(ctx, lifetime context.Context, objects []*object) bool {
	p.resolve(ctx, lifetime, objects)
	p.observe(ctx, objects)
	var work []*object
	for _, o := range objects {
		if p.applied(o) {
			o.problem = nil
		} else if o.resolved() && (o.problem == nil || p.due) && p.writable && p.mayWrite(o) {
			work = append(work, o)
		}
	}
	work = p.admit(ctx, work)
	if p.unsafe && len(work) > 0 {
		if err := p.save(ctx); err != nil {
			p.blocked, p.again = passing(err.Error()), true
			return false
		}
	}
	for len(work) > 0 {
		end := 1
		for end < len(work) && work[end].key.Stage() == work[0].key.Stage() {
			end++
		}
		p.write(ctx, work[:end])
		p.awaitEstablished(ctx, work[:end])
		work = work[end:]
	}
	p.again = p.again || slices.ContainsFunc(objects, func(o *object) bool { return o.problem != nil })
	return ctx.Err() == nil
}

// mayWrite keeps the agent from fighting at full speed with whatever deletes an object.
func (p *pass) mayWrite(o *object) bool {
	if p.written(o) == nil {
		return true
	}
	if o.repairs == nil {
		o.repairs = rate.NewLimiter(rate.Every(maxRetry), repairBurst)
	}
	if !o.repairs.Allow() {
		o.problem = refusal("KeepsVanishing", "something keeps deleting it, such as the garbage collector if its owner is missing")
		return false
	}
	return true
}

// resolve finds out the resource and the key of objects, and makes sure that they are watched.
func (p *pass) resolve(ctx, lifetime context.Context, objects []*object) {
	taken := map[manifest.Key]bool{}
	for _, o := range objects {
		if !o.resolved() && (o.problem == nil || p.due) {
			kind, err := p.applier.kinds.find(ctx, o.gvk, p.asked)
			if o.problem = p.kindProblem(o, err); o.problem == nil {
				o.resource, o.key = kind.resource, o.keyIn(p.assignment.GetHold(), kind.namespaced)
			}
		}
		if o.resolved() && taken[o.key] {
			o.resource, o.problem = schema.GroupVersionResource{}, refusal("Duplicate", "it is not namespaced, and is there twice under different namespaces")
		}
		if o.resolved() {
			taken[o.key] = true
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
	if entry := p.inventory[o.key]; o.resolved() && bytes.Equal(entry.GetApplied(), o.blob.GetDigest()) {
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
	ended := cmp.Or(entry.GetOutcome(), seen.outcome) != statev1.Outcome_OUTCOME_UNSPECIFIED
	return !known || ended || !seen.gone && seen.uid == entry.GetUid()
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
		seen, _ := live.get(o.key)
		if entry := p.written(o); entry != nil && entry.GetOutcome() == statev1.Outcome_OUTCOME_UNSPECIFIED && seen.outcome != entry.GetOutcome() {
			entry.Outcome, p.unsaved = seen.outcome, true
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
