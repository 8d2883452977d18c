package apply

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/manifest"
)

const (
	// listTimeout is how long a pass waits for a watch to start before it reads objects one by one.
	listTimeout = 10 * time.Second
	// reorderWindow is how long a watch may lag behind the answer to a write. After that a lower
	// resource version is believed, since it means that etcd has been restored.
	reorderWindow = time.Minute
)

// sighting is the little that is remembered of a live object.
type sighting struct {
	health
	uid  string
	gone bool
	// edition changes with anything of the object but its status, and is never zero.
	edition uint64
	// claims has a hash of the fields of each of Towline's managers, after that manager's name.
	claims []uint64

	version uint64
	at      time.Time // Zero if the object has not been seen.
}

var seed = maphash.MakeSeed()

func hashClaim(manager string, fields []byte) uint64 {
	return maphash.String(seed, manager+" "+string(fields))
}

// holds reports whether a manager still has exactly these fields of the object.
func (s sighting) holds(manager string, fields []byte) bool {
	return len(fields) == 0 || slices.Contains(s.claims, hashClaim(manager, fields))
}

func editionOf(live *unstructured.Unstructured) uint64 {
	// A kind with no generation has no status that changes often.
	revision := live.GetResourceVersion()
	if generation := live.GetGeneration(); generation > 0 {
		revision = fmt.Sprint(generation, live.GetLabels(), live.GetAnnotations(), live.GetFinalizers())
	}
	return maphash.String(seed, string(live.GetUID())+revision) | 2
}

// editionGone is the edition of any object that is not there.
const editionGone = 1

// tracker follows the objects in inventories, with one watch for each resource that has any.
type tracker struct {
	client   dynamic.Interface
	watchers sync.WaitGroup

	mu        sync.Mutex
	sightings map[manifest.Key]sighting
	followers map[manifest.Key]sets.Set[wake.Signal]
	watches   map[schema.GroupVersionResource]*resourceWatch
}

func newTracker(client dynamic.Interface) *tracker {
	return &tracker{
		client: client, sightings: map[manifest.Key]sighting{}, followers: map[manifest.Key]sets.Set[wake.Signal]{},
		watches: map[schema.GroupVersionResource]*resourceWatch{},
	}
}

// follow raises signal whenever an object's health or edition changes.
func (t *tracker) follow(key manifest.Key, signal wake.Signal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.followers[key] == nil {
		t.followers[key] = sets.New[wake.Signal]()
	}
	t.followers[key].Insert(signal)
}

func (t *tracker) unfollow(key manifest.Key, signal wake.Signal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.followers[key].Delete(signal).Len() == 0 {
		delete(t.followers, key)
		delete(t.sightings, key)
	}
}

func (t *tracker) get(key manifest.Key) (_ sighting, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, known := t.sightings[key]
	return s, known
}

// put takes an object from a watch or from the answer to a request.
func (t *tracker) put(key manifest.Key, live *unstructured.Unstructured, gone bool) {
	version, _ := strconv.ParseUint(live.GetResourceVersion(), 10, 64)
	s := sighting{health: healthOf(key, live), uid: string(live.GetUID()), gone: gone, edition: editionOf(live), version: version}
	for _, c := range claimsOf(live) {
		if c.isTowline() && c.isApplyOf(c.manager) {
			s.claims = append(s.claims, hashClaim(c.manager, c.fields()))
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.record(key, s)
}

// missing takes the news that a request did not find an object.
func (t *tracker) missing(key manifest.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sightings[key]
	s.gone = true
	t.record(key, s)
}

// record keeps a sighting, unless a later one came first. The caller holds mu.
func (t *tracker) record(key manifest.Key, s sighting) {
	before, known := t.sightings[key]
	if t.followers[key] == nil || s.version < before.version && time.Since(before.at) < reorderWindow {
		return
	}
	if s.at = time.Now(); s.gone {
		s.edition = editionGone
	}
	t.sightings[key] = s
	if !known || before.health != s.health || before.edition != s.edition {
		for signal := range t.followers[key] {
			signal.Raise()
		}
	}
}

// watch makes sure that a resource is watched, until ctx ends or no user retains it.
func (t *tracker) watch(ctx context.Context, user wake.Signal, resource schema.GroupVersionResource, kind schema.GroupKind) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w := t.watches[resource]; w != nil {
		w.users.Insert(user)
		return
	}
	ctx, stop := context.WithCancel(ctx)
	w := &resourceWatch{tracker: t, kind: kind, users: sets.New(user), stop: stop, listed: make(chan struct{})}
	t.watches[resource] = w
	client := t.client.Resource(resource)
	reflector := cache.NewNamedReflector(resource.String(), &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = managedLabel
			return client.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = managedLabel
			return client.Watch(ctx, options)
		},
	}, &unstructured.Unstructured{}, w, 0)
	t.watchers.Go(func() { reflector.RunWithContext(ctx) })
}

// retain gives up a user's watches, but for those in keep.
func (t *tracker) retain(user wake.Signal, keep sets.Set[schema.GroupVersionResource]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for resource, w := range t.watches {
		if !keep.Has(resource) && w.users.Delete(user).Len() == 0 {
			w.stop()
			delete(t.watches, resource)
		}
	}
}

// listing returns a channel that is closed once a resource's watch has listed it.
func (t *tracker) listing(resource schema.GroupVersionResource) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w := t.watches[resource]; w != nil {
		return w.listed
	}
	return nil
}

func (t *tracker) listed(resource schema.GroupVersionResource) bool {
	select {
	case <-t.listing(resource):
		return true
	default:
		return false
	}
}

// awaitListed gives the watches of resources a while to start.
func (t *tracker) awaitListed(ctx context.Context, resources []schema.GroupVersionResource) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for _, resource := range resources {
		select {
		case <-t.listing(resource):
		case <-ctx.Done():
		}
	}
}

// wait returns once the watches have ended, which they do with their contexts.
func (t *tracker) wait() { t.watchers.Wait() }

// resourceWatch is the store that a reflector fills. It keeps no object.
type resourceWatch struct {
	tracker *tracker
	kind    schema.GroupKind
	users   sets.Set[wake.Signal] // Guarded by the tracker's mu.
	stop    context.CancelFunc

	listed     chan struct{}
	markListed sync.Once
}

func (w *resourceWatch) take(object any, gone bool) manifest.Key {
	live, ok := object.(*unstructured.Unstructured)
	if !ok {
		return manifest.Key{}
	}
	key := manifest.Key{Group: w.kind.Group, Kind: w.kind.Kind, Namespace: live.GetNamespace(), Name: live.GetName()}
	w.tracker.put(key, live, gone)
	return key
}

func (w *resourceWatch) Add(object any) error    { w.take(object, false); return nil }
func (w *resourceWatch) Update(object any) error { w.take(object, false); return nil }
func (w *resourceWatch) Delete(object any) error { w.take(object, true); return nil }
func (w *resourceWatch) Resync() error           { return nil }

func (w *resourceWatch) Replace(objects []any, resourceVersion string) error {
	present := sets.New[manifest.Key]()
	for _, object := range objects {
		present.Insert(w.take(object, false))
	}
	version, _ := strconv.ParseUint(resourceVersion, 10, 64)
	t := w.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range t.followers {
		if key.Group == w.kind.Group && key.Kind == w.kind.Kind && !present.Has(key) {
			last := t.sightings[key]
			last.gone, last.version = true, version
			t.record(key, last)
		}
	}
	w.markListed.Do(func() { close(w.listed) })
	return nil
}
