package clusters

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text"
)

// syncedPosition puts Synced after Connected and Ready.
const syncedPosition = 2

// Viewer is what a user can see.
type Viewer struct {
	Scope plan.Scope
	// Readable has the distributions that a confined user can read.
	Readable sets.Set[string]
}

func (v Viewer) canRead(distribution string) bool {
	return !v.Scope.Confined() || v.Readable.Has(distribution)
}

// View returns stored clusters as a user sees them. heard has when the link of each last carried anything, if it has one.
func View(
	ctx context.Context, db store.Reader, viewer Viewer, heard map[string]time.Time, stored ...*store.Cluster,
) (clusters []*towlinev1.Cluster, _ error) {
	var names []string
	for _, c := range stored {
		names = append(names, c.GetName())
	}
	if len(names) == 0 {
		return nil, nil
	}
	unsettled, err := unsettledByCluster(ctx, db, names)
	if err != nil {
		return nil, err
	}
	hidden, err := countHidden(ctx, db, viewer, names)
	if err != nil {
		return nil, err
	}
	for _, c := range stored {
		cluster := withConditions(c, heard[c.GetName()], viewer.Scope)
		dropEndedSiteFreeze(cluster.GetStatus(), time.Now())
		state := stateOf(cluster, c.Reach(), unsettled[c.GetName()], viewer)
		cluster.Status.State = state.state
		cluster.Status.StateMessage = state.message
		cluster.Status.UnreadableDistributionCount = hidden[c.GetName()]
		clusters = append(clusters, cluster)
	}
	return clusters, nil
}

// unsettledByCluster returns the deliveries that are at work or in trouble, each cluster's in order of distribution.
func unsettledByCluster(ctx context.Context, db store.Reader, clusters []string) (map[string][]*towlinev1.Delivery, error) {
	all, err := store.All(db.UnsettledDeliveries(ctx, clusters))
	slices.SortFunc(all, func(a, b *towlinev1.Delivery) int { return strings.Compare(a.GetDistribution(), b.GetDistribution()) })
	byCluster := map[string][]*towlinev1.Delivery{}
	for _, d := range all {
		byCluster[d.GetCluster()] = append(byCluster[d.GetCluster()], d)
	}
	return byCluster, err
}

// countHidden counts the distributions on each cluster that a user cannot read.
func countHidden(ctx context.Context, db store.Reader, viewer Viewer, clusters []string) (map[string]int32, error) {
	hidden := map[string]int32{}
	if !viewer.Scope.Confined() {
		return hidden, nil
	}
	for pair, err := range db.AssignedPairs(ctx, clusters) {
		if err != nil {
			return nil, err
		}
		if !viewer.canRead(pair.Distribution) {
			hidden[pair.Cluster]++
		}
	}
	return hidden, nil
}

// withConditions returns a stored cluster with all of its conditions and times.
func withConditions(stored *store.Cluster, heard time.Time, scope plan.Scope) *towlinev1.Cluster {
	cluster := stored.Cluster
	conditions := cluster.GetStatus().GetConditions()
	cluster.Status.Conditions = slices.Insert(conditions, min(syncedPosition, len(conditions)), syncedCondition(stored, scope))
	if stored.Link != store.LinkOnline {
		dateFacts(stored, stored.LastSeen)
	}
	if stored.Link == store.LinkAwaited {
		markUnknown(cluster.GetStatus().GetConditions())
	}
	if stored.Link == store.LinkOffline && condition.Of(cluster, condition.Connected) == condition.True {
		markOffline(cluster.GetStatus().GetConditions(), stored.LastSeen)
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

// markOffline is for a cluster whose link has ended while the hub cannot store that.
func markOffline(conditions []*towlinev1.Condition, since time.Time) {
	set := func(kind, status, reason, message string) {
		if c := condition.Find(conditions, kind); c != nil {
			c.Status, c.Reason, c.Message = status, reason, message
			c.LastTransitionTime = timestamppb.New(since)
		}
	}
	set(condition.Connected, condition.False, "LinkClosed", "the agent's link closed, and the hub cannot write to its database")
	set(condition.Ready, condition.Unknown, "Offline", "the agent is not connected")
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
