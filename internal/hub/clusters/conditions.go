package clusters

import (
	"context"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/condition"
)

// setCondition sets a condition of a cluster. It returns the status that it had before, which is empty if it had none.
func setCondition(tx *txn.Tx, cluster *store.Cluster, kind, status, reason, message string) (was string) {
	c := condition.Find(cluster.GetStatus().GetConditions(), kind)
	if c == nil {
		c = &towlinev1.Condition{Type: kind}
		cluster.Status.Conditions = append(cluster.Status.Conditions, c)
	}
	was = c.GetStatus()
	if was != status {
		c.LastTransitionTime = timestamppb.New(tx.Now)
	}
	c.Status, c.Reason, c.Message = status, reason, message
	return was
}

// SetAlarm sets a cluster's DuplicateAgent or ClockSkew condition. An empty message clears it.
func (s *Service) SetAlarm(ctx context.Context, link agents.Link, kind, message string) error {
	return link.WriteCluster(ctx, s.db, func(ctx context.Context, tx *txn.Tx, cluster *store.Cluster) error {
		if message == "" {
			clearAlarm(tx, cluster, kind)
		} else {
			raiseAlarm(tx, cluster, kind, message)
		}
		return tx.PutCluster(ctx, cluster)
	})
}

// raiseAlarm sets a condition that exists only while it is true.
func raiseAlarm(tx *txn.Tx, cluster *store.Cluster, kind, message string) {
	was := setCondition(tx, cluster, kind, condition.True, kind, message)
	if was == "" {
		tx.Warn(about(cluster.GetName()), kind, "%s", message)
	}
}

func clearAlarm(tx *txn.Tx, cluster *store.Cluster, kind string) {
	conditions := cluster.GetStatus().GetConditions()
	if condition.Find(conditions, kind) == nil {
		return
	}
	cluster.Status.Conditions = slices.DeleteFunc(conditions, func(c *towlinev1.Condition) bool { return c.GetType() == kind })
	tx.Event(about(cluster.GetName()), kind+"Ended", "%s no longer holds", kind)
}
