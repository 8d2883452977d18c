package upgrade

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/health"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/manifest"
)

// A new image runs in a candidate pod before it goes into the workload. A rolling update alone would not do:
// its controller gives up an old pod that is not ready, as after a reboot, for a new one that never will be.
const (
	candidatePrefix = install.AgentName + "-next-"
	// candidateLabel has a digest of what the pod was made from. Its own spec will not do, since a webhook may change that.
	// Agents of other versions look for this very label.
	candidateLabel = "towline.io/audition"
)

// daemonTaints are the taints of a node that the DaemonSet controller lets its pods be scheduled under.
var daemonTaints = []string{
	corev1.TaintNodeUnschedulable, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
}

// tryCandidate returns nil once some pod of the agent's is ready with an image. Until then it keeps a candidate running.
func tryCandidate(ctx context.Context, client *kube.Client, workload *unstructured.Unstructured, image string) *decide.Problem {
	key := manifest.Key{Kind: "Pod", Namespace: workload.GetNamespace()}
	want, err := candidatePod(workload, image)
	if err != nil {
		return decide.Classify(key, err)
	}
	pods, err := client.ListPods(ctx, key.Namespace, metav1.ListOptions{LabelSelector: health.PodSelector(workload)})
	if err != nil {
		return decide.Classify(key, err)
	}

	found := inspectPods(pods, want, image)
	err = deletePods(ctx, client, key.Namespace, found.stale)
	if found.ready {
		return nil // A stale pod that could not be deleted goes with DeleteCandidates.
	}
	if err != nil {
		return decide.Classify(key, err)
	}
	if found.candidate == nil {
		found.candidate, err = createCandidate(ctx, client, key.Namespace, want)
		if err != nil {
			return decide.Classify(key, err)
		}
	}
	return whyNotReady(found.candidate, image)
}

// podStates is what the agent's pods say about a new image.
type podStates struct {
	// ready says that one of them has reached the hub with it.
	ready bool
	// candidate is one that is still trying to.
	candidate *unstructured.Unstructured
	// stale has the names of candidates that have ended, or were made for something else.
	stale []string
}

func inspectPods(pods []unstructured.Unstructured, want *unstructured.Unstructured, image string) podStates {
	var s podStates
	for _, pod := range pods {
		if pod.GetDeletionTimestamp() != nil {
			continue
		}
		digest := pod.GetLabels()[candidateLabel]
		isWanted := digest == want.GetLabels()[candidateLabel]
		switch {
		case health.PodIsReady(&pod) && (isWanted || imageOf(pod.Object) == image):
			s.ready = true
			return s
		case isWanted && !health.PodHasEnded(&pod):
			s.candidate = &pod
		case digest != "":
			s.stale = append(s.stale, pod.GetName())
		}
	}
	return s
}

// deletePods tries every pod, even after one has failed.
func deletePods(ctx context.Context, client *kube.Client, namespace string, names []string) error {
	var errs []error
	for _, name := range names {
		errs = append(errs, client.DeletePod(ctx, namespace, name))
	}
	return errors.Join(errs...)
}

func whyNotReady(candidate *unstructured.Unstructured, image string) *decide.Problem {
	if cause := health.PodCause(candidate); cause != nil {
		return &decide.Problem{Reason: cause.Reason, Message: cause.InPod(candidate.GetName()).Message}
	}
	message := "pod " + candidate.GetName() + " has yet to reach the hub with " + image
	return &decide.Problem{Reason: health.ReasonNotReady, Message: message}
}

// candidatePod returns a workload's pod with another image. It keeps its labels, for the sake of network policies.
func candidatePod(workload *unstructured.Unstructured, image string) (*unstructured.Unstructured, error) {
	template, _, _ := unstructured.NestedMap(workload.Object, "spec", "template")
	container := agentContainer(template)
	container["image"] = image
	env, _ := container["env"].([]any)
	container["env"] = append(env, map[string]any{"name": "TOWLINE_STANDBY", "value": "true"})
	if workload.GetKind() == "DaemonSet" {
		tolerateDaemonTaints(template)
	}
	data, err := json.Marshal(template)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(data)

	pod := &unstructured.Unstructured{Object: template}
	pod.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	pod.SetGenerateName(candidatePrefix) // One that is stuck on a dead node must not block the next.
	pod.SetLabels(labels.Merge(pod.GetLabels(), labels.Set{candidateLabel: hex.EncodeToString(digest[:16])}))
	return pod, nil
}

func tolerateDaemonTaints(template map[string]any) {
	spec, _ := template["spec"].(map[string]any)
	tolerations, _ := spec["tolerations"].([]any)
	for _, taint := range daemonTaints {
		tolerations = append(tolerations, map[string]any{"key": taint, "operator": "Exists", "effect": "NoSchedule"})
	}
	spec["tolerations"] = tolerations
}

func createCandidate(
	ctx context.Context, client *kube.Client, namespace string, pod *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	account, err := client.GetServiceAccount(ctx, namespace, install.AgentName)
	if err != nil {
		return nil, err
	}
	// With an owner no DaemonSet adopts it, and it goes when the agent is uninstalled.
	pod.SetOwnerReferences([]metav1.OwnerReference{{
		APIVersion: "v1", Kind: "ServiceAccount", Name: account.GetName(), UID: account.GetUID(), Controller: new(true),
	}})
	return client.CreatePod(ctx, namespace, pod)
}

// DeleteCandidates deletes any candidate pod in the agent's namespace, or returns why it could not.
func DeleteCandidates(ctx context.Context, client *kube.Client, namespace string) *decide.Problem {
	if err := client.DeletePods(ctx, namespace, candidateLabel); err != nil {
		return decide.Transient("deleting the pod that tried the agent's image: " + err.Error())
	}
	return nil
}
