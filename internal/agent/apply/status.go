package apply

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

// reasonUnconfirmed is that of a revision on trial.
const reasonUnconfirmed = "Unconfirmed"

// urgency orders the states of objects that are worth naming, worst first, and says which state
// each gives the holding.
var urgency = []struct {
	object  towlinev1.ObjectState
	holding towlinev1.DeliveryState
}{
	{towlinev1.ObjectState_OBJECT_STATE_FAILED, towlinev1.DeliveryState_DELIVERY_STATE_FAILED},
	{towlinev1.ObjectState_OBJECT_STATE_PENDING, towlinev1.DeliveryState_DELIVERY_STATE_APPLYING},
	{towlinev1.ObjectState_OBJECT_STATE_DRIFTED, towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED},
	{towlinev1.ObjectState_OBJECT_STATE_PROGRESSING, towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING},
	{towlinev1.ObjectState_OBJECT_STATE_PRUNING, towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING},
	{towlinev1.ObjectState_OBJECT_STATE_KEPT, towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY},
}

func objectStatus(key manifest.Key, version string, state towlinev1.ObjectState, reason, message string) *towlinev1.ObjectStatus {
	return &towlinev1.ObjectStatus{
		ApiVersion: schema.GroupVersion{Group: key.Group, Version: version}.String(), Kind: key.Kind, Namespace: key.Namespace, Name: key.Name,
		State: state, Reason: clip(reason), Message: clip(message),
	}
}

// summarise returns the holding's status, and that of each of its objects.
func (p *pass) summarise() (*agentv1.HoldingStatus, []*towlinev1.ObjectStatus) {
	counts := &towlinev1.ObjectCounts{Total: int32(len(p.objects))}
	var objects []*towlinev1.ObjectStatus
	for _, o := range p.objects {
		status := p.statusOf(o)
		objects = append(objects, status)
		if p.applied(o) {
			counts.Applied++
		}
		if status.GetState() == towlinev1.ObjectState_OBJECT_STATE_HEALTHY {
			counts.Healthy++
		} else if status.GetState() == towlinev1.ObjectState_OBJECT_STATE_FAILED {
			counts.Failed++
		}
	}
	for _, entry := range slices.Backward(p.entries()) {
		if key := keyOf(entry); p.wanted[key] == nil {
			why := cmp.Or(p.stuck[key], p.deferred, &problem{reason: "Waiting", message: "to be pruned, once the objects before it are done"})
			objects = append(objects, objectStatus(key, entry.GetVersion(), towlinev1.ObjectState_OBJECT_STATE_PRUNING, why.reason, why.message))
			counts.Pruning++
		}
	}
	objects = append(objects, p.keptStatuses()...)

	status := &agentv1.HoldingStatus{
		State: towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, Objects: counts,
		Applied: counts.GetApplied() == counts.GetTotal() && p.deferred == nil,
	}
	for _, level := range urgency {
		for _, o := range objects {
			if o.GetState() != level.object || len(status.Problems) == protocol.MaxProblems {
				continue
			}
			if status.Problems = append(status.Problems, o); len(status.Problems) == 1 && level.holding != status.GetState() {
				key := manifest.Key{Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName()}
				status.State, status.Reason, status.Message = level.holding, o.GetReason(), clip(key.String()+": "+o.GetMessage())
			}
		}
	}
	switch {
	case p.reverted != "":
		status.State, status.Reason, status.Message, status.Applied = towlinev1.DeliveryState_DELIVERY_STATE_FAILED, protocol.ReasonReverted, p.reverted, false
	case p.blocked != nil:
		status.State, status.Reason, status.Message = towlinev1.DeliveryState_DELIVERY_STATE_APPLYING, p.blocked.reason, clip(p.blocked.message)
	case p.trial != nil && status.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY:
		status.State, status.Reason, status.Message = towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING, reasonUnconfirmed, "the agent has yet to reach the hub on a new connection"
	}
	return status, objects
}

func (p *pass) statusOf(o *object) *towlinev1.ObjectStatus {
	is := func(state towlinev1.ObjectState, reason, message string) *towlinev1.ObjectStatus {
		return objectStatus(cmp.Or(o.key, o.written), o.gvk.Version, state, reason, message)
	}
	entry := p.written(o)
	seen, known := p.applier.live.get(o.key)
	switch {
	case o.problem != nil && o.problem.refused:
		return is(towlinev1.ObjectState_OBJECT_STATE_FAILED, o.problem.reason, o.problem.message)
	case o.problem != nil:
		return is(towlinev1.ObjectState_OBJECT_STATE_PENDING, o.problem.reason, o.problem.message)
	case entry == nil && !p.writable:
		return is(towlinev1.ObjectState_OBJECT_STATE_PENDING, p.standstill().reason, p.standstill().message)
	case entry == nil:
		why := cmp.Or(p.waiting, &problem{reason: "Waiting", message: "not written yet"})
		return is(towlinev1.ObjectState_OBJECT_STATE_PENDING, why.reason, why.message)
	case o.drift != nil:
		return is(p.describeDrift(o))
	case !p.applied(o):
		return is(towlinev1.ObjectState_OBJECT_STATE_PENDING, "Missing", "it seems to have been deleted, which the agent is checking")
	case !known:
		return is(towlinev1.ObjectState_OBJECT_STATE_PROGRESSING, "Unknown", "the agent has not been able to read it yet")
	case !seen.gone && o.cause != nil && seen.pods != "":
		return is(seen.state, o.cause.reason, o.cause.message)
	case !seen.gone:
		return is(seen.state, seen.reason, seen.message)
	case p.outcome(o) == statev1.Outcome_OUTCOME_FAILED:
		return is(towlinev1.ObjectState_OBJECT_STATE_FAILED, reasonUnhealthy, "the Job failed, and has been cleaned up")
	}
	return is(towlinev1.ObjectState_OBJECT_STATE_HEALTHY, "", "the Job has ended, and has been cleaned up")
}

// describeDrift says why drift has not been repaired.
func (p *pass) describeDrift(o *object) (_ towlinev1.ObjectState, reason, message string) {
	const drifted = towlinev1.ObjectState_OBJECT_STATE_DRIFTED
	if reason = "Changed"; o.drift.missing {
		reason = "Missing"
	}
	switch {
	case p.reportsOnly(o):
		return drifted, reason, o.drift.message + ", and drift is only reported"
	case !p.writable:
		return drifted, reason, o.drift.message + ", and " + p.standstill().message
	case !o.repairs.fighting():
		return towlinev1.ObjectState_OBJECT_STATE_PENDING, reason, o.drift.message + ", and is being repaired"
	case o.drift.missing:
		return towlinev1.ObjectState_OBJECT_STATE_FAILED, "KeepsVanishing", "something keeps deleting it, such as the garbage collector if its owner is missing"
	}
	return drifted, "Contested", o.drift.message + " again and again, so repairs have slowed down; stop " + cmp.Or(o.drift.rival, "whatever does it") + ", or add the field to drift.ignore"
}

func (p *pass) keptStatuses() []*towlinev1.ObjectStatus {
	var statuses []*towlinev1.ObjectStatus
	for _, entry := range p.kept {
		statuses = append(statuses, objectStatus(keyOf(entry), entry.GetVersion(), towlinev1.ObjectState_OBJECT_STATE_KEPT, "Kept", "no longer wanted, and left in place"))
	}
	return statuses
}
