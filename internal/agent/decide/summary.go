package decide

import (
	"cmp"
	"slices"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

// severity orders the states of objects that are worth naming, worst first, and says which state each gives the delivery.
var severity = []struct {
	object   towlinev1.ObjectState
	delivery towlinev1.DeliveryState
}{
	{objectFailed, towlinev1.DeliveryState_DELIVERY_STATE_FAILED},
	{objectPending, towlinev1.DeliveryState_DELIVERY_STATE_APPLYING},
	{objectDrifted, towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED},
	{objectProgressing, towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING},
	{objectPruning, towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING},
	{objectKept, towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY},
}

// Result is how a reconcile has left a distribution.
type Result struct {
	// Wanted has the status of each object of the revision, and Applied is how many of them are applied.
	Wanted  []*towlinev1.ObjectStatus
	Applied int32
	// Unwanted has the entries that are still to be pruned, in the order in which they were applied.
	Unwanted []*statev1.Entry
	// PruneProblems says why some of those are still there, and PrunePostponed why none was tried.
	PruneProblems  map[manifest.Key]*Problem
	PrunePostponed *Problem
	Kept           []*statev1.Entry

	// Blocked is why the reconcile could not go on, if it could not.
	Blocked *Problem
	OnTrial bool
	// Reverted says why the agent has gone back, if it has.
	Reverted string
}

// Summarize returns a distribution's status, and that of each of its objects.
func Summarize(r Result) (*agentv1.HoldingStatus, []*towlinev1.ObjectStatus) {
	objects := slices.Concat(r.Wanted, r.pruningStatuses(), keptStatuses(r.Kept))
	status := worstOf(objects)
	status.Objects = r.counts()
	status.Applied = int(r.Applied) == len(r.Wanted) && r.PrunePostponed == nil

	switch {
	case r.Reverted != "":
		status.State = towlinev1.DeliveryState_DELIVERY_STATE_FAILED
		status.Reason = protocol.ReasonReverted
		status.Message = r.Reverted
		status.Applied = false
	case r.Blocked != nil:
		status.State = towlinev1.DeliveryState_DELIVERY_STATE_APPLYING
		status.Reason = r.Blocked.Reason
		status.Message = clip(r.Blocked.Message)
	case r.OnTrial && status.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY:
		status.State = towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING
		status.Reason = reasonUnconfirmed
		status.Message = "the agent has yet to reach the hub on a new connection"
	}
	return status, objects
}

func (r Result) counts() *towlinev1.ObjectCounts {
	counts := &towlinev1.ObjectCounts{Total: int32(len(r.Wanted)), Applied: r.Applied, Pruning: int32(len(r.Unwanted))}
	for _, status := range r.Wanted {
		switch status.GetState() {
		case objectHealthy:
			counts.Healthy++
		case objectFailed:
			counts.Failed++
		}
	}
	return counts
}

func (r Result) pruningStatuses() []*towlinev1.ObjectStatus {
	var statuses []*towlinev1.ObjectStatus
	for _, entry := range slices.Backward(r.Unwanted) {
		key := KeyOf(entry)
		why := cmp.Or(r.PruneProblems[key], r.PrunePostponed, waiting("to be pruned, once the objects before it are done"))
		state := objectPruning
		if why.IsInUse() {
			state = objectKept
		}
		statuses = append(statuses, objectStatus(key, entry.GetVersion(), state, why.Reason, why.Message))
	}
	return statuses
}

// worstOf returns a status that names the few objects that are worst off, and has its state from the first of them.
func worstOf(objects []*towlinev1.ObjectStatus) *agentv1.HoldingStatus {
	status := &agentv1.HoldingStatus{State: towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY}
	for _, level := range severity {
		for _, o := range inState(objects, level.object) {
			if len(status.GetProblems()) == protocol.MaxProblems {
				break
			}
			if len(status.GetProblems()) == 0 && level.delivery != status.GetState() {
				key := manifest.Key{Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName()}
				status.State = level.delivery
				status.Reason = o.GetReason()
				status.Message = clip(key.String() + ": " + o.GetMessage())
			}
			status.Problems = append(status.Problems, o)
		}
	}
	return status
}

// inState returns the objects that are in a state. Of those that are progressing, the ones that name an obstacle come first.
func inState(objects []*towlinev1.ObjectStatus, state towlinev1.ObjectState) []*towlinev1.ObjectStatus {
	var first, rest []*towlinev1.ObjectStatus
	for _, o := range objects {
		switch {
		case o.GetState() != state:
		case state == objectProgressing && protocol.IsRoutine(o.GetReason()):
			rest = append(rest, o)
		default:
			first = append(first, o)
		}
	}
	return append(first, rest...)
}

// JustTaken returns the status of a revision that is stored, and of which nothing is applied yet.
func JustTaken(revision Revision) *agentv1.HoldingStatus {
	return &agentv1.HoldingStatus{
		State:   towlinev1.DeliveryState_DELIVERY_STATE_APPLYING,
		Objects: &towlinev1.ObjectCounts{Total: int32(len(revision.Objects))},
	}
}

// Removed returns the confirmation of a removal that has left some objects in the cluster.
func Removed(distribution string, removal *agentv1.Assignment, kept []*statev1.Entry) *agentv1.Removed {
	return &agentv1.Removed{
		Distribution: distribution,
		Uid:          removal.GetUid(),
		Stamp:        removal.GetStamp(),
		KeptCount:    int32(len(kept)),
		Kept:         keptStatuses(kept[:min(len(kept), protocol.MaxProblems)]),
	}
}
