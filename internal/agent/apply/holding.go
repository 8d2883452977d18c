package apply

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/agent/state"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/manifest"
)

const (
	// minRetry and maxRetry bound the wait before what failed is tried again. It doubles in between.
	minRetry = 250 * time.Millisecond
	maxRetry = 30 * time.Second
	// passInterval and passBurst keep an object that changes without end from taking all the CPU.
	// A new assignment does not wait for them.
	passInterval = 100 * time.Millisecond
	passBurst    = 20
)

// offer is an assignment that is not stored yet.
type offer struct {
	assignment *agentv1.Assignment
	fetch      link.Fetch
}

// holding is one distribution on this cluster.
type holding struct {
	applier *Applier
	name    string
	log     hclog.Logger
	// offered is raised along with wake for a new assignment.
	wake, offered wake.Signal
	// nudged asks for a retry at once: another holding has let go of something.
	nudged atomic.Bool

	// shared is guarded by the applier's mu.
	shared struct {
		offer   *offer
		stored  *agentv1.Assignment
		report  *agentv1.Holding
		objects []*towlinev1.ObjectStatus
	}

	// The rest belongs to run.
	slot       *state.Slot
	unreadable error
	assignment *agentv1.Assignment // Nil until one is stored.
	revision
	// trial is set until the revision is confirmed, and reverted says why the agent has gone back from it.
	trial     *trial
	reverted  string
	wanted    map[manifest.Key]*object
	inventory map[manifest.Key]*statev1.Entry
	kept      []*statev1.Entry
	// unsaved says that the inventory differs from what is stored, and unsafe that it has entries
	// which must be stored before their objects are written.
	unsaved, unsafe bool
	// stuck says why entries that are no longer wanted are still there.
	stuck map[manifest.Key]*problem
	// auditioning says that a pod may be left from trying out an image of the agent's.
	auditioning bool
	// fetched keeps the blobs of an offer across broken links.
	fetched map[string][]byte
	// tried is the last offer that was tried, and offerProblem is why it is not stored yet.
	tried        *offer
	offerProblem *problem
}

func newHolding(a *Applier, name string, slot *state.Slot) *holding {
	return &holding{
		applier: a, name: name, log: a.Log.With("distribution", name), wake: wake.New(), offered: wake.New(), slot: slot,
		inventory: map[manifest.Key]*statev1.Entry{}, stuck: map[manifest.Key]*problem{}, fetched: map[string][]byte{},
	}
}

func keyOf(e *statev1.Entry) manifest.Key {
	return manifest.Key{Group: e.GetGroup(), Kind: e.GetKind(), Namespace: e.GetNamespace(), Name: e.GetName()}
}

// restore takes up what an earlier run stored.
func (h *holding) restore(stored state.Holding) {
	var r revision
	if h.unreadable = stored.Err; h.unreadable == nil {
		r, h.unreadable = h.applier.readRevision(stored.Record.GetAssignment().GetHold(), stored.Content, nil)
	}
	if h.unreadable != nil {
		h.log.Error("leaving a distribution alone", "error", h.unreadable)
		return
	}
	h.trial, h.reverted = storedTrial(stored.Record.GetTrial(), stored.Content), stored.Record.GetReverted()
	h.hold(stored.Record.GetAssignment(), r)
	h.shared.stored, h.kept = h.assignment, stored.Record.GetKept()
	for _, entry := range stored.Record.GetInventory() {
		h.applier.owners.claim(h, keyOf(entry))
		h.own(entry)
	}
}

// hold makes an assignment the one that passes work toward.
func (h *holding) hold(assignment *agentv1.Assignment, r revision) {
	if h.reverted != "" { // A hook may need the very network that is cut.
		r.objects = slices.DeleteFunc(r.objects, (*object).runs)
	}
	h.assignment, h.revision, h.wanted = assignment, r, possibleKeys(r.objects, assignment.GetHold())
	h.auditioning = h.auditioning || slices.ContainsFunc(r.objects, func(o *object) bool { return o.image != nil })
	h.applier.owners.want(h, h.wanted)
}

func (h *holding) own(entry *statev1.Entry) {
	h.inventory[keyOf(entry)] = entry
	h.applier.owners.setBorrowed(keyOf(entry), entry.GetBorrowed())
	h.applier.live.follow(keyOf(entry), h.wake)
}

// disown takes an object out of the inventory, and does nothing to the object.
func (h *holding) disown(key manifest.Key) {
	if h.inventory[key] != nil {
		h.unsaved = true
	}
	delete(h.inventory, key)
	delete(h.stuck, key)
	h.applier.live.unfollow(key, h.wake)
	h.applier.owners.release(h, key)
}

func (h *holding) entries() []*statev1.Entry {
	return slices.SortedFunc(maps.Values(h.inventory), func(a, b *statev1.Entry) int { return keyOf(a).Compare(keyOf(b)) })
}

func (h *holding) save(ctx context.Context) error {
	if !h.unsaved {
		return nil
	}
	record := &statev1.Record{Assignment: h.assignment, Inventory: h.entries(), Kept: h.kept, Trial: h.trial.record(), Reverted: h.reverted}
	if err := h.slot.Save(ctx, record, nil); err != nil {
		return err
	}
	h.unsaved, h.unsafe = false, false
	return nil
}

// run runs passes until ctx ends, or until there is nothing left to hold.
func (h *holding) run(ctx context.Context) {
	var (
		pace  = rate.NewLimiter(rate.Every(passInterval), passBurst)
		retry <-chan time.Time
		delay = minRetry
		gate  context.Context
	)
	for due := true; h.awaitTurn(ctx, pace); {
		a := h.applier
		a.mu.Lock()
		offered, frozen, leading := h.shared.offer, a.settings.GetFrozen(), a.leading
		// A new assignment, or leave to write again, is worth a try at once.
		if offered != nil && offered != h.tried || gate != a.writes {
			due, delay, gate = true, minRetry, a.writes
		}
		a.mu.Unlock()

		p := &pass{holding: h, due: h.nudged.Swap(false) || due, frozen: frozen, leading: leading}
		p.run(ctx, gate, offered)
		if h.retire() {
			return
		}
		if p.again && (due || retry == nil) {
			retry, delay = time.After(delay), min(2*delay, maxRetry)
		} else if !p.again {
			retry, delay = nil, minRetry
		}

		var alarm <-chan time.Time
		if !p.alarm.IsZero() {
			alarm = time.After(time.Until(p.alarm))
		}

		select {
		case <-ctx.Done():
		case <-retry:
			due = true
		case <-alarm:
			due = true
		case <-h.wake:
			due = false
		}
	}
}

// awaitTurn paces passes, and reports whether there is to be another.
func (h *holding) awaitTurn(ctx context.Context, pace *rate.Limiter) bool {
	if !pace.Allow() {
		select {
		case <-time.After(passInterval):
			pace.Allow()
		case <-h.offered:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// retire ends a holding that has nothing stored and nothing on offer.
func (h *holding) retire() bool {
	a := h.applier
	a.mu.Lock()
	defer a.mu.Unlock()
	if h.assignment != nil || h.unreadable != nil || h.shared.offer != nil {
		return false
	}
	delete(a.holdings, h.name)
	a.owners.want(h, nil)
	a.live.retain(h.wake, nil)
	return true
}

// publish makes a status known to the link.
func (h *holding) publish(about *agentv1.Assignment, status *agentv1.HoldingStatus, objects []*towlinev1.ObjectStatus) {
	a := h.applier
	a.mu.Lock()
	defer a.mu.Unlock()
	if h.shared.report.GetStatus().GetState() != status.GetState() {
		h.log.Info("state changed", "state", status.GetState().String(), "detail", status.GetMessage())
	}
	h.shared.report, h.shared.objects = holdingOf(about, status), objects
	a.changed.Raise()
}
