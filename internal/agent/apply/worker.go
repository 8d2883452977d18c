package apply

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
	_ "time/tzdata" // Windows have time zones, and the agent's image has no zone database.

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/timestamppb"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/agent/state"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

// handle is all that other goroutines may touch of a worker.
type handle struct {
	name string
	// offered is raised along with wake for a new assignment.
	wake, offered wake.Signal
	retryAsked    atomic.Bool
}

// retryNow has the worker try again at once what has failed.
func (h *handle) retryNow() {
	h.retryAsked.Store(true)
	h.wake.Raise()
}

// object is one object of the current revision, with how far it has got.
type object struct {
	wanted *decide.Object
	decide.Progress
}

func (o *object) ref() kube.Ref { return kube.Ref{Resource: o.Resource, Key: o.Key} }

// worker looks after one distribution on this cluster. All but its handle belongs to its own goroutine.
type worker struct {
	*handle
	applier *Applier
	log     hclog.Logger

	// cluster makes its requests. For a team's distribution, it has the rights in access.
	cluster *kube.Client
	access  teamAccess

	slot *state.Slot
	// unreadable is why the slot cannot be read, in which case the distribution is left alone.
	unreadable error
	current    decide.Current
	inventory  *inventory

	// objects and wanted are made from the current revision.
	objects []*object
	wanted  map[manifest.Key]*decide.Object
	// hooks is the record of the charts' hooks, which is stored with the inventory. releases is made from it.
	hooks    *statev1.Hooks
	releases []*release
	// followedHook is the key of the hook whose turn it is, if there is one.
	followedHook manifest.Key
	// mayHaveCandidate says that a pod may be left from trying a new image of the agent's.
	mayHaveCandidate bool
	// wasHealthy says that all workloads were healthy when there was last something to prune.
	wasHealthy bool
	// failing says that the current revision's last status told of a failure.
	failing bool

	blobs blobCache
	// lastOffer is the last offer that was tried, and offerProblem is why it is not stored yet.
	lastOffer    *offer
	offerProblem *decide.Problem
}

func newWorker(a *Applier, name string, slot *state.Slot) *worker {
	h := &handle{name: name, wake: wake.New(), offered: wake.New()}
	return &worker{
		handle:    h,
		applier:   a,
		log:       a.Log.With("distribution", name),
		cluster:   a.Cluster,
		slot:      slot,
		inventory: newInventory(h, a.owners, a.Cluster.Cache),
		blobs:     blobCache{},
	}
}

// run reconciles until ctx ends, or until nothing is stored and nothing is on offer.
func (w *worker) run(ctx context.Context) {
	defer w.access.stopWatching()
	pace := newPacer(w.handle)
	var writes context.Context
	for pace.awaitRate(ctx) {
		in := w.applier.inputFor(w.name)
		// A new assignment, or permission to write again, is worth a try at once.
		if isNew := in.offer != nil && in.offer != w.lastOffer; isNew || in.writes != writes {
			pace.reset()
		}
		writes = in.writes

		r := newReconcile(ctx, w, in, pace.takeRetryDue())
		r.run(ctx)
		if w.retire() {
			return
		}
		pace.awaitNext(ctx, r.next)
	}
}

// retire reports whether the worker has nothing left to do, and if so gives up all that it has.
func (w *worker) retire() bool {
	if w.current.Assignment != nil || w.unreadable != nil || !w.applier.closeMailbox(w.name) {
		return false
	}
	w.applier.owners.setWanted(w.handle, nil)
	w.applier.owners.setHooks(w.name, nil)
	w.applier.owners.setNamespaces(w.name, nil)
	w.cluster.Watches.Retain(w.wake, nil)
	return true
}

// restore takes up what an earlier run stored.
func (w *worker) restore(stored state.Holding) {
	current, err := w.readStored(stored)
	if err != nil {
		w.unreadable = err
		w.log.Error("leaving a distribution alone", "error", err)
		return
	}
	w.setCurrent(current)
	w.inventory.restore(stored.Record)
	w.setHooks(stored.Record.GetHooks())
}

func (w *worker) readStored(stored state.Holding) (decide.Current, error) {
	if stored.Err != nil {
		return decide.Current{}, stored.Err
	}
	assignment := stored.Record.GetAssignment()
	revision, err := decide.ReadRevision(protocol.HoldOf(assignment), stored.Content, decide.Revision{}, w.applier.agentWorkload)
	if err != nil {
		return decide.Current{}, err
	}
	return decide.Current{
		Assignment:   assignment,
		Revision:     revision,
		Trial:        decide.RestoreTrial(stored.Record.GetTrial(), stored.Content),
		Reverted:     stored.Record.GetReverted(),
		Taken:        stored.Record.GetTakeTime().AsTime(),
		Restarts:     decide.StoredRestarts(stored.Record),
		EarlierHolds: stored.Record.GetEarlierHolds(),
	}, nil
}

// setCurrent makes an assignment the one that reconciles work toward.
func (w *worker) setCurrent(current decide.Current) {
	if current.Reverted != "" {
		current.Revision = current.Revision.WithoutRunningHooks()
	}
	w.current = current
	w.failing = false
	w.objects = make([]*object, len(current.Revision.Objects))
	for i, wanted := range current.Revision.Objects {
		w.objects[i] = &object{wanted: wanted}
	}
	hasAgentImage := slices.ContainsFunc(current.Revision.Objects, (*decide.Object).IsAgentImage)
	w.mayHaveCandidate = (w.mayHaveCandidate || hasAgentImage) && !current.Namespaces().Confined()
	w.wanted = current.Wanted()
	w.applier.owners.setNamespaces(w.name, current.Namespaces())
	w.applier.owners.setWanted(w.handle, w.wanted)
	w.applier.Cluster.Cache.SetRules(w.wake, current.Assignment.GetHold())
}

// commit stores an assignment with its content and the entries that it inherits, and then makes it the current one.
// If that fails, the worker is as it was.
func (w *worker) commit(ctx context.Context, next decide.Current, inherited []*statev1.Entry) error {
	next.Taken = time.Now()
	next.EarlierHolds = w.current.EarlierHoldsAfter(next.Assignment)
	inherited = decide.WithinReach(inherited, next.Namespaces())
	next.Restarts = w.current.RestartsAfter(next.Assignment)
	record := recordOf(next)
	record.Inventory = decide.CarryOver(decide.WithoutHooks(inherited, next), next.Assignment, next.Revision)
	w.current.PlanRestarts(next, record.GetInventory())
	decide.CopyRestarts(record)
	record.Hooks = decide.HooksAfter(w.hooks, w.current, next, inherited)
	if err := w.slot.Save(ctx, record, next.StoredContent()); err != nil {
		w.inventory.unsaved = w.current.Assignment != nil // The write may have gone through all the same.
		return err
	}
	w.inventory.replace(record.GetInventory())
	w.setCurrent(next)
	w.setHooks(record.GetHooks())
	clear(w.blobs)
	return nil
}

// save stores the inventory and the trial, if they differ from what is stored.
func (w *worker) save(ctx context.Context) error {
	if !w.inventory.unsaved {
		return nil
	}
	record := recordOf(w.current)
	record.Inventory = w.inventory.sorted()
	record.Kept = w.inventory.kept
	record.Hooks = w.hooks
	decide.CopyRestarts(record)
	if err := w.slot.Save(ctx, record, nil); err != nil {
		return err
	}
	w.inventory.markSaved()
	return nil
}

func recordOf(current decide.Current) *statev1.Record {
	return &statev1.Record{
		Assignment:   current.Assignment,
		Trial:        current.Trial.Record(),
		Reverted:     current.Reverted,
		TakeTime:     timestamppb.New(current.Taken),
		Restarts:     current.Restarts,
		EarlierHolds: current.EarlierHolds,
	}
}

// finishRemoval forgets a distribution whose inventory is empty, and confirms its removal.
func (w *worker) finishRemoval(ctx context.Context) error {
	removal := w.current.Assignment
	if err := w.applier.State.SaveLastRemoval(ctx, removal.GetStamp()); err != nil {
		return err
	}
	if err := w.slot.Delete(ctx); err != nil {
		return err
	}
	removed := decide.Removed(w.name, removal, w.inventory.kept)
	w.log.Info("removed", "kept", removed.GetKeptCount())
	w.current.Assignment = nil
	w.inventory.replace(nil)
	w.applier.publishRemoval(removed)
	return nil
}
