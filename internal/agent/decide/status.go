package decide

import (
	"cmp"

	"k8s.io/apimachinery/pkg/runtime/schema"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/health"
	"github.com/towline-io/towline/internal/manifest"
)

const (
	objectHealthy     = towlinev1.ObjectState_OBJECT_STATE_HEALTHY
	objectPending     = towlinev1.ObjectState_OBJECT_STATE_PENDING
	objectProgressing = towlinev1.ObjectState_OBJECT_STATE_PROGRESSING
	objectDrifted     = towlinev1.ObjectState_OBJECT_STATE_DRIFTED
	objectFailed      = towlinev1.ObjectState_OBJECT_STATE_FAILED
	objectPruning     = towlinev1.ObjectState_OBJECT_STATE_PRUNING
	objectKept        = towlinev1.ObjectState_OBJECT_STATE_KEPT
)

// Status returns the status of a wanted object.
func (f Facts) Status() *towlinev1.ObjectStatus {
	switch {
	case f.Problem != nil:
		return f.unfinished(f.Problem)
	case f.Found:
		return f.status(objectHealthy, "", "it was there already, and is left as it is")
	case !f.Written() && !f.Writable:
		return f.pending(f.WhyNotWritable())
	case !f.Written():
		return f.pending(cmp.Or(f.EarlierStep, waiting("not written yet")))
	case f.AwaitsRestart() && f.Applied():
		return f.unfinished(f.whyNotRestarted())
	case f.Drift != nil:
		return f.driftStatus()
	case !f.Applied():
		return f.status(objectPending, "Missing", "it seems to have been deleted, which the agent is checking")
	case !f.Cached.Known, f.AwaitsRule():
		return f.status(objectProgressing, "Unknown", "the agent has not been able to read it yet")
	case f.healthRule().GetIgnore():
		return f.status(objectHealthy, "", "its health is ignored")
	case f.Cached.Gone && f.Outcome() == statev1.Outcome_OUTCOME_FAILED:
		return f.status(objectFailed, health.ReasonUnhealthy, "the Job failed, and has been cleaned up")
	case f.Cached.Gone:
		return f.status(objectHealthy, "", "the Job has ended, and has been cleaned up")
	}
	h := f.Health()
	if cause := f.Diagnosis.Cause; cause != nil && h.CanBeDiagnosed() {
		return f.status(h.State, cause.Reason, cause.Message)
	}
	return f.status(h.State, h.Reason, h.Message)
}

// driftStatus says why drift has not been repaired.
func (f Facts) driftStatus() *towlinev1.ObjectStatus {
	reason := "Changed"
	if f.Drift.Missing {
		reason = "Missing"
	}
	switch {
	case f.onlyReportsDrift():
		return f.status(objectDrifted, reason, f.Drift.Message+", and drift is only reported")
	case !f.Writable:
		return f.status(objectDrifted, reason, f.Drift.Message+", and "+f.WhyNotWritable().Message)
	case !f.Repairs.Slowed():
		return f.status(objectPending, reason, f.Drift.Message+", and is being repaired")
	case f.Drift.Missing:
		return f.status(objectFailed, "KeepsVanishing", "something keeps deleting it, such as the garbage collector if its owner is missing")
	}
	advice := "stop " + cmp.Or(f.Drift.ChangedBy, "whatever does it") + ", or add the field to drift.ignore"
	return f.status(objectDrifted, "Contested", f.Drift.Message+" again and again, so repairs have slowed down; "+advice)
}

// RepairStatus describes the drift that a write has repaired.
func (f Facts) RepairStatus() *towlinev1.ObjectStatus {
	return f.status(objectDrifted, "", f.Drift.Message)
}

// unfinished returns the status of an object that has run into a problem.
func (f Facts) unfinished(why *Problem) *towlinev1.ObjectStatus {
	if why.Refused {
		return f.status(objectFailed, why.Reason, why.Message)
	}
	return f.pending(why)
}

func (f Facts) pending(why *Problem) *towlinev1.ObjectStatus {
	return f.status(objectPending, why.Reason, why.Message)
}

func (f Facts) status(state towlinev1.ObjectState, reason, message string) *towlinev1.ObjectStatus {
	return objectStatus(f.shownKey(), f.Wanted.GVK.Version, state, reason, message)
}

// keptStatuses returns the statuses of objects that have left the inventory and stay in the cluster.
func keptStatuses(kept []*statev1.Entry) []*towlinev1.ObjectStatus {
	var statuses []*towlinev1.ObjectStatus
	for _, entry := range kept {
		status := objectStatus(KeyOf(entry), entry.GetVersion(), objectKept, "Kept", "no longer wanted, and left in place")
		statuses = append(statuses, status)
	}
	return statuses
}

func objectStatus(key manifest.Key, version string, state towlinev1.ObjectState, reason, message string) *towlinev1.ObjectStatus {
	return &towlinev1.ObjectStatus{
		ApiVersion: schema.GroupVersion{Group: key.Group, Version: version}.String(),
		Kind:       key.Kind,
		Namespace:  key.Namespace,
		Name:       key.Name,
		State:      state,
		Reason:     clip(reason),
		Message:    clip(message),
	}
}
