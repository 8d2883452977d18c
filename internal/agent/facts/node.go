package facts

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text"
)

const rolePrefix = "node-role.kubernetes.io/"

// node is what is kept of a Node: a small part, which does not change with each of its heartbeats.
type node struct {
	metav1.ObjectMeta
	report     *towlinev1.Node
	providerID string
	worker     bool
}

func (n *node) equal(other *node) bool {
	return n.worker == other.worker && n.providerID == other.providerID && proto.Equal(n.report, other.report)
}

func slim(n *corev1.Node) *node {
	return &node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, ResourceVersion: n.ResourceVersion, CreationTimestamp: n.CreationTimestamp},
		report:     reportOf(n),
		providerID: n.Spec.ProviderID,
		// The one node of a shop is a control plane and a worker, so the taint decides and not the role.
		worker: !slices.ContainsFunc(n.Spec.Taints, reservesForControlPlane),
	}
}

func reservesForControlPlane(taint corev1.Taint) bool {
	role := strings.TrimPrefix(taint.Key, rolePrefix)
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && (role == "control-plane" || role == "master" || role == "etcd")
}

func reportOf(n *corev1.Node) *towlinev1.Node {
	report := &towlinev1.Node{
		Name:           n.Name,
		Labels:         n.Labels,
		Capacity:       resources(n.Status.Capacity),
		Allocatable:    resources(n.Status.Allocatable),
		Unschedulable:  n.Spec.Unschedulable,
		KubeletVersion: clip(n.Status.NodeInfo.KubeletVersion),
		OsImage:        clip(n.Status.NodeInfo.OSImage),
		Architecture:   clip(n.Status.NodeInfo.Architecture),
	}
	for key := range n.Labels {
		if role, ok := strings.CutPrefix(key, rolePrefix); ok {
			report.Roles = append(report.Roles, role)
		}
	}
	slices.Sort(report.Roles)
	for _, c := range n.Status.Conditions {
		report.Conditions = append(report.Conditions, conditionOf(c))
	}
	return report
}

func conditionOf(c corev1.NodeCondition) *towlinev1.Condition {
	reported := &towlinev1.Condition{
		Type:    clip(string(c.Type)),
		Status:  clip(string(c.Status)),
		Reason:  clip(c.Reason),
		Message: clip(c.Message),
	}
	if !c.LastTransitionTime.IsZero() {
		reported.LastTransitionTime = timestamppb.New(c.LastTransitionTime.Time)
	}
	return reported
}

func clip(s string) string { return text.Clip(s, protocol.MaxMessage) }

func resources(list corev1.ResourceList) *towlinev1.Resources {
	return &towlinev1.Resources{
		CpuMillis: list.Cpu().MilliValue(), MemoryBytes: list.Memory().Value(),
		EphemeralStorageBytes: list.StorageEphemeral().Value(), Pods: list.Pods().Value(),
	}
}

// count fills in the facts that are sums over nodes.
func count(facts *agentv1.Facts, nodes []*node) {
	facts.Capacity = &towlinev1.Resources{}
	facts.Allocatable = &towlinev1.Resources{}
	facts.WorkerCapacity = &towlinev1.Resources{}
	facts.WorkerAllocatable = &towlinev1.Resources{}
	for _, n := range nodes {
		facts.NodeCount++
		if condition.Find(n.report.GetConditions(), condition.Ready).GetStatus() == condition.True {
			facts.ReadyNodeCount++
		}
		add(facts.Capacity, n.report.GetCapacity())
		add(facts.Allocatable, n.report.GetAllocatable())
		if n.worker {
			add(facts.WorkerCapacity, n.report.GetCapacity())
			add(facts.WorkerAllocatable, n.report.GetAllocatable())
		}
	}
}

func add(sum, more *towlinev1.Resources) {
	sum.CpuMillis += more.GetCpuMillis()
	sum.MemoryBytes += more.GetMemoryBytes()
	sum.EphemeralStorageBytes += more.GetEphemeralStorageBytes()
	sum.Pods += more.GetPods()
}
