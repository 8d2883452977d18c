package web

import (
	"cmp"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text"
)

// health sums a cluster up. The lower it is, the more it needs attention.
type health int

const (
	healthFailing health = iota
	healthNotReady
	healthDegraded
	healthOffline
	healthUnapproved
	healthReconnecting
	healthUpdating
	healthBehind
	healthSuspended
	healthNotJoined
	healthReady
)

var healthWords = [...]string{
	healthFailing:      "failing",
	healthNotReady:     "not ready",
	healthDegraded:     "degraded",
	healthOffline:      "offline",
	healthUnapproved:   "needs approval",
	healthReconnecting: "reconnecting",
	healthUpdating:     "updating",
	healthBehind:       "behind",
	healthSuspended:    "suspended",
	healthNotJoined:    "not joined",
	healthReady:        "ready",
}

// Badge returns the health in words.
func (h health) Badge() badge { return badgeOf(healthWords[h]) }

// Key is the health in a URL.
func (h health) Key() string {
	if h == healthSuspended {
		return "frozen" // Released links have this key.
	}
	return strings.ReplaceAll(healthWords[h], " ", "-")
}

// unsettledStates are those in which an agent is at work, or in trouble.
var unsettledStates = []towlinev1.DeliveryState{
	towlinev1.DeliveryState_DELIVERY_STATE_FAILED,
	towlinev1.DeliveryState_DELIVERY_STATE_HELD,
	towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED,
	towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING,
	towlinev1.DeliveryState_DELIVERY_STATE_APPLYING,
}

func unsettled(s *towlinev1.DistributionStatus) int32 {
	return s.GetFailed() + s.GetHeld() + s.GetDrifted() + s.GetProgressing() + s.GetApplying()
}

// troubled reports whether a delivery is known to be stuck, and not merely on its way.
func troubled(d *towlinev1.Delivery) bool {
	if d.GetStale() {
		return false
	}
	switch d.GetState() {
	case towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING, towlinev1.DeliveryState_DELIVERY_STATE_APPLYING:
		return !protocol.IsRoutine(d.GetReason())
	default:
		return slices.Contains(unsettledStates, d.GetState())
	}
}

// healthOf returns a cluster's health, and why, given any of its deliveries.
func healthOf(c *towlinev1.Cluster, deliveries []*towlinev1.Delivery) (_ health, why string) {
	conditions := c.GetStatus().GetConditions()
	connected, ready := condition.Find(conditions, condition.Connected), condition.Find(conditions, condition.Ready)
	switch {
	case c.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_PENDING:
		return healthUnapproved, "it gets nothing until an admin approves it"
	case c.GetStatus().GetCertificateExpireTime() == nil:
		return healthNotJoined, "no agent has enrolled"
	case connected.GetStatus() == condition.Unknown:
		return healthReconnecting, connected.GetMessage()
	case connected.GetStatus() != condition.True:
		return healthOffline, connected.GetMessage()
	case ready.GetStatus() != condition.True:
		return healthNotReady, ready.GetMessage()
	}
	return healthOfConnected(c, deliveries)
}

// healthOfConnected returns the worst that can be said of a cluster that is connected and ready.
func healthOfConnected(c *towlinev1.Cluster, deliveries []*towlinev1.Delivery) (worst health, why string) {
	conditions := c.GetStatus().GetConditions()
	active := c.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE
	worst = healthReady
	note := func(h health, message string) {
		if h < worst {
			worst, why = h, message
		}
	}
	for _, d := range deliveries {
		said := d.GetDistribution() + ": " + cmp.Or(d.GetMessage(), text.Word(d.GetState()))
		switch {
		case d.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_FAILED:
			note(healthFailing, said)
		case troubled(d):
			note(healthDegraded, said)
		case active && slices.Contains(unsettledStates, d.GetState()):
			note(healthUpdating, said)
		}
	}
	if at := slices.IndexFunc(conditions, isAlarm); at >= 0 {
		note(healthDegraded, conditions[at].GetMessage())
	}
	if down := c.GetStatus().GetNodeCount() - c.GetStatus().GetReadyNodeCount(); down > 0 {
		note(healthDegraded, text.Count(down, "node")+" not ready")
	}
	if !active {
		note(healthSuspended, "its mode is "+text.Word(c.GetMode()))
	} else if synced := condition.Find(conditions, condition.Synced); synced.GetStatus() == condition.False {
		note(healthBehind, synced.GetMessage())
	}
	return worst, why
}
