package kube

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The calls in this file are about objects that are in no inventory, so the cache does not hear of them.

var (
	namespaces      = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	pods            = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	serviceAccounts = schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}
	daemonSets      = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "daemonsets"}
	autoscalers     = schema.GroupVersionResource{Group: "autoscaling", Version: "v1", Resource: "horizontalpodautoscalers"}
)

// EnsureNamespace makes a namespace, unless it is there.
func (c *Client) EnsureNamespace(ctx context.Context, name string) error {
	namespace := &unstructured.Unstructured{}
	namespace.SetAPIVersion("v1")
	namespace.SetKind("Namespace")
	namespace.SetName(name)
	_, err := c.dynamic.Resource(namespaces).Create(ctx, namespace, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// ListAutoscalers returns the HorizontalPodAutoscalers of a namespace.
func (c *Client) ListAutoscalers(ctx context.Context, namespace string) ([]unstructured.Unstructured, error) {
	return items(c.in(autoscalers, namespace).List(ctx, metav1.ListOptions{}))
}

// ListPods returns some pods of a namespace.
func (c *Client) ListPods(ctx context.Context, namespace string, options metav1.ListOptions) ([]unstructured.Unstructured, error) {
	return items(c.in(pods, namespace).List(ctx, options))
}

func items(list *unstructured.UnstructuredList, err error) ([]unstructured.Unstructured, error) {
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// CreatePod creates a pod, and returns it as the cluster has it.
func (c *Client) CreatePod(ctx context.Context, namespace string, pod *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return c.in(pods, namespace).Create(ctx, pod, metav1.CreateOptions{})
}

// DeletePod deletes one pod.
func (c *Client) DeletePod(ctx context.Context, namespace, name string) error {
	return c.in(pods, namespace).Delete(ctx, name, metav1.DeleteOptions{})
}

// DeletePods deletes the pods of a namespace that a label selector picks.
func (c *Client) DeletePods(ctx context.Context, namespace, selector string) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	return c.in(pods, namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: selector})
}

// GetServiceAccount returns a ServiceAccount.
func (c *Client) GetServiceAccount(ctx context.Context, namespace, name string) (*unstructured.Unstructured, error) {
	return c.in(serviceAccounts, namespace).Get(ctx, name, metav1.GetOptions{})
}

// HasDaemonSet reports whether there is a DaemonSet of some name that the agent may read.
func (c *Client) HasDaemonSet(ctx context.Context, namespace, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	_, err := c.in(daemonSets, namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	return err == nil, err
}
