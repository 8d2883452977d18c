package apply

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/manifest"
)

// owners knows which holding owns each object, and which ones want it, so that no two fight over
// one. Namespaces have no owner: any number of holdings share them.
type owners struct {
	mu       sync.Mutex
	owner    map[manifest.Key]*holding
	borrowed sets.Set[manifest.Key]
	// wanted has maps that are never changed once they are here.
	wanted map[*holding]map[manifest.Key]*object
}

func newOwners() *owners {
	return &owners{owner: map[manifest.Key]*holding{}, borrowed: sets.New[manifest.Key](), wanted: map[*holding]map[manifest.Key]*object{}}
}

// want sets what a holding wants.
func (o *owners) want(h *holding, keys map[manifest.Key]*object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.wanted[h] = keys; keys == nil {
		delete(o.wanted, h)
	}
}

// claim makes h an object's owner, unless another owns it and still wants it. It returns the name
// of that other, or of the one that has handed the object on.
func (o *owners) claim(h *holding, key manifest.Key) (from string, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if key.IsNamespace() {
		return "", true
	}
	if before := o.owner[key]; before != nil && before != h {
		if from = before.name; o.wanted[before][key] != nil {
			return from, false
		}
		if before.wake.Raise(); o.borrowed.Has(key) {
			from = ""
		}
	}
	o.owner[key] = h
	return from, true
}

// holds reports whether an object in h's inventory is still h's.
func (o *owners) holds(h *holding, key manifest.Key) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return key.IsNamespace() || o.owner[key] == h
}

// heir returns the name of a holding other than h that wants an object or has taken it, or "".
func (o *owners) heir(h *holding, key manifest.Key) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if owner := o.owner[key]; owner != nil && owner != h {
		return owner.name
	}
	for other, keys := range o.wanted {
		if other != h && keys[key] != nil {
			other.nudged.Store(true)
			other.wake.Raise()
			return other.name
		}
	}
	return ""
}

// inUse reports whether any holding wants an object that matches, or one other than h owns it.
func (o *owners) inUse(h *holding, matches func(manifest.Key) bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for key, owner := range o.owner {
		if owner != h && matches(key) {
			return true
		}
	}
	for _, keys := range o.wanted {
		for key := range keys {
			if matches(key) {
				return true
			}
		}
	}
	return false
}

// setBorrowed says whether an object's owner has yet to adopt it, and so has nothing to hand on.
func (o *owners) setBorrowed(key manifest.Key, borrowed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.borrowed.Delete(key); borrowed && !key.IsNamespace() {
		o.borrowed.Insert(key)
	}
}

func (o *owners) release(h *holding, key manifest.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.owner[key] == h {
		delete(o.owner, key)
		o.borrowed.Delete(key)
	}
}
