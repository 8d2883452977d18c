package prepull

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/towline-io/towline/internal/agent/kube"
)

// The requests in this file take and return typed objects, through the dynamic client that a team has.

var (
	events          = schema.GroupVersionResource{Version: "v1", Resource: "events"}
	namespaces      = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	nodes           = schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
	pods            = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	secrets         = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	serviceAccounts = schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}
	runtimeClasses  = schema.GroupVersionResource{Group: "node.k8s.io", Version: "v1", Resource: "runtimeclasses"}
)

// atOnce deletes a pod without waiting for its node, which may be down. Nothing runs in it.
var atOnce = metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}

// get returns nil if the object is not there.
func get[T any](ctx context.Context, from dynamic.ResourceInterface, name string) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	live, err := from.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	typed := new(T)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, typed)
}

// list also returns the token for the next page, if there is one.
func list[T any](ctx context.Context, from dynamic.ResourceInterface, options metav1.ListOptions) (_ []T, next string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	page, err := from.List(ctx, options)
	if err != nil {
		return nil, "", err
	}
	typed := make([]T, len(page.Items))
	for i, item := range page.Items {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &typed[i]); err != nil {
			return nil, "", err
		}
	}
	return typed, page.GetContinue(), nil
}

func create(ctx context.Context, in dynamic.ResourceInterface, object runtime.Object) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	_, err = in.Create(ctx, &unstructured.Unstructured{Object: fields}, metav1.CreateOptions{})
	return err
}

// put writes an object, whether or not it exists.
func put(ctx context.Context, in dynamic.ResourceInterface, object runtime.Object) error {
	err := create(ctx, in, object)
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	_, err = in.Update(ctx, &unstructured.Unstructured{Object: fields}, metav1.UpdateOptions{})
	return err
}

func remove(ctx context.Context, from dynamic.ResourceInterface, name string) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	if err := from.Delete(ctx, name, atOnce); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func removeAll(ctx context.Context, from dynamic.ResourceInterface, options metav1.ListOptions) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	return from.DeleteCollection(ctx, atOnce, options)
}
