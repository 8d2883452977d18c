package fleet

import (
	"context"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/condition"
)

// setCondition sets a condition of a cluster. It returns the status that it had before, which is empty if it had none.
func (e *edit) setCondition(cluster *store.Cluster, kind, status, reason, message string) (was string) {
	c := condition.Find(cluster.GetStatus().GetConditions(), kind)
	if c == nil {
		c = &towlinev1.Condition{Type: kind}
		cluster.Status.Conditions = append(cluster.Status.Conditions, c)
	}
	if was = c.GetStatus(); was != status {
		c.LastTransitionTime = timestamppb.New(e.now)
	}
	c.Status, c.Reason, c.Message = status, reason, message
	return was
}

// setAlarm sets a condition that exists only while it is true. An empty message clears it.
func (e *edit) setAlarm(cluster *store.Cluster, kind, message string) {
	about := aboutCluster(cluster.GetName())
	if message != "" {
		if was := e.setCondition(cluster, kind, condition.True, kind, message); was == "" {
			e.warn(about, kind, "%s", message)
		}
	} else if condition.Find(cluster.GetStatus().GetConditions(), kind) != nil {
		cluster.Status.Conditions = slices.DeleteFunc(cluster.Status.Conditions, func(c *towlinev1.Condition) bool { return c.GetType() == kind })
		e.note(about, kind+"Ended", "%s no longer holds", kind)
	}
}

// setOffline records that a cluster has no link.
func (e *edit) setOffline(cluster *store.Cluster, reason, message string) {
	if cluster.Link != store.LinkOffline {
		e.warn(aboutCluster(cluster.GetName()), "Disconnected", "%s", message)
	}
	cluster.Link, cluster.Generation = store.LinkOffline, 0
	e.setCondition(cluster, condition.Connected, condition.False, reason, message)
	e.setCondition(cluster, condition.Ready, condition.Unknown, "Offline", "the agent is not connected")
	e.setAlarm(cluster, condition.DuplicateAgent, "")
}

// save stores a cluster whose labels, mode, key or link may have changed.
func (e *edit) save(ctx context.Context, cluster *store.Cluster) error {

	if err := e.PutCluster(ctx, cluster); err != nil {
		return err
	}
	return e.AnnounceCluster(ctx, cluster.GetName())
}
