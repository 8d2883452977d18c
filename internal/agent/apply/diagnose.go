package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/towline-io/towline/internal/protocol"
)

const (
	// diagnosisDelay spares the API server the question for a workload that is soon healthy.
	diagnosisDelay = 2 * time.Second
	// sampledPods bounds what is read of a large workload.
	sampledPods = 20
)

var pods = schema.GroupVersionResource{Version: "v1", Resource: "pods"}

// diagnose asks the pods of the first few unhealthy workloads what is wrong, since a Deployment only
// says that too few are ready. Pods are not watched, so it asks again as often as a retry is made.
func (p *pass) diagnose(ctx context.Context) {
	var patients []*object
	for _, o := range p.objects {
		if seen, _ := p.applier.live.get(o.key); seen.pods == "" || seen.gone || !p.applied(o) {
			o.ailing, o.cause = time.Time{}, nil
			continue
		}
		o.ailing, p.again = cmp.Or(o.ailing, p.started), true
		if p.callAt(o.ailing.Add(diagnosisDelay)); p.due && p.started.Sub(o.ailing) >= diagnosisDelay && len(patients) < protocol.MaxProblems {
			patients = append(patients, o)
		}
	}
	inParallel(patients, func(_ int, o *object) { o.cause = p.askPods(ctx, o) })
}

func (p *pass) askPods(ctx context.Context, o *object) *problem {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	seen, _ := p.applier.live.get(o.key)
	// Among many that run, a sample would miss the one new pod that cannot start.
	for _, phase := range []string{"status.phase=Pending", "status.phase!=Pending,status.phase!=Succeeded"} {
		list, err := p.client(pods, o.key).List(ctx, metav1.ListOptions{LabelSelector: seen.pods, FieldSelector: phase, Limit: sampledPods})
		if err != nil {
			return o.cause
		}
		for _, pod := range list.Items {
			if cause := podTrouble(&pod); cause != nil && pod.GetDeletionTimestamp() == nil {
				cause.message = "pod " + pod.GetName() + ": " + cause.message
				return cause
			}
		}
	}
	return nil
}

func podSelector(workload *unstructured.Unstructured) string {
	var spec metav1.LabelSelector
	fields, _, _ := unstructured.NestedMap(workload.Object, "spec", "selector")
	if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &spec) != nil {
		return ""
	}
	selector, err := metav1.LabelSelectorAsSelector(&spec)
	if err != nil {
		return ""
	}
	return selector.String()
}

// podTrouble returns what keeps a pod from running, if it says. What a container wrote as it ended
// is left out, since that may hold anything.
func podTrouble(pod *unstructured.Unstructured) *problem {
	var state corev1.PodStatus
	fields, _, _ := unstructured.NestedMap(pod.Object, "status")
	if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &state) != nil {
		return nil
	}
	trouble := func(reason, detail string) *problem {
		return &problem{reason: reason, message: strings.TrimSuffix(reason+": "+detail, ": ")}
	}
	for _, c := range slices.Concat(state.InitContainerStatuses, state.ContainerStatuses) {
		if w := c.State.Waiting; w != nil && w.Reason != "" && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
			return trouble(w.Reason, w.Message)
		}
		if t := c.State.Terminated; t != nil && t.ExitCode != 0 {
			return trouble(cmp.Or(t.Reason, "Error"), fmt.Sprintf("the container %s exited with %d", c.Name, t.ExitCode))
		}
	}
	for _, c := range state.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason != "" {
			return trouble(c.Reason, c.Message)
		}
	}
	return nil
}
