package apply

import (
	"sync"

	"github.com/towline-io/towline/internal/manifest"
)

// owners knows which holding owns each object, and which ones want it, so that no two fight over
// one. Namespaces have no owner: any number of holdings share them.
type owners struct {
	mu    sync.Mutex
	owner map[manifest.Key]*holding
	// wanted has maps that are never changed once they are here.
	wanted map[*holding]map[manifest.Key]*object
}

func newOwners() *owners {
	return &owners{owner: map[manifest.Key]*holding{}, wanted: map[*holding]map[manifest.Key]*object{}}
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
// of that other, or of the one that the object was taken from.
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
		before.wake.Raise()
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

// othersOwn reports whether a holding other than h owns an object that matches.
func (o *owners) othersOwn(h *holding, matches func(manifest.Key) bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for key, owner := range o.owner {
		if owner != h && matches(key) {
			return true
		}
	}
	return false
}

func (o *owners) release(h *holding, key manifest.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.owner[key] == h {
		delete(o.owner, key)
	}
}
