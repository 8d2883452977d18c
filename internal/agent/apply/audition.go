package apply

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/manifest"
)

// A new image of the agent's runs in a pod of its own before it goes into the workload. A rolling update
// alone would not do: its controller gives up an old pod that is not ready, as after a reboot, for a
// new one that never will be.
const (
	auditionPrefix = install.AgentName + "-next-"
	// auditionLabel has a digest of what the pod was made from. Its own spec will not do, since a webhook may change that.
	auditionLabel = "towline.io/audition"
)

var serviceAccounts = schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}

// daemonTaints are those of a node's that the DaemonSet controller lets its pods be scheduled under.
var daemonTaints = []string{corev1.TaintNodeUnschedulable, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure}

// audition returns nil once some pod of the agent's is ready with an image, and sees to it that one tries.
func (p *pass) audition(ctx context.Context, workload *unstructured.Unstructured, image string) *problem {
	key := manifest.Key{Kind: "Pod", Namespace: workload.GetNamespace()}
	want, wantErr := auditionPod(workload, image)
	list, err := p.client(pods, key).List(ctx, metav1.ListOptions{LabelSelector: podSelector(workload)})
	if err := errors.Join(wantErr, err); err != nil {
		return classify(key, err)
	}
	var trying *unstructured.Unstructured
	for _, pod := range list.Items {
		switch digest := pod.GetLabels()[auditionLabel]; {
		case pod.GetDeletionTimestamp() != nil:
		case isReady(&pod) && (digest == want.GetLabels()[auditionLabel] || imageOf(pod.Object) == image):
			return nil
		case digest == want.GetLabels()[auditionLabel] && !hasEnded(&pod):
			trying = &pod
		case digest != "":
			err = errors.Join(err, p.client(pods, key).Delete(ctx, pod.GetName(), metav1.DeleteOptions{}))
		}
	}
	if err == nil && trying == nil {
		trying, err = p.startAudition(ctx, key, want)
	}
	if err != nil {
		return classify(key, err)
	}
	if cause := podTrouble(trying); cause != nil {
		return &problem{reason: cause.reason, message: "pod " + trying.GetName() + ": " + cause.message}
	}
	return &problem{reason: reasonNotReady, message: "pod " + trying.GetName() + " has yet to reach the hub with " + image}
}

// auditionPod returns a workload's pod with another image. It keeps its labels, for the sake of network policies.
func auditionPod(workload *unstructured.Unstructured, image string) (*unstructured.Unstructured, error) {
	template, _, _ := unstructured.NestedMap(workload.Object, "spec", "template")
	container := agentContainer(template)
	env, _ := container["env"].([]any)
	container["image"], container["env"] = image, append(env, map[string]any{"name": "TOWLINE_STANDBY", "value": "true"})
	if spec, _ := template["spec"].(map[string]any); workload.GetKind() == "DaemonSet" {
		for _, taint := range daemonTaints {
			tolerations, _ := spec["tolerations"].([]any)
			spec["tolerations"] = append(tolerations, map[string]any{"key": taint, "operator": "Exists", "effect": "NoSchedule"})
		}
	}
	data, err := json.Marshal(template)
	pod := &unstructured.Unstructured{Object: template}
	pod.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	pod.SetGenerateName(auditionPrefix) // One that is stuck on a dead node must not hold up the next.
	pod.SetLabels(labels.Merge(pod.GetLabels(), labels.Set{auditionLabel: hex.EncodeToString(shortDigest(data))}))
	return pod, err
}

func (p *pass) startAudition(ctx context.Context, key manifest.Key, pod *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	account, err := p.client(serviceAccounts, key).Get(ctx, install.AgentName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	// With an owner no DaemonSet adopts it, and it goes when the agent is uninstalled.
	pod.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ServiceAccount", Name: account.GetName(), UID: account.GetUID(), Controller: new(true)}})
	return p.client(pods, key).Create(ctx, pod, metav1.CreateOptions{})
}

// endAudition deletes any such pod once no image waits for one.
func (p *pass) endAudition(ctx context.Context) {
	if !p.auditioning || !p.writable || slices.ContainsFunc(p.objects, func(o *object) bool { return o.image != nil && p.written(o) == nil }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := p.client(pods, p.applier.self).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: auditionLabel})
	if p.auditioning = err != nil; p.auditioning {
		p.blocked, p.again = passing("deleting the pod that tried the agent's image: "+err.Error()), true
	}
}

func isReady(pod *unstructured.Unstructured) bool {
	read, err := kstatus.GetObjectWithConditions(pod.Object)
	return err == nil && slices.ContainsFunc(read.Status.Conditions, func(c kstatus.BasicCondition) bool {
		return c.Type == string(corev1.PodReady) && c.Status == corev1.ConditionTrue
	})
}

// hasEnded reports whether a pod will not be started again, as after an eviction.
func hasEnded(pod *unstructured.Unstructured) bool {
	phase, _, _ := unstructured.NestedString(pod.Object, "status", "phase")
	return phase == string(corev1.PodFailed) || phase == string(corev1.PodSucceeded)
}
