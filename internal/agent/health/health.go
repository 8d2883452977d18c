// Package health says how a live object is doing, and what keeps a pod from running.
// It does no I/O. Only kstatus reads the clock, to tell how long a pod has been unschedulable.
package health

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// The reasons of an object that is not healthy, unless a pod gives a better one.
const (
	ReasonUnhealthy = "Unhealthy"
	ReasonNotReady  = "NotReady"
)

// Health is how a live object is doing.
type Health struct {
	State           towlinev1.ObjectState
	Reason, Message string
	// Outcome is set for a Job, or a Pod that is a hook, once it has ended.
	Outcome statev1.Outcome
	// PodSelector selects the pods of a workload that is not healthy.
	PodSelector string
}

// IsHealthy reports whether the object is ready, or has completed.
func (h Health) IsHealthy() bool { return h.State == towlinev1.ObjectState_OBJECT_STATE_HEALTHY }

// IsProgressing reports whether the object is neither healthy nor has failed.
func (h Health) IsProgressing() bool {
	return h.State == towlinev1.ObjectState_OBJECT_STATE_PROGRESSING
}

// Of returns the health of a live object.
func Of(key manifest.Key, live *unstructured.Unstructured) Health {
	h := fromStatus(key, live)
	if h.IsHealthy() {
		return h
	}
	if key.IsPod() {
		if cause := PodCause(live); cause != nil {
			h.Reason = cause.Reason
			h.Message = clip(cause.Message)
		}
	}
	if key.Group == "apps" || key.IsJob() {
		h.PodSelector = PodSelector(live)
	}
	return h
}

func fromStatus(key manifest.Key, live *unstructured.Unstructured) Health {
	if key.IsJob() {
		return ofJob(live)
	}
	if key.IsPod() && live.GetAnnotations()[manifest.HookAnnotation] != "" {
		return ofHookPod(live)
	}
	result, err := kstatus.Compute(live)
	switch {
	case err != nil:
		return progressing("its status has an unusual form")
	case result.Status == kstatus.CurrentStatus:
		return Health{State: towlinev1.ObjectState_OBJECT_STATE_HEALTHY}
	case result.Status == kstatus.FailedStatus:
		return failed(result.Message)
	}
	return progressing(result.Message)
}

// ofJob differs from kstatus, for which a Job that has merely started is done.
func ofJob(job *unstructured.Unstructured) Health {
	for _, condition := range trueConditions(job) {
		switch condition.Type {
		case "Complete":
			return succeeded()
		case "Failed":
			return endedInFailure(condition.Message)
		}
	}
	return progressing("the Job has not completed yet")
}

func ofHookPod(pod *unstructured.Unstructured) Health {
	switch phaseOf(pod) {
	case corev1.PodSucceeded:
		return succeeded()
	case corev1.PodFailed:
		return endedInFailure("the Pod failed")
	}
	return progressing("the Pod has not completed yet")
}

// trueConditions returns the conditions of an object that are true. One that cannot be read has none.
func trueConditions(live *unstructured.Unstructured) []kstatus.BasicCondition {
	object, err := kstatus.GetObjectWithConditions(live.Object)
	if err != nil {
		return nil
	}
	var conditions []kstatus.BasicCondition
	for _, condition := range object.Status.Conditions {
		if condition.Status == corev1.ConditionTrue {
			conditions = append(conditions, condition)
		}
	}
	return conditions
}

func progressing(message string) Health {
	return Health{State: towlinev1.ObjectState_OBJECT_STATE_PROGRESSING, Reason: ReasonNotReady, Message: clip(message)}
}

func failed(message string) Health {
	return Health{State: towlinev1.ObjectState_OBJECT_STATE_FAILED, Reason: ReasonUnhealthy, Message: clip(message)}
}

func succeeded() Health {
	return Health{State: towlinev1.ObjectState_OBJECT_STATE_HEALTHY, Outcome: statev1.Outcome_OUTCOME_SUCCEEDED}
}

func endedInFailure(message string) Health {
	h := failed(message)
	h.Outcome = statev1.Outcome_OUTCOME_FAILED
	return h
}

func clip(message string) string { return text.Clip(message, protocol.MaxMessage) }
