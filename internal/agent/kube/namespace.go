package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// NamespaceAnnotations returns the annotations of a namespace.
func (c *Client) NamespaceAnnotations(ctx context.Context, name string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	namespace, err := c.agent.Resource(namespaces).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return namespace.GetAnnotations(), nil
}

// WatchNamespace calls seen with the annotations of a namespace, at first and whenever the namespace changes.
// It returns when the watch has to be started anew, or ctx ends.
func (c *Client) WatchNamespace(ctx context.Context, name string, seen func(annotations map[string]string)) error {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = "metadata.name=" + name
			return c.agent.Resource(namespaces).List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = "metadata.name=" + name
			return c.agent.Resource(namespaces).Watch(ctx, options)
		},
	}
	reflector := cache.NewNamedReflector("namespace "+name, source, &unstructured.Unstructured{}, annotationStore(seen), 0)
	return reflector.ListAndWatchWithContext(ctx)
}

// annotationStore is a reflector's store that keeps nothing, and hands on the annotations of each object.
type annotationStore func(map[string]string)

func (s annotationStore) Add(object any) error { return s.Update(object) }
func (s annotationStore) Delete(any) error     { return nil }
func (s annotationStore) Resync() error        { return nil }

func (s annotationStore) Update(object any) error {
	if live, ok := object.(*unstructured.Unstructured); ok {
		s(live.GetAnnotations())
	}
	return nil
}

func (s annotationStore) Replace(objects []any, _ string) error {
	if len(objects) == 0 {
		return nil
	}
	return s.Update(objects[0])
}
