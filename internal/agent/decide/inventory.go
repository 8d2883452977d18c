package decide

import (
	"bytes"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
)

// KeyOf returns the key of an entry's object.
func KeyOf(e *statev1.Entry) manifest.Key {
	return manifest.Key{Group: e.GetGroup(), Kind: e.GetKind(), Namespace: e.GetNamespace(), Name: e.GetName()}
}

// MayBeOwn reports whether a live object is the one that an entry names, or the entry names none yet.
func MayBeOwn(entry *statev1.Entry, live *unstructured.Unstructured) bool {
	return entry.GetUid() == "" || entry.GetUid() == string(live.GetUID())
}

// newEntry returns the entry that an object is first written under.
// It has no UID until a write has answered, so that a crash cannot leave a wrong one.
func (f Facts) newEntry(borrowed bool) *statev1.Entry {
	return &statev1.Entry{
		Group:     f.Key.Group,
		Version:   f.Wanted.GVK.Version,
		Kind:      f.Key.Kind,
		Namespace: f.Key.Namespace,
		Name:      f.Key.Name,
		Replicas:  f.Entry.GetReplicas(),
		Borrowed:  borrowed,
		Adopted:   f.Live.Object != nil && (borrowed || f.Entry == nil || f.Entry.GetAdopted()),
	}
}

// adoptedEntry is newEntry for an object that was there before.
func (f Facts) adoptedEntry() *statev1.Entry {
	entry := f.newEntry(true)
	entry.Retiring = f.adoptedRelease()
	entry.HelmRelease = entry.GetRetiring()
	return entry
}

// WriteResult is what the inventory needs to know of a write that went through.
type WriteResult struct {
	UID string
	// Fields are those that the write gave to Towline, as FieldsV1.
	Fields []byte
	// Yielded says that it left some field at another writer's value.
	Yielded bool
	// Generated is what [GeneratedIn] returned for the manifest.
	Generated *statev1.Generated
	// NewTemplate says that it has changed a workload's pod template, or that the workload was not read before.
	NewTemplate bool
}

// EntryAfter returns the object's entry as it is after a write.
func (f Facts) EntryAfter(write WriteResult) *statev1.Entry {
	entry := proto.CloneOf(f.Entry)
	entry.Uid = write.UID
	entry.Fields = write.Fields
	entry.Yielded = write.Yielded
	entry.Generated = write.Generated
	entry.Version = f.Wanted.GVK.Version
	entry.Applied = f.Wanted.Version
	entry.Spec = f.Wanted.JobSpec
	entry.Outcome = statev1.Outcome_OUTCOME_UNSPECIFIED
	entry.Ignored = f.Ignored()
	entry.Replicas = 0
	if f.Wanted.Replicas != nil {
		entry.Replicas = *f.Wanted.Replicas
	}
	// Only a Namespace is ever written without being adopted.
	entry.Borrowed = entry.GetBorrowed() && f.Key.IsNamespace() && !f.Hold.GetAdopt()
	return entry
}

// CarryOver returns copies of an inventory's entries, as they are to be stored with the next assignment.
func CarryOver(entries []*statev1.Entry, next *agentv1.Assignment, revision Revision) []*statev1.Entry {
	wanted := revision.Wanted(next.GetHold())
	var carried []*statev1.Entry
	for _, entry := range entries {
		entry = proto.CloneOf(entry)
		object := wanted[KeyOf(entry)]
		if object != nil && entry.GetLettingGo() {
			continue // It has to be adopted again.
		}
		// After a crash in the middle of the write, the object could be at either version.
		if object == nil || !bytes.Equal(object.Version, entry.GetApplied()) {
			entry.Applied = nil
		}
		if object == nil && entry.GetAdopted() && next.GetTerms().GetReleaseAdopted() {
			entry.Borrowed = true
			entry.LettingGo = entry.GetLettingGo() || entry.GetHelmRelease() != nil // Helm can have it back.
		}
		carried = append(carried, entry)
	}
	return carried
}
