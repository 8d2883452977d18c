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

// right is something that the agent needs to be allowed.
type right struct{ purpose, verb, group, resource, namespace string }

// rights asks the cluster what the agent may do. The last right takes in the others, which say how much is lost without it.
func (c Config) rights(ctx context.Context) (string, error) {
	var lacking []string
	for _, r := range []right{
		{"hold its Lease", "update", "coordination.k8s.io", "leases", c.Namespace},
		{"keep its state in Secrets", "update", "", "secrets", c.Namespace},
		{"watch nodes", "watch", "", "nodes", ""},
		{"act as the tunnel's users", "impersonate", "", "users", ""},
		{"apply any kind of object", "*", "*", "*", ""},
	} {
		allowed, err := c.isAllowed(ctx, r)
		if err != nil {
			return "", fmt.Errorf("cannot ask the cluster's API: %w; check that it is up, that no network policy is in the way, "+
				"and that the ServiceAccount %s exists", err, install.AgentName)
		}
		if !allowed {
			lacking = append(lacking, r.purpose)
		}
	}
	if len(lacking) > 0 {
		return "", fmt.Errorf("the agent may not %s; apply the join manifest or the chart again, "+
			"whose ClusterRoleBinding %s gives it cluster-admin", strings.Join(lacking, ", "), install.BindingName(c.Namespace))
	}
	return "the agent has every right", nil
}

func (c Config) isAllowed(ctx context.Context, r right) (bool, error) {
	attributes := map[string]any{"verb": r.verb, "group": r.group, "resource": r.resource, "namespace": r.namespace}
	question := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": accessReviews.GroupVersion().String(),
		"kind":       "SelfSubjectAccessReview",
		"spec":       map[string]any{"resourceAttributes": attributes},
	}}
	answer, err := c.API.Resource(accessReviews).Create(ctx, question, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}
	allowed, _, _ := unstructured.NestedBool(answer.Object, "status", "allowed")
	return allowed, nil
}
