package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	kwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

var errStopped = errors.New("the informer was stopped with its cluster")

// informerKey has a namespace, since a user may read only some, and a link may be metered.
type informerKey struct {
	resource  schema.GroupVersionResource
	namespace string
}

// informer keeps one resource in memory. If it fails before it has synced, or is refused later, it ends,
// and the next read starts another.
type informer struct {
	informerKey
	// settled is closed once it has synced or failed. The rest are set before.
	settled chan struct{}
	err     error
	objects cache.Indexer
	ended   atomic.Bool
}

func newInformer(key informerKey) *informer {
	return &informer{informerKey: key, settled: make(chan struct{})}
}

func (i *informer) synced() bool {
	select {
	case <-i.settled:
		return i.err == nil && !i.ended.Load()
	default:
		return false
	}
}

func (i *informer) lister(key informerKey) cache.GenericNamespaceLister {
	all := cache.NewGenericLister(i.objects, key.resource.GroupResource())
	if key.namespace == "" {
		return all
	}
	return all.ByNamespace(key.namespace)
}

// run returns when the informer has stopped.
func (i *informer) run(cluster context.Context, c *Client, name string) {
	ctx, cancel := context.WithCancelCause(cluster)
	defer cancel(nil)
	fail := func(err error) {
		i.ended.Store(true)
		cancel(err)
	}
	var running sync.WaitGroup
	defer running.Wait()
	var synced <-chan struct{}
	if shared, err := i.build(ctx, c, name, fail); err != nil {
		fail(err)
	} else {
		i.objects = shared.GetIndexer()
		synced = shared.HasSyncedChecker().Done()
		running.Go(func() { shared.RunWithContext(ctx) })
	}
	select {
	case <-synced:
	case <-ctx.Done():
	}
	i.err = context.Cause(ctx)
	if cluster.Err() != nil {
		i.err = errStopped
	}
	close(i.settled)
}

func (i *informer) build(ctx context.Context, c *Client, name string, fail func(error)) (cache.SharedIndexInformer, error) {
	config, err := c.restConfig(ctx, name)
	if err != nil {
		return nil, err
	}
	api, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	objects := api.Resource(i.resource).Namespace(i.namespace)
	var shared cache.SharedIndexInformer
	shared = cache.NewSharedIndexInformerWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return objects.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (kwatch.Interface, error) {
			watching, err := objects.Watch(ctx, options)
			// client-go tries these again without a word, while a read waits.
			if (apierrors.IsTooManyRequests(err) || utilnet.IsConnectionRefused(err)) && shared.LastSyncResourceVersion() == "" {
				fail(err)
			}
			return watching, err
		},
	}, &unstructured.Unstructured{}, cache.SharedIndexInformerOptions{
		Indexers: cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}, ObjectDescription: name + "/" + i.resource.String(),
	})
	return shared, shared.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		if shared.LastSyncResourceVersion() == "" || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			fail(i.explain(name, err))
		} else {
			cache.DefaultWatchErrorHandler(ctx, r, err)
		}
	})
}

// explain keeps a 404 for the list from being taken for that of an object.
func (i *informer) explain(cluster string, err error) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	switch {
	case !ok || !apierrors.IsNotFound(err):
		return err
	case strings.HasPrefix(refusal.Error(), "towline: "):
		return failure(codes.NotFound, ErrClusterUnknown, "there is no cluster %q", cluster)
	case i.namespace != "":
		return fmt.Errorf("%w, or none with namespaces: %s on %s", ErrUnknownResource, i.resourceName(), cluster)
	}
	return fmt.Errorf("%w: %s on %s", ErrUnknownResource, i.resourceName(), cluster)
}

// resourceName returns the resource as in "deployments (apps/v1)".
func (i *informer) resourceName() string {
	return fmt.Sprintf("%s (%s)", i.resource.Resource, i.resource.GroupVersion())
}
