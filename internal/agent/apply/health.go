package apply

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
)

const (
	reasonUnhealthy = "Unhealthy"
	reasonNotReady  = "NotReady"
)

// health is how a live object is doing.
type health struct {
	state           towlinev1.ObjectState
	reason, message string
	// outcome is set for a Job, or a Pod that is a hook, once it has ended.
	outcome statev1.Outcome
	// pods is the selector of the pods of a workload that is not healthy.
	pods string
}

func healthOf(key manifest.Key, live *unstructured.Unstructured) health {
	h := ownHealth(key, live)
	switch {
	case h.state == towlinev1.ObjectState_OBJECT_STATE_HEALTHY:
	case key.IsPod():
		if cause := podTrouble(live); cause != nil {
			h.reason, h.message = cause.reason, clip(cause.message)
		}
	case key.Group == "apps" || key.IsJob():
		h.pods = podSelector(live)
	}
	return h
}

func ownHealth(key manifest.Key, live *unstructured.Unstructured) health {
	if key.IsJob() {
		return jobHealth(live)
	}
	if key.IsPod() && live.GetAnnotations()[manifest.HookAnnotation] != "" {
		return hookPodHealth(live)
	}
	result, err := kstatus.Compute(live)
	switch {
	case err != nil:
		return health{state: towlinev1.ObjectState_OBJECT_STATE_PROGRESSING, reason: reasonNotReady, message: "its status has an unusual form"}
	case result.Status == kstatus.CurrentStatus:
		return health{state: towlinev1.ObjectState_OBJECT_STATE_HEALTHY}
	case result.Status == kstatus.FailedStatus:
		return health{state: towlinev1.ObjectState_OBJECT_STATE_FAILED, reason: reasonUnhealthy, message: clip(result.Message)}
	}
	return health{state: towlinev1.ObjectState_OBJECT_STATE_PROGRESSING, reason: reasonNotReady, message: clip(result.Message)}
}

// jobHealth differs from kstatus, for which a Job that has merely started is done.
func jobHealth(live *unstructured.Unstructured) health {
	job, err := kstatus.GetObjectWithConditions(live.Object)
	if err == nil {
		for _, c := range job.Status.Conditions {
			switch {
			case c.Status != "True":
			case c.Type == "Complete":
				return health{state: towlinev1.ObjectState_OBJECT_STATE_HEALTHY, outcome: statev1.Outcome_OUTCOME_SUCCEEDED}
			case c.Type == "Failed":
				return health{state: towlinev1.ObjectState_OBJECT_STATE_FAILED, reason: reasonUnhealthy, message: clip(c.Message), outcome: statev1.Outcome_OUTCOME_FAILED}
			}
		}
	}
	return health{state: towlinev1.ObjectState_OBJECT_STATE_PROGRESSING, reason: reasonNotReady, message: "the Job has not completed yet"}
}

func hookPodHealth(live *unstructured.Unstructured) health {
	switch phase, _, _ := unstructured.NestedString(live.Object, "status", "phase"); corev1.PodPhase(phase) {
	case corev1.PodSucceeded:
		return health{state: towlinev1.ObjectState_OBJECT_STATE_HEALTHY, outcome: statev1.Outcome_OUTCOME_SUCCEEDED}
	case corev1.PodFailed:
		return health{state: towlinev1.ObjectState_OBJECT_STATE_FAILED, reason: reasonUnhealthy, message: "the Pod failed", outcome: statev1.Outcome_OUTCOME_FAILED}
	}
	return health{state: towlinev1.ObjectState_OBJECT_STATE_PROGRESSING, reason: reasonNotReady, message: "the Pod has not completed yet"}
}
