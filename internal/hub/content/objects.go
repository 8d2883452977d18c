package content

import (
	"encoding/json"
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/manifest"
)

// ObjectsOf identifies the objects that a variant's index lists. It leaves out those that another index, except, has
// byte for byte, and so reads little if the two are alike. Either digest may be empty.
func (b *Blobs) ObjectsOf(index, except []byte) ([]plan.Object, error) {
	listed, err := b.objectDigests(index)
	if err != nil {
		return nil, err
	}
	excepted, err := b.objectDigests(except)
	if err != nil {
		return nil, err
	}
	var objects []plan.Object
	for digest := range listed.Difference(excepted) {
		object, err := b.identify([]byte(digest))
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

func (b *Blobs) objectDigests(index []byte) (sets.Set[string], error) {
	if len(index) == 0 {
		return nil, nil
	}
	digests, err := b.DigestsOf(index)
	return digests.Delete(string(index)), err
}

func (b *Blobs) identify(digest []byte) (plan.Object, error) {
	data, err := b.Get(digest)
	if err != nil {
		return plan.Object{}, err
	}
	var header struct {
		APIVersion, Kind string
		Metadata         struct {
			Name, Namespace string
			Annotations     map[string]string
		}
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return plan.Object{}, unreadable(err)
	}
	kind := schema.FromAPIVersionAndKind(header.APIVersion, header.Kind)
	key := manifest.Key{Group: kind.Group, Kind: kind.Kind, Namespace: header.Metadata.Namespace, Name: header.Metadata.Name}
	return plan.Object{Key: key, Kept: key.Kept(header.Metadata.Annotations)}, nil
}

// markHoldsToPrune marks what clusters still have of revisions that may be gone, so that the hub can tell what an order prunes.
func (b *Blobs) markHoldsToPrune(used sets.Set[string]) error {
	holds, err := b.db.HoldsToPrune(b.ctx)
	if err != nil {
		return err
	}
	// A frozen cluster is sent what it had, if its agent loses its record or is replaced.
	kept, err := b.db.KeptByFreezes(b.ctx)
	if err != nil {
		return err
	}
	for _, previous := range kept {
		for _, digest := range previous.GetHold().GetSecrets() {
			used.Insert(string(digest))
		}
	}
	for _, hold := range holds {
		digests, err := b.DigestsOf(hold.GetContent())
		if err != nil && !errors.Is(err, errDamaged) {
			return err
		}
		used.Insert(digests.UnsortedList()...)
	}
	return nil
}
