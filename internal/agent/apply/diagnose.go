package apply

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/towline-io/towline/internal/agent/health"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/protocol"
)

const (
	// sampledPods bounds what is read of a large workload.
	sampledPods = 20
	// diagnosisTimeout keeps a slow list of pods from delaying the report.
	diagnosisTimeout = 10 * time.Second
)

// podSamples are field selectors. Among many pods that run, a single sample would miss the one new pod that cannot start.
var podSamples = []string{"status.phase=Pending", "status.phase!=Pending,status.phase!=Succeeded"}

// diagnose asks the pods of the first few unhealthy workloads what is wrong, since a Deployment only
// says that too few are ready. Pods are not watched, so it asks again as often as a retry is made.
func (r *reconcile) diagnose(ctx context.Context) {
	now := r.next.started
	var workloads []*object
	for _, o := range r.w.objects {
		if !r.facts(o).NeedsDiagnosis() {
			o.Diagnosis = health.Diagnosis{}
			continue
		}
		readAt := o.Diagnosis.Unhealthy(now)
		r.next.wakeAt(readAt)
		r.next.retry = true
		if r.conditions.RetryDue && !now.Before(readAt) && len(workloads) < protocol.MaxProblems {
			workloads = append(workloads, o)
		}
	}
	inParallel(workloads, func(_ int, o *object) {
		// After an error, the last cause is still the best guess.
		if cause, err := findCause(ctx, r.cluster, o); err == nil {
			o.Diagnosis.Cause = cause
		}
	})
}

// findCause returns what keeps some pod of a workload from running, or nil if none of those that it reads says.
func findCause(ctx context.Context, cluster *kube.Client, workload *object) (*health.Cause, error) {
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	selector := cluster.Cache.Get(workload.Key).PodSelector
	for _, sample := range podSamples {
		options := metav1.ListOptions{LabelSelector: selector, FieldSelector: sample, Limit: sampledPods}
		pods, err := cluster.ListPods(ctx, workload.Key.Namespace, options)
		if err != nil {
			return nil, err
		}
		if cause := health.FirstCause(pods); cause != nil {
			return cause, nil
		}
	}
	return nil, nil
}
