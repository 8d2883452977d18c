package plan

import (
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Reach says whether a cluster's reports can be current, and whether it acts on orders. The numbers are stored.
type Reach int32

// The reaches. Each of the last four is of a cluster that is connected, and whose API answers.
const (
	ReachOffline   Reach = 0
	ReachAPIDown   Reach = 1
	ReachAwaited   Reach = 5
	ReachNotJoined Reach = 6
	ReachReady     Reach = 2
	ReachSuspended Reach = 3
	ReachPending   Reach = 4
	// ReachFrozen is only in counts of deliveries. It stands for ReachReady where a delivery waits for a freeze.
	ReachFrozen Reach = 7
)

// Current reports whether what the cluster has reported is still so.
func (r Reach) Current() bool {
	return r == ReachReady || r == ReachSuspended || r == ReachPending || r == ReachFrozen
}

// For returns the reach that a delivery on such a cluster is counted under.
func (r Reach) For(d *towlinev1.Delivery) Reach {
	if r == ReachReady && d.GetState() == deliveryWaiting && (IsFreezeReason(d.GetReason()) || awaitsFrozenOther(d)) {
		return ReachFrozen
	}
	return r
}

// DeliveryCount is how many deliveries are alike.
type DeliveryCount struct {
	State    towlinev1.DeliveryState
	Overdue  bool
	Revision int64
	Reach    Reach
	Count    int32
}

// Summary returns the summary of each of the deliveries.
func (c DeliveryCount) Summary() towlinev1.DeliverySummary {
	if summary, stale := summariesByReach[c.Reach]; stale {
		return summary
	}
	if c.Overdue {
		return towlinev1.DeliverySummary_DELIVERY_SUMMARY_FAILED
	}
	return summariesByState[c.State]
}

// Summarize returns the summary of a delivery on a cluster of some reach.
func Summarize(d *towlinev1.Delivery, reach Reach) towlinev1.DeliverySummary {
	return DeliveryCount{State: d.GetState(), Overdue: d.GetOverdue(), Reach: reach}.Summary()
}

var summariesByReach = map[Reach]towlinev1.DeliverySummary{
	ReachOffline:   towlinev1.DeliverySummary_DELIVERY_SUMMARY_OFFLINE,
	ReachAPIDown:   towlinev1.DeliverySummary_DELIVERY_SUMMARY_NOT_READY,
	ReachAwaited:   towlinev1.DeliverySummary_DELIVERY_SUMMARY_RECONNECTING,
	ReachNotJoined: towlinev1.DeliverySummary_DELIVERY_SUMMARY_NOT_JOINED,
}

var summariesByState = map[towlinev1.DeliveryState]towlinev1.DeliverySummary{
	deliveryWaiting:     towlinev1.DeliverySummary_DELIVERY_SUMMARY_WAITING,
	deliveryApplying:    towlinev1.DeliverySummary_DELIVERY_SUMMARY_APPLYING,
	deliveryProgressing: towlinev1.DeliverySummary_DELIVERY_SUMMARY_PROGRESSING,
	deliveryHealthy:     towlinev1.DeliverySummary_DELIVERY_SUMMARY_HEALTHY,
	deliveryDrifted:     towlinev1.DeliverySummary_DELIVERY_SUMMARY_DRIFTED,
	deliveryFailed:      towlinev1.DeliverySummary_DELIVERY_SUMMARY_FAILED,
	deliveryRemoving:    towlinev1.DeliverySummary_DELIVERY_SUMMARY_REMOVING,
	deliveryHeld:        towlinev1.DeliverySummary_DELIVERY_SUMMARY_HELD,
}
