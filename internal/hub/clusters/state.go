package clusters

import (
	"cmp"
	"slices"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text"
)

// finding is one thing that can be said of a cluster. Of all its findings, that with the lowest state is the cluster's.
type finding struct {
	state   towlinev1.ClusterState
	message string
	// hidden says that it is about a distribution which the user cannot read.
	hidden bool
}

// stateOf sums up a cluster whose conditions are complete. unsettled is its deliveries that are at work or in trouble.
func stateOf(c *towlinev1.Cluster, reach plan.Reach, unsettled []*towlinev1.Delivery, viewer Viewer) finding {
	said := func(kind string) string { return condition.Find(c.GetStatus().GetConditions(), kind).GetMessage() }
	switch reach {
	case plan.ReachNotJoined:
		return finding{state: towlinev1.ClusterState_CLUSTER_STATE_NOT_JOINED, message: "no agent has enrolled"}
	case plan.ReachAwaited:
		return finding{state: towlinev1.ClusterState_CLUSTER_STATE_RECONNECTING, message: said(condition.Connected)}
	case plan.ReachOffline:
		return finding{state: towlinev1.ClusterState_CLUSTER_STATE_OFFLINE, message: said(condition.Connected)}
	case plan.ReachAPIDown:
		return finding{state: towlinev1.ClusterState_CLUSTER_STATE_NOT_READY, message: said(condition.Ready)}
	case plan.ReachPending:
		return finding{state: towlinev1.ClusterState_CLUSTER_STATE_NEEDS_APPROVAL, message: "it gets nothing until an admin approves it"}
	default:
	}
	var findings []finding
	for _, d := range unsettled {
		findings = append(findings, deliveryFinding(d, viewer))
	}
	findings = append(findings, ownFindings(c)...)
	worst := slices.MinFunc(findings, func(a, b finding) int { return cmp.Compare(a.state, b.state) })
	// What the user can look into says more than what they cannot.
	if at := slices.IndexFunc(findings, func(f finding) bool { return f.state == worst.state && !f.hidden }); at >= 0 {
		return findings[at]
	}
	return worst
}

func deliveryFinding(d *towlinev1.Delivery, viewer Viewer) finding {
	f := finding{state: towlinev1.ClusterState_CLUSTER_STATE_UPDATING}
	switch state := d.GetState(); {
	case plan.HasFailed(d):
		f.state = towlinev1.ClusterState_CLUSTER_STATE_FAILED
	case plan.Stuck(d), state == towlinev1.DeliveryState_DELIVERY_STATE_HELD, state == towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED:
		f.state = towlinev1.ClusterState_CLUSTER_STATE_DEGRADED
	case state == towlinev1.DeliveryState_DELIVERY_STATE_WAITING, state == towlinev1.DeliveryState_DELIVERY_STATE_REMOVING:
		f.state = towlinev1.ClusterState_CLUSTER_STATE_DEGRADED // It is frozen on a revision that is in trouble.
	}
	summary := text.Words(plan.Summarize(d, plan.ReachReady))
	f.message = d.GetDistribution() + ": " + cmp.Or(d.GetMessage(), summary)
	if !viewer.canRead(d.GetDistribution()) {
		f.message = "a distribution that you cannot read: " + summary
		f.hidden = true
	}
	return f
}

// ownFindings returns what a connected cluster's conditions, nodes and mode say. The last is that it is ready.
func ownFindings(c *towlinev1.Cluster) (findings []finding) {
	add := func(state towlinev1.ClusterState, message string) {
		findings = append(findings, finding{state: state, message: message})
	}
	status := c.GetStatus()
	for _, alarm := range []string{condition.DuplicateAgent, condition.ClockSkew} {
		if found := condition.Find(status.GetConditions(), alarm); found != nil {
			add(towlinev1.ClusterState_CLUSTER_STATE_DEGRADED, found.GetMessage())
		}
	}
	if down := status.GetNodeCount() - status.GetReadyNodeCount(); down > 0 {
		add(towlinev1.ClusterState_CLUSTER_STATE_DEGRADED, text.Count(down, "node")+" not ready")
	}
	if c.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE {
		add(towlinev1.ClusterState_CLUSTER_STATE_SUSPENDED, "its mode is "+text.Word(c.GetMode()))
	}
	if synced := condition.Find(status.GetConditions(), condition.Synced); synced.GetStatus() == condition.False {
		add(towlinev1.ClusterState_CLUSTER_STATE_BEHIND, synced.GetMessage())
	}
	add(towlinev1.ClusterState_CLUSTER_STATE_READY, "")
	return findings
}
