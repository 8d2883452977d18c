package fleet

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text"
)

// ViewCluster returns a stored cluster as users with a scope see it. heard is when its link last
// carried anything, if it has one.
func ViewCluster(stored *store.Cluster, heard time.Time, scope plan.Scope) *towlinev1.Cluster {
	cluster := stored.Cluster
	conditions := cluster.GetStatus().GetConditions()
	cluster.Status.Conditions = slices.Insert(conditions, min(2, len(conditions)), syncedOf(stored, scope)) // After Connected and Ready.
	if stored.Link == store.LinkAwaited {
		// The stored conditions stay as they were, so that an agent which returns makes no transition.
		for _, c := range cluster.GetStatus().GetConditions() {
			if c.GetType() == condition.Connected || c.GetType() == condition.Ready || c.GetType() == condition.Synced && c.GetStatus() == condition.True {
				c.Status, c.Reason, c.Message = condition.Unknown, "HubRestarted", "the hub that had its link has stopped, and the agent is expected back"
			}
		}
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

func syncedOf(stored *store.Cluster, scope plan.Scope) *towlinev1.Condition {
	c := &towlinev1.Condition{Type: condition.Synced, Status: stored.Sync.Status(stored.Link), LastTransitionTime: timestamppb.New(stored.Sync.Since)}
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

// ViewDistribution returns a stored distribution as users with a scope see it.
func ViewDistribution(ctx context.Context, db store.Reader, stored *store.Distribution, scope plan.Scope) (*towlinev1.Distribution, error) {
	counts, err := db.CountDeliveries(ctx, stored.GetName(), stored.GetUid(), scope)
	if err != nil {
		return nil, err
	}
	s := &towlinev1.DistributionStatus{}
	byState := map[towlinev1.DeliveryState]*int32{
		towlinev1.DeliveryState_DELIVERY_STATE_WAITING:     &s.Waiting,
		towlinev1.DeliveryState_DELIVERY_STATE_APPLYING:    &s.Applying,
		towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING: &s.Progressing,
		towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY:     &s.Healthy,
		towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED:     &s.Drifted,
		towlinev1.DeliveryState_DELIVERY_STATE_FAILED:      &s.Failed,
		towlinev1.DeliveryState_DELIVERY_STATE_REMOVING:    &s.Removing,
		towlinev1.DeliveryState_DELIVERY_STATE_HELD:        &s.Held,
	}
	for _, c := range counts {
		s.Total += c.Count
		switch c.Reach {
		case store.ReachOffline:
			s.Offline += c.Count
		case store.ReachAPIDown:
			s.NotReady += c.Count
		default:
			*byState[c.State] += c.Count
		}
	}
	stored.Status = s
	return stored.Distribution, nil
}

// ViewDelivery returns a stored delivery as users see it.
func ViewDelivery(stored store.Delivery) *towlinev1.Delivery {
	d := stored.Delivery
	d.ClusterMode, d.Offline, d.Reconnecting = stored.On.Mode, stored.On.Link != store.LinkOnline, stored.On.Link == store.LinkAwaited
	d.Stale = d.GetOffline() || stored.On.APIDown
	if d.GetReason() != "" || d.GetState() != towlinev1.DeliveryState_DELIVERY_STATE_WAITING && d.GetState() != towlinev1.DeliveryState_DELIVERY_STATE_REMOVING {
		return d
	}
	switch {
	case d.GetClusterMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE:
		d.Reason, d.Message = "Cluster"+text.Title(d.GetClusterMode()), "the cluster's mode is "+text.Word(d.GetClusterMode())
	case d.GetOffline():
		d.Reason, d.Message = "ClusterOffline", "the agent is not connected"
	default:
		d.Reason, d.Message = "Sent", "the agent has not answered yet"
	}
	return d
}
