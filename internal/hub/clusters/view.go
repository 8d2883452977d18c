package clusters

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text"
)

// syncedPosition puts Synced after Connected and Ready.
const syncedPosition = 2

// View returns a stored cluster as users with a scope see it. heard is when its link last carried anything, if it has one.
func View(stored *store.Cluster, heard time.Time, scope plan.Scope) *towlinev1.Cluster {
	cluster := stored.Cluster
	conditions := cluster.GetStatus().GetConditions()
	cluster.Status.Conditions = slices.Insert(conditions, min(syncedPosition, len(conditions)), syncedCondition(stored, scope))
	if stored.Link == store.LinkAwaited {
		markUnknown(cluster.GetStatus().GetConditions())
	}
	cluster.Status.Stale = condition.Of(cluster, condition.Ready) != condition.True
	if heard.Before(stored.LastSeen) {
		heard = stored.LastSeen
	}
	if !heard.IsZero() {
		cluster.Status.LastSeenTime = timestamppb.New(heard)
	}
	return cluster
}

// markUnknown is for a cluster that is awaited. Its stored conditions stay as they were,
// so that an agent which returns makes no transition.
func markUnknown(conditions []*towlinev1.Condition) {
	for _, c := range conditions {
		claimsSynced := c.GetType() == condition.Synced && c.GetStatus() == condition.True
		if claimsSynced || c.GetType() == condition.Connected || c.GetType() == condition.Ready {
			c.Status = condition.Unknown
			c.Reason = "HubRestarted"
			c.Message = "the hub that had its link has stopped, and the agent is expected back"
		}
	}
}

func syncedCondition(stored *store.Cluster, scope plan.Scope) *towlinev1.Condition {
	c := &towlinev1.Condition{
		Type:               condition.Synced,
		Status:             stored.Sync.Status(stored.Link),
		LastTransitionTime: timestamppb.New(stored.Sync.Since),
	}
	switch {
	case c.GetStatus() == condition.True:
		c.Reason, c.Message = "Applied", "every distribution is applied"
	case c.GetStatus() == condition.Unknown:
		c.Reason, c.Message = "Offline", "the agent is not connected"
	case scope.Confined(): // It may be one that they cannot read.
		c.Reason, c.Message = "NotApplied", "some distribution is not as assigned"
	default:
		c.Reason, c.Message = "NotApplied", "not as assigned: "+text.List(stored.Sync.Behind)
	}
	return c
}
