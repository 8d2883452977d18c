package decide

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/manifest"
)

// The reasons of an object that is no longer wanted, and that a pod still needs.
const (
	// reasonInUse is for a pod that may run on for long. It does not keep the delivery from being healthy.
	reasonInUse = "InUse"
	// reasonPodsEnding is for a pod that is on its way out.
	reasonPodsEnding = "WaitingForPods"
)

const rbacGroup = "rbac.authorization.k8s.io"

// Needs says which objects must not be pruned yet because of pods, and why.
type Needs map[manifest.Key]*Problem

// PodFacts is what decides whether a pod's needs count.
type PodFacts struct {
	Now time.Time
	// Removing says that the whole distribution is being removed. That waits only for pods which are on their way out.
	Removing bool
	// Pruned has the objects that have been pruned under the current assignment.
	Pruned sets.Set[manifest.Key]
}

// MayBeNeeded reports whether an object is of a kind that a pod names, and cannot do without.
func MayBeNeeded(key manifest.Key) bool {
	switch key.Kind {
	case "ConfigMap", "Secret", "PersistentVolumeClaim":
		return key.Group == ""
	case "ServiceAccount":
		return key.Group == "" && key.Name != "default" // Kubernetes makes that one again.
	}
	return false
}

// IsAccessRule reports whether an object is a role or a binding. A pod needs those of its account.
func IsAccessRule(key manifest.Key) bool { return key.Group == rbacGroup }

// IsBinding reports whether an object gives a role to some accounts.
func IsBinding(key manifest.Key) bool {
	return key.Group == rbacGroup && strings.HasSuffix(key.Kind, "RoleBinding")
}

// IsInUse reports whether a problem is that of an object which a pod needs, and may need for long.
func (p *Problem) IsInUse() bool { return p != nil && p.Reason == reasonInUse }

// AddPod notes what a pod that has not ended needs, among some objects that are no longer wanted.
func (n Needs) AddPod(pod *unstructured.Unstructured, unwanted sets.Set[manifest.Key], f PodFacts) {
	deadline := pod.GetDeletionTimestamp()
	var why *Problem
	switch {
	case deadline != nil && f.Now.After(deadline.Time):
		return // It has had its time to stop. Its node may be gone for good.
	case deadline != nil, f.Pruned.HasAny(workloadsOf(pod)...):
		why = &Problem{Reason: reasonPodsEnding, Message: "to be pruned, once the Pod " + pod.GetName() + " has stopped"}
	case f.Removing:
		return
	default:
		why = &Problem{Reason: reasonInUse, Message: "no longer wanted, and kept for as long as the Pod " + pod.GetName() + " needs it"}
	}
	visitReferences(pod.Object["spec"], func(kind, name string) {
		key := manifest.Key{Kind: kind, Namespace: pod.GetNamespace(), Name: name}
		if unwanted.Has(key) && MayBeNeeded(key) {
			n.add(key, why)
		}
	})
}

// AddBinding notes that a binding and its role are needed, if one of its accounts is.
func (n Needs) AddBinding(key manifest.Key, binding *unstructured.Unstructured) {
	ref, _, _ := unstructured.NestedStringMap(binding.Object, "roleRef")
	role := manifest.Key{Group: rbacGroup, Kind: ref["kind"], Name: ref["name"]}
	if role.Kind == "Role" {
		role.Namespace = key.Namespace
	}
	subjects, _ := binding.Object["subjects"].([]any)
	for _, item := range subjects {
		subject, _ := item.(map[string]any)
		account := manifest.Key{Kind: textAt(subject, "kind"), Namespace: textAt(subject, "namespace"), Name: textAt(subject, "name")}
		if account.Namespace == "" {
			account.Namespace = key.Namespace
		}
		if why := n[account]; why != nil {
			n.add(key, why)
			n.add(role, why)
		}
	}
}

// HasAccount reports whether some ServiceAccount is needed.
func (n Needs) HasAccount() bool {
	for key := range n {
		if key.Kind == "ServiceAccount" {
			return true
		}
	}
	return false
}

// add keeps the reason that will last longest.
func (n Needs) add(key manifest.Key, why *Problem) {
	if n[key] == nil || why.IsInUse() && !n[key].IsInUse() {
		n[key] = why
	}
}

// workloadsOf returns the keys that the workload of a pod may have. Kubernetes names a ReplicaSet after
// its Deployment, and a Job after its CronJob, with one more word.
func workloadsOf(pod *unstructured.Unstructured) []manifest.Key {
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return nil
	}
	key := func(group, kind, name string) manifest.Key {
		return manifest.Key{Group: group, Kind: kind, Namespace: pod.GetNamespace(), Name: name}
	}
	stem := owner.Name[:max(strings.LastIndex(owner.Name, "-"), 0)]
	switch owner.Kind {
	case "ReplicaSet":
		return []manifest.Key{key("apps", owner.Kind, owner.Name), key("apps", "Deployment", stem)}
	case "Job":
		return []manifest.Key{key("batch", owner.Kind, owner.Name), key("batch", "CronJob", stem)}
	case "ReplicationController":
		return []manifest.Key{key("", owner.Kind, owner.Name)}
	}
	group, _, _ := strings.Cut(owner.APIVersion, "/")
	return []manifest.Key{key(group, owner.Kind, owner.Name)}
}

// referenceKinds has the fields of a pod's spec that name an object, at any depth, with that object's kind.
var referenceKinds = map[string]string{
	"configMap": "ConfigMap", "configMapRef": "ConfigMap", "configMapKeyRef": "ConfigMap",
	"secret": "Secret", "secretRef": "Secret", "secretKeyRef": "Secret",
	"imagePullSecrets": "Secret", "nodePublishSecretRef": "Secret", "azureFile": "Secret",
	"persistentVolumeClaim": "PersistentVolumeClaim",
	"serviceAccountName":    "ServiceAccount",
}

// visitReferences calls visit for each object that a pod's spec names, and does not call optional.
func visitReferences(node any, visit func(kind, name string)) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			visitReferences(item, visit)
		}
	case map[string]any:
		for field, value := range node {
			kind := referenceKinds[field]
			if kind == "" {
				visitReferences(value, visit)
				continue
			}
			for _, name := range namesIn(value) {
				visit(kind, name)
			}
		}
	}
}

func namesIn(reference any) []string {
	switch reference := reference.(type) {
	case string:
		return []string{reference}
	case []any:
		var names []string
		for _, item := range reference {
			names = append(names, namesIn(item)...)
		}
		return names
	case map[string]any:
		if optional, _ := reference["optional"].(bool); !optional {
			return []string{textAt(reference, "name"), textAt(reference, "secretName"), textAt(reference, "claimName")}
		}
	}
	return nil
}

// textAt returns the text at a path of an object, or "" if there is none.
func textAt(object map[string]any, path ...string) string {
	value, _, _ := unstructured.NestedString(object, path...)
	return value
}
