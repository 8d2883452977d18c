package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

// diagnosisDelay spares the API server a list of pods for a workload that is soon healthy.
const diagnosisDelay = 2 * time.Second

// Cause is what keeps a pod from running.
type Cause struct{ Reason, Message string }

func newCause(reason, detail string) *Cause {
	return &Cause{Reason: reason, Message: strings.TrimSuffix(reason+": "+detail, ": ")}
}

// InPod returns the cause with the name of its pod in the message.
func (c Cause) InPod(name string) *Cause {
	return &Cause{Reason: c.Reason, Message: "pod " + name + ": " + c.Message}
}

// Diagnosis is what is known of why a workload is not healthy. The zero value is that of a healthy one.
type Diagnosis struct {
	// Cause is what its pods said when they were last read, if anything.
	Cause *Cause
	since time.Time
}

// Unhealthy notes that the workload is not healthy now, and returns from when its pods are worth reading.
func (d *Diagnosis) Unhealthy(now time.Time) (readAt time.Time) {
	if d.since.IsZero() {
		d.since = now
	}
	return d.since.Add(diagnosisDelay)
}

// FirstCause returns the cause of the first pod that has one and is not being deleted, or nil.
func FirstCause(pods []unstructured.Unstructured) *Cause {
	for _, pod := range pods {
		cause := PodCause(&pod)
		if cause != nil && pod.GetDeletionTimestamp() == nil {
			return cause.InPod(pod.GetName())
		}
	}
	return nil
}

// PodCause returns what keeps a pod from running, or nil if the pod does not say.
// It leaves out what a container wrote as it ended, since that may contain anything.
func PodCause(pod *unstructured.Unstructured) *Cause {
	var status corev1.PodStatus
	fields, _, _ := unstructured.NestedMap(pod.Object, "status")
	if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &status) != nil {
		return nil
	}
	for _, container := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		if cause := containerCause(container); cause != nil {
			return cause
		}
	}
	for _, c := range status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason != "" {
			return newCause(c.Reason, c.Message)
		}
	}
	return nil
}

// routineWaits are the reasons of a container that is merely on its way.
var routineWaits = []string{"", "ContainerCreating", "PodInitializing"}

func containerCause(container corev1.ContainerStatus) *Cause {
	if waiting := container.State.Waiting; waiting != nil && !slices.Contains(routineWaits, waiting.Reason) {
		return newCause(waiting.Reason, waiting.Message)
	}
	if ended := container.State.Terminated; ended != nil && ended.ExitCode != 0 {
		detail := fmt.Sprintf("the container %s exited with %d", container.Name, ended.ExitCode)
		return newCause(cmp.Or(ended.Reason, "Error"), detail)
	}
	return nil
}

// PodSelector returns the label selector of a workload's pods, or "" if it has none that can be read.
func PodSelector(workload *unstructured.Unstructured) string {
	var spec metav1.LabelSelector
	fields, _, _ := unstructured.NestedMap(workload.Object, "spec", "selector")
	if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &spec) != nil {
		return ""
	}
	selector, err := metav1.LabelSelectorAsSelector(&spec)
	if err != nil {
		return ""
	}
	return selector.String()
}

// PodIsReady reports whether a pod has the condition Ready.
func PodIsReady(pod *unstructured.Unstructured) bool {
	return slices.ContainsFunc(trueConditions(pod), func(c kstatus.BasicCondition) bool {
		return c.Type == string(corev1.PodReady)
	})
}

// PodHasEnded reports whether a pod will not be started again, as after an eviction.
func PodHasEnded(pod *unstructured.Unstructured) bool {
	phase := phaseOf(pod)
	return phase == corev1.PodFailed || phase == corev1.PodSucceeded
}

func phaseOf(pod *unstructured.Unstructured) corev1.PodPhase {
	phase, _, _ := unstructured.NestedString(pod.Object, "status", "phase")
	return corev1.PodPhase(phase)
}
