package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// catchUpInterval is between looks at whether the cache's watch has heard what the hub knows.
const catchUpInterval = 100 * time.Millisecond

var (
	// ErrUnknownResource is for a read of a resource that the cluster does not have. Unlike the error for a
	// missing object, it is not one that apierrors.IsNotFound accepts.
	ErrUnknownResource = errors.New("the cluster has no such resource")
	// ErrCacheClosed is for a read after [Cache.Close].
	ErrCacheClosed = errors.New("the cache is closed")
)

// Cache reads any resource of any cluster from memory. It is safe for concurrent use.
//
// The first read of a resource in a namespace of a cluster starts an informer, and waits until that has synced.
// A cluster's informers stop when a run of [Client.RunPerCluster] would, and reads then fail as
// [Client.RESTConfig] does. While the hub itself is away, those that have synced give what they last knew.
type Cache struct {
	client  *Client
	ctx     context.Context
	close   context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// usable has the clusters that can be read, as far as the watch has told.
	usable map[string]*cachedCluster
}

type cachedCluster struct {
	first     *towlinev1.Cluster
	ctx       context.Context
	stop      context.CancelFunc
	informers map[informerKey]*informer // Guarded by the cache's mu.
}

// NewCache returns an empty cache. Close it before the client.
func (c *Client) NewCache() *Cache {
	cached := &Cache{client: c, usable: map[string]*cachedCluster{}}
	cached.ctx, cached.close = context.WithCancel(context.Background())
	cached.running.Go(cached.follow)
	return cached
}

// Close stops every informer, and waits for them.
func (c *Cache) Close() {
	c.mu.Lock()
	c.close()
	c.mu.Unlock()
	c.running.Wait()
}

// Get returns a copy of one object. The namespace is empty for a resource that has none. For an object
// that is not there, the error is one that apierrors.IsNotFound accepts.
func (c *Cache) Get(
	ctx context.Context, cluster string, resource schema.GroupVersionResource, namespace, name string,
) (*unstructured.Unstructured, error) {
	lister, err := c.lister(ctx, cluster, informerKey{resource, namespace})
	if err != nil {
		return nil, err
	}
	object, err := lister.Get(name)
	if err != nil {
		return nil, err
	}
	return object.(*unstructured.Unstructured).DeepCopy(), nil
}

// List returns copies of the objects that match a selector, or of all if it is nil, in order of namespace and
// name. The empty namespace stands for all.
func (c *Cache) List(
	ctx context.Context, cluster string, resource schema.GroupVersionResource, namespace string, selector labels.Selector,
) ([]*unstructured.Unstructured, error) {
	lister, err := c.lister(ctx, cluster, informerKey{resource, namespace})
	if err != nil {
		return nil, err
	}
	if selector == nil {
		selector = labels.Everything()
	}
	found, err := lister.List(selector)
	objects := make([]*unstructured.Unstructured, len(found))
	for i, object := range found {
		objects[i] = object.(*unstructured.Unstructured).DeepCopy()
	}
	slices.SortFunc(objects, func(a, b *unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects, err
}

// follow keeps usable up to date. A watch that is refused takes all that was read with it.
func (c *Cache) follow() {
	for c.ctx.Err() == nil {
		for update := range c.client.WatchClusters(c.ctx, &towlinev1.WatchClustersRequest{}) {
			if cluster := update.Resource; cluster != nil {
				c.note(cluster, update.Type == towlinev1.WatchEventType_WATCH_EVENT_TYPE_DELETED)
			}
		}
		c.mu.Lock()
		for _, cluster := range c.usable {
			cluster.stop()
		}
		clear(c.usable)
		c.mu.Unlock()
		_ = sleep(c.ctx, time.Second)
	}
}

func (c *Cache) note(cluster *towlinev1.Cluster, gone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := cluster.GetName()
	if known := c.usable[name]; known != nil && (gone || !canContinue(known.first, cluster)) {
		known.stop()
		delete(c.usable, name)
	}
	if c.usable[name] == nil && !gone && unusable(cluster) == nil {
		ctx, stop := context.WithCancel(c.ctx)
		c.usable[name] = &cachedCluster{cluster, ctx, stop, map[informerKey]*informer{}}
	}
}

// lister returns what an informer has, once it has synced.
func (c *Cache) lister(ctx context.Context, cluster string, key informerKey) (cache.GenericNamespaceLister, error) {
	for c.ctx.Err() == nil {
		if i := c.informer(cluster, key); i != nil {
			select {
			case <-i.settled:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			if !errors.Is(i.err, errStopped) {
				return i.lister(key), i.err
			}
		}
		// Either the hub can say why not, or the watch is a moment behind.
		if err := c.client.checkUsable(ctx, cluster); err != nil {
			return nil, err
		}
		if err := sleep(ctx, catchUpInterval); err != nil {
			return nil, err
		}
	}
	return nil, ErrCacheClosed
}

// informer returns the one for a key, which it starts if need be, or nil if the cluster cannot be read.
func (c *Cache) informer(name string, key informerKey) *informer {
	c.mu.Lock()
	defer c.mu.Unlock()
	cluster := c.usable[name]
	if cluster == nil || cluster.ctx.Err() != nil {
		return nil
	}
	if all := cluster.informers[informerKey{resource: key.resource}]; all != nil && all.synced() {
		return all
	}
	if i := cluster.informers[key]; i != nil && !i.ended.Load() {
		return i
	}
	i := newInformer(key)
	cluster.informers[key] = i
	c.running.Go(func() { i.run(cluster.ctx, c.client, name) })
	return i
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
