package checkup

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/towline-io/towline/internal/install"
)

var accessReviews = schema.GroupVersionResource{Group: "authorization.k8s.io", Version: "v1", Resource: "selfsubjectaccessreviews"}

// rights asks the cluster what the agent may do. The last right takes in the others, which say how much is lost without it.
func (c Config) rights(ctx context.Context) (string, error) {
	var lacking []string
	for _, right := range []struct{ purpose, verb, group, resource, namespace string }{
		{"hold its Lease", "update", "coordination.k8s.io", "leases", c.Namespace},
		{"keep its state in Secrets", "update", "", "secrets", c.Namespace},
		{"watch nodes", "watch", "", "nodes", ""},
		{"act as the tunnel's users", "impersonate", "", "users", ""},
		{"apply any kind of object", "*", "*", "*", ""},
	} {
		review, err := c.API.Resource(accessReviews).Create(ctx, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": accessReviews.GroupVersion().String(), "kind": "SelfSubjectAccessReview",
			"spec": map[string]any{"resourceAttributes": map[string]any{"verb": right.verb, "group": right.group, "resource": right.resource, "namespace": right.namespace}},
		}}, metav1.CreateOptions{})
		if err != nil {
			return "", fmt.Errorf("cannot ask the cluster's API: %w; check that it is up, that no network policy is in the way, and that the ServiceAccount %s exists", err, install.AgentName)
		}
		if allowed, _, _ := unstructured.NestedBool(review.Object, "status", "allowed"); !allowed {
			lacking = append(lacking, right.purpose)
		}
	}
	if len(lacking) > 0 {
		return "", fmt.Errorf("the agent may not %s; apply the join manifest or the chart again, whose ClusterRoleBinding %s gives it cluster-admin",
			strings.Join(lacking, ", "), install.BindingName(c.Namespace))
	}
	return "the agent has every right", nil
}
