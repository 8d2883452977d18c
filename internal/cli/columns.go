package cli

import (
	"cmp"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

// lastKnown puts brackets around a cluster's fact if it may be out of date.
func lastKnown(cluster *towlinev1.Cluster, value string) string {
	if cluster.GetStatus().GetKubernetesVersion() == "" {
		return ""
	}
	if cluster.GetStatus().GetStale() && value != "" {
		return "(" + value + ")"
	}
	return value
}

var clusterColumns = []column[*towlinev1.Cluster]{
	{title: "NAME", value: (*towlinev1.Cluster).GetName},
	{title: "STATUS", value: clusterState},
	{title: "MODE", value: clusterMode},
	{title: "SYNCED", value: func(c *towlinev1.Cluster) string { return condition.Of(c, condition.Synced) }},
	{title: "VERSION", value: func(c *towlinev1.Cluster) string { return lastKnown(c, c.GetStatus().GetKubernetesVersion()) }},
	{title: "NODES", value: func(c *towlinev1.Cluster) string {
		return lastKnown(c, ratio(c.GetStatus().GetReadyNodeCount(), c.GetStatus().GetNodeCount()))
	}},
	{title: "CPU", wide: true, value: func(c *towlinev1.Cluster) string {
		return lastKnown(c, display.CPU(c.GetStatus().GetCapacity()))
	}},
	{title: "MEMORY", wide: true, value: func(c *towlinev1.Cluster) string {
		return lastKnown(c, display.Memory(c.GetStatus().GetCapacity()))
	}},
	{title: "VENDOR", wide: true, value: func(c *towlinev1.Cluster) string { return c.GetStatus().GetVendor() }},
	{title: "CLOUD", wide: true, value: func(c *towlinev1.Cluster) string { return c.GetStatus().GetCloud() }},
	{title: "AGENT", wide: true, value: func(c *towlinev1.Cluster) string { return c.GetStatus().GetAgentVersion() }},
	{title: "SEEN", value: func(c *towlinev1.Cluster) string { return display.Age(c.GetStatus().GetLastSeenTime()) }},
	{title: "LABELS", value: func(c *towlinev1.Cluster) string { return formatLabels(c.GetLabels()) }},
}

var conditionColumns = []column[*towlinev1.Condition]{
	{title: "TYPE", value: (*towlinev1.Condition).GetType},
	{title: "STATUS", value: (*towlinev1.Condition).GetStatus},
	{title: "SINCE", value: func(c *towlinev1.Condition) string { return display.Age(c.GetLastTransitionTime()) }},
	{title: "MESSAGE", value: (*towlinev1.Condition).GetMessage},
}

var nodeColumns = []column[*towlinev1.Node]{
	{title: "NAME", value: (*towlinev1.Node).GetName},
	{title: "STATUS", value: display.NodeState},
	{title: "ROLES", value: func(n *towlinev1.Node) string { return strings.Join(n.GetRoles(), ",") }},
	{title: "VERSION", value: (*towlinev1.Node).GetKubeletVersion},
	{title: "CPU", value: func(n *towlinev1.Node) string { return display.CPU(n.GetCapacity()) }},
	{title: "MEMORY", value: func(n *towlinev1.Node) string { return display.Memory(n.GetCapacity()) }},
	{title: "OS", wide: true, value: (*towlinev1.Node).GetOsImage},
	{title: "LABELS", wide: true, value: func(n *towlinev1.Node) string { return formatLabels(n.GetLabels()) }},
}

var distributionColumns = []column[*towlinev1.Distribution]{
	{title: "NAME", value: (*towlinev1.Distribution).GetName},
	{title: "REVISION", value: func(d *towlinev1.Distribution) string { return nonZero(d.GetRevision()) }},
	{title: "OBJECTS", value: func(d *towlinev1.Distribution) string { return number(d.GetObjectCount()) }},
	{title: "TARGETS", value: func(d *towlinev1.Distribution) string { return display.Targets(d.GetSpec().GetTargets()) }},
	{title: "AGE", value: func(d *towlinev1.Distribution) string { return display.Age(d.GetCreateTime()) }},
	{title: "NAMESPACE", wide: true, value: func(d *towlinev1.Distribution) string { return d.GetSpec().GetNamespace() }},
	{title: "LABELS", wide: true, value: func(d *towlinev1.Distribution) string { return formatLabels(d.GetLabels()) }},
	{title: sourceTitle, wide: true, value: func(d *towlinev1.Distribution) string { return shortRevision(d.GetSourceRevision()) }},
	{title: "STATUS", value: distributionState},
}

var deliveryColumns = []column[*towlinev1.Delivery]{
	{title: "DISTRIBUTION", value: (*towlinev1.Delivery).GetDistribution},
	{title: "CLUSTER", value: (*towlinev1.Delivery).GetCluster},
	{title: "REVISION", value: func(d *towlinev1.Delivery) string { return nonZero(d.GetRevision()) }},
	{title: "APPLIED", wide: true, value: func(d *towlinev1.Delivery) string { return nonZero(d.GetAppliedRevision()) }},
	{title: "STATE", value: display.DeliveryState},
	{title: "HEALTHY", value: healthyObjects},
	{title: "SINCE", value: func(d *towlinev1.Delivery) string { return display.Age(d.GetLastTransitionTime()) }},
	{title: "REASON", wide: true, value: (*towlinev1.Delivery).GetReason},
	{title: "MESSAGE", value: display.DeliveryMessage},
}

var objectColumns = []column[*towlinev1.ObjectStatus]{
	{title: "KIND", value: (*towlinev1.ObjectStatus).GetKind},
	{title: "APIVERSION", wide: true, value: (*towlinev1.ObjectStatus).GetApiVersion},
	{title: "NAMESPACE", value: (*towlinev1.ObjectStatus).GetNamespace},
	{title: "NAME", value: (*towlinev1.ObjectStatus).GetName},
	{title: "STATE", value: func(o *towlinev1.ObjectStatus) string { return text.Title(o.GetState()) }},
	{title: "MESSAGE", value: (*towlinev1.ObjectStatus).GetMessage},
}

var revisionColumns = []column[*towlinev1.Revision]{
	{title: "REVISION", value: func(r *towlinev1.Revision) string { return number(r.GetNumber()) }},
	{title: "STATE", value: func(r *towlinev1.Revision) string { return display.RevisionState(r.GetState(), r.GetRolloutState()) }},
	{title: "ROLLOUT", wide: true, value: func(r *towlinev1.Revision) string { return text.Words(r.GetRolloutState()) }},
	{title: "OBJECTS", value: func(r *towlinev1.Revision) string { return number(r.GetObjectCount()) }},
	{title: "TARGETS", value: func(r *towlinev1.Revision) string { return display.Targets(r.GetSpec().GetTargets()) }},
	{title: chartsTitle, wide: true, value: func(r *towlinev1.Revision) string { return formatCharts(r.GetCharts()) }},
	{title: sourceTitle, wide: true, value: func(r *towlinev1.Revision) string { return shortRevision(r.GetSourceRevision()) }},
	{title: "DIGEST", wide: true, value: (*towlinev1.Revision).GetContentDigest},
	{title: "AUTHOR", value: (*towlinev1.Revision).GetAuthor},
	{title: "AGE", value: func(r *towlinev1.Revision) string { return display.Age(r.GetCreateTime()) }},
	{title: "FAILED ON", value: func(r *towlinev1.Revision) string { return failuresWithCauses(r.GetFailures()) }},
	{title: "NOTE", value: display.RevisionNote},
}

var eventColumns = []column[*towlinev1.Event]{
	{title: "AGE", value: func(e *towlinev1.Event) string { return display.Age(e.GetTime()) }},
	{title: "SEVERITY", value: func(e *towlinev1.Event) string { return text.Title(e.GetSeverity()) }},
	{title: "REASON", value: (*towlinev1.Event).GetReason},
	{title: "CLUSTER", value: (*towlinev1.Event).GetCluster},
	{title: "DISTRIBUTION", value: (*towlinev1.Event).GetDistribution},
	{title: "USER", value: (*towlinev1.Event).GetUser},
	{title: "MESSAGE", value: (*towlinev1.Event).GetMessage},
}

var tokenColumns = []column[*towlinev1.JoinToken]{
	{title: "ID", value: (*towlinev1.JoinToken).GetId},
	{title: "CLUSTER", value: (*towlinev1.JoinToken).GetCluster},
	{title: "USED", value: func(t *towlinev1.JoinToken) string { return ratio(t.GetUseCount(), t.GetMaxUses()) }},
	{title: "EXPIRES", value: func(t *towlinev1.JoinToken) string { return display.When(t.GetExpireTime()) }},
	{title: "APPROVAL", value: func(t *towlinev1.JoinToken) string { return wordIf(t.GetRequireApproval(), "required") }},
	{title: "CREATOR", value: (*towlinev1.JoinToken).GetCreator},
	{title: "LABELS", value: func(t *towlinev1.JoinToken) string { return formatLabels(t.GetLabels()) }},
}

var overrideColumns = []column[*towlinev1.OverrideSummary]{
	{title: "CLUSTERS", value: func(o *towlinev1.OverrideSummary) string { return cmp.Or(o.GetClusterSelector(), "all") }},
	{title: "OWN OBJECTS", value: func(o *towlinev1.OverrideSummary) string { return nonZero(int64(o.GetObjectCount())) }},
	{title: "PATCHES", value: func(o *towlinev1.OverrideSummary) string {
		if o.GetTarget() == nil {
			return ""
		}
		return display.Objects(o.GetTarget())
	}},
}
