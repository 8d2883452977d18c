package pullplan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
)

// Node is what a pre-pull needs to know of a node.
type Node struct {
	name   string
	labels labels.Set
	taints []corev1.Taint
	// obstacle says why its kubelet would not start a pod now, if it would not.
	obstacle string
	// images has the full names of those of the revision's images that the node lists. It lists only its largest.
	images sets.Set[string]
}

// ReadNodes keeps what matters of some nodes to the revision.
func (r *Revision) ReadNodes(live []corev1.Node) []Node {
	wanted := sets.New[string]()
	for _, w := range r.Workloads {
		for _, image := range w.images {
			wanted.Insert(fullName(image))
		}
	}
	nodes := make([]Node, len(live))
	for i := range live {
		nodes[i] = readNode(&live[i], wanted)
	}
	return nodes
}

func readNode(live *corev1.Node, wantedImages sets.Set[string]) Node {
	has := func(kind corev1.NodeConditionType) bool {
		return slices.ContainsFunc(live.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == kind && c.Status == corev1.ConditionTrue
		})
	}
	node := Node{
		name:   live.Name,
		labels: live.Labels,
		taints: slices.Clone(live.Spec.Taints),
		images: sets.New[string](),
	}
	switch {
	case live.DeletionTimestamp != nil:
		node.obstacle = "the node is being deleted"
	case !has(corev1.NodeReady):
		node.obstacle = "the node is not ready"
	case has(corev1.NodeDiskPressure):
		node.obstacle = "the node is short of disk"
	}
	if live.Spec.Unschedulable {
		node.taints = append(node.taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	for _, image := range live.Status.Images {
		for _, name := range image.Names {
			if name = fullName(name); wantedImages.Has(name) {
				node.images.Insert(name)
			}
		}
	}
	return node
}

// Scheduling is the field of that name in a RuntimeClass.
type Scheduling struct {
	NodeSelector map[string]string   `json:"nodeSelector"`
	Tolerations  []corev1.Toleration `json:"tolerations"`
}

// daemonTolerations are those that the DaemonSet controller adds, as far as they matter on a node that can pull.
var daemonTolerations = []corev1.Toleration{
	{Key: corev1.TaintNodeUnschedulable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
	{Key: corev1.TaintNodeMemoryPressure, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
	{Key: corev1.TaintNodePIDPressure, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
}

// tolerations returns all that the workload's pods get.
func (w *Workload) tolerations(class Scheduling) []corev1.Toleration {
	if w.isDaemon {
		return slices.Concat(w.Spec.Tolerations, class.Tolerations, daemonTolerations)
	}
	return slices.Concat(w.Spec.Tolerations, class.Tolerations)
}

// nodesAmong returns the nodes that are to get the workload's images. It skips those that are cordoned or in trouble,
// unless there is no other. The workload's next pods would then start on one of those.
func (w *Workload) nodesAmong(all []Node, class Scheduling) []Node {
	var usable, usableLater []Node
	for _, node := range all {
		switch {
		case node.obstacle == "" && w.canRunOn(node, class):
			usable = append(usable, node)
		case w.canRunOn(node.withoutPassingTaints(), class):
			usableLater = append(usableLater, node)
		}
	}
	if len(usable) > 0 {
		return usable
	}
	return usableLater
}

// passingTaints are those that Kubernetes puts on a node that is cordoned or in trouble.
var passingTaints = sets.New(
	corev1.TaintNodeUnschedulable, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeNetworkUnavailable,
	corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
)

func (n Node) withoutPassingTaints() Node {
	n.taints = slices.DeleteFunc(slices.Clone(n.taints), func(t corev1.Taint) bool { return passingTaints.Has(t.Key) })
	return n
}

// canRunOn reports whether a pod of the workload could be put on a node, if that had room.
func (w *Workload) canRunOn(node Node, class Scheduling) bool {
	switch {
	case w.Spec.NodeName != "" && w.Spec.NodeName != node.name:
		return false
	case w.Spec.OS != nil && node.labels.Has(corev1.LabelOSStable) && node.labels[corev1.LabelOSStable] != string(w.Spec.OS.Name):
		return false
	case !hasLabels(node, w.Spec.NodeSelector), !hasLabels(node, class.NodeSelector):
		return false
	}
	return matchesAffinity(node, w.Spec.Affinity) && w.toleratesTaints(node, class)
}

func hasLabels(node Node, wanted labels.Set) bool {
	return labels.SelectorFromValidatedSet(wanted).Matches(node.labels)
}

func (w *Workload) toleratesTaints(node Node, class Scheduling) bool {
	tolerations := w.tolerations(class)
	for _, taint := range node.taints {
		// A pod that names its node does not go through the scheduler.
		repels := taint.Effect == corev1.TaintEffectNoExecute || taint.Effect == corev1.TaintEffectNoSchedule && w.Spec.NodeName == ""
		tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint, true) }
		if repels && !slices.ContainsFunc(tolerations, tolerates) {
			return false
		}
	}
	return true
}

func matchesAffinity(node Node, affinity *corev1.Affinity) bool {
	if affinity == nil || affinity.NodeAffinity == nil {
		return true
	}
	required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		return true
	}
	return slices.ContainsFunc(required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		isEmpty := len(term.MatchExpressions) == 0 && len(term.MatchFields) == 0
		return !isEmpty && matchesLabels(node, term.MatchExpressions) && matchesFields(node, term.MatchFields)
	})
}

var operators = map[corev1.NodeSelectorOperator]selection.Operator{
	corev1.NodeSelectorOpIn:           selection.In,
	corev1.NodeSelectorOpNotIn:        selection.NotIn,
	corev1.NodeSelectorOpExists:       selection.Exists,
	corev1.NodeSelectorOpDoesNotExist: selection.DoesNotExist,
	corev1.NodeSelectorOpGt:           selection.GreaterThan,
	corev1.NodeSelectorOpLt:           selection.LessThan,
}

func matchesLabels(node Node, expressions []corev1.NodeSelectorRequirement) bool {
	for _, e := range expressions {
		requirement, err := labels.NewRequirement(e.Key, operators[e.Operator], e.Values)
		if err != nil || !requirement.Matches(node.labels) {
			return false
		}
	}
	return true
}

// matchesFields knows the node's name, which is the only field that Kubernetes allows there.
func matchesFields(node Node, fields []corev1.NodeSelectorRequirement) bool {
	for _, f := range fields {
		isListed := slices.Contains(f.Values, node.name)
		if f.Key != metav1.ObjectNameField || isListed != (f.Operator == corev1.NodeSelectorOpIn) {
			return false
		}
	}
	return true
}
