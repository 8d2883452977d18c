package apply

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/manifest"
)

// A new image of the agent's runs in a pod of its own before it goes into the workload. A rolling update
// alone would not do: its controller gives up an old pod that is not ready, as after a reboot, for a
// new one that never will be.
const auditionPod = install.AgentName + "-next"

var serviceAccounts = schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}

// audition returns nil once some pod of the agent's is ready with an image, and sees to it that one tries.
func (p *pass) audition(ctx context.Context, workload *unstructured.Unstructured, image string) *problem {
	key := manifest.Key{Kind: "Pod", Namespace: workload.GetNamespace(), Name: auditionPod}
	list, err := p.client(pods, key).List(ctx, metav1.ListOptions{LabelSelector: podSelector(workload)})
	if err != nil {
		return classify(key, err)
	}
	if slices.ContainsFunc(list.Items, func(pod unstructured.Unstructured) bool { return runsImage(&pod, image) && isReady(&pod) }) {
		return nil
	}
	p.auditionEnded = false
	waiting := &problem{reason: reasonNotReady, message: "the pod " + auditionPod + " has yet to reach the hub with " + image}
	switch at := slices.IndexFunc(list.Items, func(pod unstructured.Unstructured) bool { return pod.GetName() == auditionPod }); {
	case at < 0:
		err = p.startAudition(ctx, key, workload, image)
	case !runsImage(&list.Items[at], image) || hasEnded(&list.Items[at]):
		err = p.client(pods, key).Delete(ctx, auditionPod, metav1.DeleteOptions{})
	default:
		if cause := podTrouble(&list.Items[at]); cause != nil {
			waiting.reason, waiting.message = cause.reason, "pod "+auditionPod+": "+cause.message
		}
	}
	if err != nil {
		return classify(key, err)
	}
	return waiting
}

func (p *pass) startAudition(ctx context.Context, key manifest.Key, workload *unstructured.Unstructured, image string) error {
	account, err := p.client(serviceAccounts, key).Get(ctx, install.AgentName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	template, _, _ := unstructured.NestedMap(workload.Object, "spec", "template")
	pod := &unstructured.Unstructured{Object: template}
	pod.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(key.Kind))
	pod.SetName(key.Name)
	// It keeps its labels, for the sake of network policies. With an owner no DaemonSet adopts it, and it goes when the agent is uninstalled.
	pod.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ServiceAccount", Name: account.GetName(), UID: account.GetUID(), Controller: new(true)}})
	agentContainer(template)["image"] = image
	if err := unstructured.SetNestedField(template, image, "metadata", "annotations", assignedAnnotation); err != nil {
		return err
	}
	_, err = p.client(pods, key).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

// endAudition deletes the pod once no image waits for it, and reports whether that is settled.
func (p *pass) endAudition(ctx context.Context) bool {
	waits := func(o *object) bool { return o.image != nil && p.written(o) == nil }
	if p.auditionEnded || !p.writable || p.inventory[p.applier.self] == nil || slices.ContainsFunc(p.objects, waits) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := p.client(pods, p.applier.self).Delete(ctx, auditionPod, metav1.DeleteOptions{})
	p.auditionEnded = err == nil || apierrors.IsNotFound(err)
	return p.auditionEnded
}

// runsImage also goes by the annotation, since a webhook may have rewritten the image for a mirror.
func runsImage(pod *unstructured.Unstructured, image string) bool {
	return pod.GetAnnotations()[assignedAnnotation] == image || agentContainer(pod.Object)["image"] == image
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
