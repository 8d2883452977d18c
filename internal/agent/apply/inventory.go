package apply

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/manifest"
)

// maxKept bounds the record of kept objects, which is only there to be reported.
const maxKept = 1000

// inventory is the objects that one distribution owns. Nothing else is ever pruned.
// It keeps the list of owners and the cache in step with its entries.
type inventory struct {
	worker *handle
	owners *owners
	cache  *kube.Cache

	entries map[manifest.Key]*statev1.Entry
	// kept has the entries that were dropped under the current assignment, and whose objects stay.
	kept []*statev1.Entry
	// pruned has the objects that were deleted under the current assignment. Their pods may outlast them a little.
	pruned sets.Set[manifest.Key]
	// pruneProblems says why entries that are no longer wanted are still there.
	pruneProblems map[manifest.Key]*decide.Problem

	// unsaved says that the stored record is out of date.
	unsaved bool
	// hasNewEntries says that it lacks entries, or their configs, which must be stored before any object is written.
	hasNewEntries bool
}

func newInventory(worker *handle, owners *owners, cache *kube.Cache) *inventory {
	return &inventory{
		worker:        worker,
		owners:        owners,
		cache:         cache,
		entries:       map[manifest.Key]*statev1.Entry{},
		pruned:        sets.New[manifest.Key](),
		pruneProblems: map[manifest.Key]*decide.Problem{},
	}
}

// restore takes up a stored record.
func (inv *inventory) restore(record *statev1.Record) {
	inv.kept = record.GetKept()
	for _, entry := range record.GetInventory() {
		inv.owners.claimStored(inv.worker, decide.KeyOf(entry))
		inv.put(entry)
	}
}

// replace starts afresh with entries that have just been stored. They are copies of some of those that it has.
func (inv *inventory) replace(entries []*statev1.Entry) {
	next := make(map[manifest.Key]*statev1.Entry, len(entries))
	for _, entry := range entries {
		next[decide.KeyOf(entry)] = entry
		inv.owners.setBorrowed(decide.KeyOf(entry), entry.GetBorrowed())
	}
	for key := range inv.entries {
		if next[key] == nil {
			inv.drop(key)
		}
	}
	inv.entries = next
	inv.kept = nil
	clear(inv.pruned)
	clear(inv.pruneProblems)
	inv.markSaved()
}

func (inv *inventory) markSaved() {
	inv.unsaved = false
	inv.hasNewEntries = false
}

// add takes the entry of an object that is about to be written for the first time.
func (inv *inventory) add(entry *statev1.Entry) {
	if proto.Equal(entry, inv.entries[decide.KeyOf(entry)]) {
		return
	}
	inv.put(entry)
	inv.saveBeforeWriting()
}

// saveBeforeWriting has the record stored before the next write of an object.
func (inv *inventory) saveBeforeWriting() {
	inv.unsaved = true
	inv.hasNewEntries = true
}

func (inv *inventory) put(entry *statev1.Entry) {
	key := decide.KeyOf(entry)
	inv.entries[key] = entry
	inv.owners.setBorrowed(key, entry.GetBorrowed())
	inv.cache.Follow(key, inv.worker.wake)
}

// recordWrite takes the entry of an object that has just been written.
func (inv *inventory) recordWrite(entry *statev1.Entry) {
	key := decide.KeyOf(entry)
	if !proto.Equal(entry, inv.entries[key]) {
		inv.entries[key] = entry
		inv.unsaved = true
	}
	inv.owners.setBorrowed(key, false)
}

// setApplied records that a version of an object needs no write.
func (inv *inventory) setApplied(key manifest.Key, version []byte) {
	inv.entries[key].Applied = version
	inv.unsaved = true
}

// setRestarted records that a workload's restart has been made.
func (inv *inventory) setRestarted(key manifest.Key) {
	decide.NoteRestarted(inv.entries[key])
	inv.unsaved = true
}

// setOutcome records how a Job has ended.
func (inv *inventory) setOutcome(key manifest.Key, outcome statev1.Outcome) {
	if entry := inv.entries[key]; entry.GetOutcome() != outcome {
		entry.Outcome = outcome
		inv.unsaved = true
	}
}

// drop gives up an object's entry and the claim on it, and does nothing to the object.
func (inv *inventory) drop(key manifest.Key) {
	if inv.entries[key] != nil {
		inv.unsaved = true
	}
	delete(inv.entries, key)
	delete(inv.pruneProblems, key)
	inv.cache.Unfollow(key, inv.worker.wake)
	inv.owners.release(inv.worker, key)
}

// keep is drop for an object that is to be reported as kept.
func (inv *inventory) keep(key manifest.Key) {
	if len(inv.kept) < maxKept {
		inv.kept = append(inv.kept, inv.entries[key])
	}
	inv.drop(key)
}

// dropTakenOver drops the objects that other distributions have taken over.
func (inv *inventory) dropTakenOver() {
	for key := range inv.entries {
		if !inv.owners.owns(inv.worker, key) {
			inv.drop(key)
		}
	}
}

// has reports whether an object is still in the inventory.
func (inv *inventory) has(entry *statev1.Entry) bool { return inv.entries[decide.KeyOf(entry)] != nil }

// sorted returns the entries in the order in which they are applied.
func (inv *inventory) sorted() []*statev1.Entry {
	return slices.SortedFunc(maps.Values(inv.entries), compareEntries)
}

// unwanted returns the entries that are not among wanted, in the order in which they were applied.
func (inv *inventory) unwanted(wanted map[manifest.Key]*decide.Object) []*statev1.Entry {
	var entries []*statev1.Entry
	for key, entry := range inv.entries {
		if wanted[key] == nil {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, compareEntries)
	return entries
}

func compareEntries(a, b *statev1.Entry) int { return decide.KeyOf(a).Compare(decide.KeyOf(b)) }
