package apply

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/manifest"
)

// establishTimeout is how long a reconcile waits for new CRDs before it goes on without them.
const establishTimeout = 10 * time.Second

// task is a wanted object with what is to be done about it.
type task struct {
	*object
	action decide.Action
	// facts is kept only while the action asks for a read, since a large revision has thousands of tasks.
	facts *decide.Facts
}

// applyStep brings the objects of one step up to date, and reports whether the reconcile can go on.
func (r *reconcile) applyStep(ctx context.Context, objects []*object) bool {
	// Read.
	r.resolve(ctx, objects)
	r.observe(ctx, objects)
	r.examine(ctx, objects)

	// Decide, and store what is about to be owned.
	writes := r.plan(ctx, objects)
	if len(writes) > 0 && r.w.inventory.hasNewEntries {
		if err := r.w.save(ctx); err != nil {
			r.block(decide.Transient(err.Error()))
			return false
		}
	}

	// Act.
	for phase := range runsOf(writes, func(t *task) manifest.Phase { return t.Key.Phase() }) {
		r.write(ctx, phase)
		r.awaitEstablished(ctx, phase)
	}
	r.next.retryIf(slices.ContainsFunc(objects, func(o *object) bool { return o.Problem != nil }))
	return ctx.Err() == nil
}

// resolve finds out the resource and the key of objects, and makes sure that they are watched.
func (r *reconcile) resolve(ctx context.Context, objects []*object) {
	all := r.w.objectsAndHooks()
	for _, o := range objects {
		if !o.Resolved() && (o.Problem == nil || r.conditions.RetryDue) {
			r.resolver.resolve(ctx, o, r.conditions.Hold, all)
		}
		if o.Resolved() {
			r.resolver.register(o)
		}
	}
}

// observe makes sure that something is known of each object that has been written, and records how Jobs end.
// It reads an object itself only where its watch has not started.
func (r *reconcile) observe(ctx context.Context, objects []*object) {
	var (
		written []*object
		unheard []schema.GroupVersionResource
	)
	for _, o := range objects {
		facts := r.facts(o)
		if !facts.Written() {
			continue
		}
		written = append(written, o)
		if !facts.Cached.Known {
			unheard = append(unheard, o.Resource)
		}
	}
	r.cluster.Watches.AwaitListed(ctx, unheard)

	var unwatched []*object
	for _, o := range written {
		cached := r.cluster.Cache.Get(o.Key)
		if !cached.Known || r.facts(o).AwaitsRule() || !cached.IsHealthy() && !r.cluster.Watches.HasListed(o.Resource) {
			unwatched = append(unwatched, o)
		}
	}
	r.next.retryIf(len(unwatched) > 0)
	if r.conditions.RetryDue {
		// An error leaves the object unknown, which its status then says.
		inParallel(unwatched, func(_ int, o *object) { _, _ = r.executor().get(ctx, o) })
	}

	for _, o := range written {
		if facts := r.facts(o); facts.Written() {
			r.w.inventory.setOutcome(o.Key, facts.Outcome())
		}
	}
}

// examine finds out which objects have drifted. It reads only those that may have.
func (r *reconcile) examine(ctx context.Context, objects []*object) {
	var suspects []*object
	for _, o := range objects {
		facts := r.facts(o)
		switch facts.CheckDrift() {
		case decide.DriftUnknown:
			o.setDrift(nil, 0)
		case decide.DriftNone:
			o.setDrift(nil, facts.Cached.Checksum)
		case decide.DriftSuspected:
			suspects = append(suspects, o)
		}
	}
	failed := make([]bool, len(suspects))
	inParallel(suspects, func(i int, o *object) { failed[i] = r.executor().examine(ctx, o, r.facts(o)) != nil })
	r.next.retryIf(slices.Contains(failed, true))
}

// plan decides about each object, and returns those that are to be written. They are then all in the inventory.
func (r *reconcile) plan(ctx context.Context, objects []*object) []*task {
	var tasks, unread []*task
	for _, o := range objects {
		t := r.startTask(o)
		if t == nil {
			continue
		}
		tasks = append(tasks, t)
		if t.action.Verb == decide.Read {
			unread = append(unread, t)
		}
	}
	inParallel(unread, func(_ int, t *task) {
		live, err := r.executor().get(ctx, t.object)
		t.facts.Live = &decide.Live{Object: live, Err: err}
		t.action = decide.Next(*t.facts)
		t.facts = nil
	})

	var writes []*task
	for _, t := range tasks {
		r.record(t)
		if t.action.Writes() {
			writes = append(writes, t)
		}
	}
	return writes
}

// startTask decides about an object as far as that takes no request. It returns nil if this is no time to write it.
func (r *reconcile) startTask(o *object) *task {
	facts := r.facts(o)
	facts.Now = time.Now()
	action := decide.Next(facts)
	if action.Verb == decide.Nothing || action.Verb == decide.Wait {
		o.Problem = action.Problem
		r.next.retryIf(action.Retry)
		return nil
	}
	if facts.StartsRepair() {
		o.Repairs = o.Repairs.After(facts.Now)
	}
	if action.Verb == decide.Claim {
		facts.Claim = r.w.applier.owners.claim(r.w.handle, o.Key)
		action = decide.Next(facts)
	}
	t := &task{object: o, action: action}
	if action.Verb == decide.Read {
		t.facts = new(facts)
	}
	return t
}

// record does what an action means for the inventory before any write.
func (r *reconcile) record(t *task) {
	t.Problem = t.action.Problem
	t.Found = t.action.Verb == decide.Leave && t.action.Entry == nil
	switch {
	case t.action.Entry != nil:
		r.w.inventory.add(t.action.Entry)
	case t.action.Disown:
		r.w.inventory.drop(t.Key)
	case t.action.Verb == decide.MarkApplied:
		r.w.inventory.setApplied(t.Key, t.wanted.Version)
	}
}

// write writes objects that are in the stored inventory, and records how that went.
func (r *reconcile) write(ctx context.Context, tasks []*task) {
	results := make([]decide.WriteResult, len(tasks))
	inParallel(tasks, func(i int, t *task) {
		results[i], t.Problem = r.executor().write(ctx, t.object, r.facts(t.object), t.action.Verb)
	})
	r.w.applier.worked.Raise()

	for i, t := range tasks {
		if t.Problem != nil {
			continue
		}
		facts := r.facts(t.object)
		if t.Drift != nil {
			r.w.log.Info("repaired drift", "object", t.Key.String(), "drift", t.Drift.Message)
			r.w.applier.publishRepair(&agentv1.Repair{Distribution: r.w.name, Object: facts.RepairStatus()})
		}
		t.setDrift(nil, 0)
		entry := facts.EntryAfter(results[i])
		if results[i].NewTemplate {
			decide.NoteNewTemplate(entry, r.configsOf(t.object))
		}
		r.w.inventory.recordWrite(entry)
	}
}

// awaitEstablished waits for the CRDs among some objects, so that their resources follow in the same reconcile.
func (r *reconcile) awaitEstablished(ctx context.Context, tasks []*task) {
	timeout := time.After(establishTimeout)
	for _, t := range tasks {
		for r.facts(t.object).AwaitsEstablishment() {
			select {
			case <-r.w.wake:
				defer r.w.wake.Raise() // The signal may have been about something else too.
			case <-timeout:
				return
			case <-ctx.Done():
				return
			}
		}
	}
}
