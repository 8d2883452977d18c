package apply

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/compress"
)

// take fetches and stores an offer. Until that has worked, the holding is as it was.
func (h *holding) take(ctx context.Context, o *offer) error {
	next, held := o.assignment, h.assignment
	if held != nil && !protocol.Replaces(next, held.GetStamp()) {
		if !proto.Equal(next.GetStamp(), held.GetStamp()) {
			h.log.Warn("ignoring an assignment that is not later than the one held")
		}
		return nil
	}

	content, err := h.fetch(ctx, o)
	if err != nil {
		return fmt.Errorf("fetching the objects: %w", err)
	}
	r, err := h.applier.readRevision(next.GetHold(), content, h.objects)
	if err != nil {
		clear(h.fetched)
		return err
	}

	var entries []*statev1.Entry
	if !releases(next, held) {
		entries = h.entries()
	}
	return h.commit(ctx, &statev1.Record{Assignment: next}, r, entries, h.trialOf(next))
}

// commit stores a record with a revision and the entries that it inherits, and then works toward it.
func (h *holding) commit(ctx context.Context, record *statev1.Record, r revision, entries []*statev1.Entry, t *trial) error {
	next := record.GetAssignment()
	wanted := possibleKeys(r.objects, next.GetHold())
	for _, entry := range entries {
		entry = proto.CloneOf(entry)
		want := wanted[keyOf(entry)]
		// After a crash in the middle of the write, the object could be at either version.
		if want == nil || !bytes.Equal(want.version, entry.GetApplied()) {
			entry.Applied = nil
		}
		if want == nil && entry.GetAdopted() && next.GetTerms().GetReleaseAdopted() {
			entry.Borrowed = true
		}
		record.Inventory = append(record.Inventory, entry)
	}
	record.Trial = t.record()
	if err := h.slot.Save(ctx, record, withFallback(r.content, t)); err != nil {
		h.unsaved = h.assignment != nil // The write may have gone through all the same.
		return err
	}

	before := h.inventory
	h.inventory, h.kept = map[manifest.Key]*statev1.Entry{}, nil
	for _, entry := range record.GetInventory() {
		h.inventory[keyOf(entry)] = entry
	}
	for key := range before {
		if h.inventory[key] == nil {
			h.disown(key)
		}
	}
	h.trial, h.reverted = t, record.GetReverted()
	h.hold(next, r)
	h.unsaved, h.unsafe = false, false
	clear(h.stuck)
	clear(h.fetched)
	return nil
}

// releases reports whether the objects of held are to be left running, and no longer managed.
func releases(next, held *agentv1.Assignment) bool {
	through := next.GetReleaseThrough()
	missed := through != nil && (through.GetCounter() >= held.GetStamp().GetCounter() || protocol.Supersedes(next, held.GetStamp()))
	return missed || next.GetRemove().GetOrphan()
}

// fetch returns the blobs of an offer, and asks the hub only for those that are not here already.
func (h *holding) fetch(ctx context.Context, o *offer) (*statev1.Content, error) {
	hold := o.assignment.GetHold()
	if hold == nil {
		return &statev1.Content{}, nil
	}
	for _, known := range h.objects {
		h.fetched[string(known.blob.GetDigest())] = known.blob.GetData()
	}
	for _, known := range h.secrets {
		h.fetched[string(known.GetDigest())] = known.GetData()
	}
	get := func(digests [][]byte) error {
		var missing [][]byte
		for _, digest := range digests {
			if h.fetched[string(digest)] == nil {
				missing = append(missing, digest)
			}
		}
		if len(missing) == 0 {
			return nil
		}
		return o.fetch(ctx, o.assignment, missing, func(digest, blob []byte) { h.fetched[string(digest)] = blob })
	}

	digest, secrets := hold.GetContent(), slices.CompactFunc(slices.SortedFunc(maps.Values(hold.GetSecrets()), bytes.Compare), bytes.Equal)
	if err := get(append([][]byte{digest}, secrets...)); err != nil {
		return nil, err
	}
	var index agentv1.ContentIndex
	data, err := compress.Decode(h.fetched[string(digest)])
	if err == nil {
		err = proto.Unmarshal(data, &index)
	}
	if err != nil {
		clear(h.fetched)
		return nil, err
	}
	if err := get(index.GetObjects()); err != nil {
		return nil, err
	}
	blobs := func(digests [][]byte) (blobs []*statev1.Blob) {
		for _, digest := range digests {
			blobs = append(blobs, &statev1.Blob{Digest: digest, Data: h.fetched[string(digest)]})
		}
		return blobs
	}
	return &statev1.Content{Blobs: blobs(index.GetObjects()), Secrets: blobs(secrets)}, nil
}
