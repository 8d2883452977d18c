package health

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

func parse(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	fields, err := manifest.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return &unstructured.Unstructured{Object: fields}
}

func healthOf(t *testing.T, text string) Health {
	t.Helper()
	live := parse(t, text)
	return Of(manifest.Key{Group: live.GroupVersionKind().Group, Kind: live.GetKind()}, live)
}

func TestOf(t *testing.T) {
	const (
		healthy     = towlinev1.ObjectState_OBJECT_STATE_HEALTHY
		progressing = towlinev1.ObjectState_OBJECT_STATE_PROGRESSING
		failed      = towlinev1.ObjectState_OBJECT_STATE_FAILED

		deployment = "apiVersion: apps/v1\nkind: Deployment\nspec: {replicas: 1, selector: {matchLabels: {app: web}}}\nstatus: "
		job        = "apiVersion: batch/v1\nkind: Job\nspec: {selector: {matchLabels: {job: once}}}\nstatus: "
		hookPod    = "apiVersion: v1\nkind: Pod\nmetadata: {annotations: {towline.io/hook: before}}\nstatus: "
	)
	for _, c := range []struct {
		name, live string
		want       Health
	}{
		{"a kind with no status", "{apiVersion: v1, kind: ConfigMap}", Health{State: healthy}},
		{
			"a Deployment that is ready",
			deployment + "{replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1, " +
				"conditions: [{type: Available, status: 'True'}]}",
			Health{State: healthy},
		},
		{
			"a Deployment with too few pods", deployment + "{}",
			Health{State: progressing, Reason: "NotReady", Message: "Replicas: 0/1", PodSelector: "app=web"},
		},
		{
			"a Deployment past its deadline",
			deployment + "{conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}",
			Health{State: failed, Reason: "Unhealthy", Message: "Progress deadline exceeded", PodSelector: "app=web"},
		},
		{
			"a status that cannot be read", "{apiVersion: example.com/v1, kind: Widget, status: {conditions: 7}}",
			Health{State: progressing, Reason: "NotReady", Message: "its status has an unusual form"},
		},
		{
			"a Job that has only started", job + "{startTime: '2026-01-01T00:00:00Z', conditions: [{type: Failed, status: 'False'}]}",
			Health{State: progressing, Reason: "NotReady", Message: "the Job has not completed yet", PodSelector: "job=once"},
		},
		{
			"a Job whose conditions cannot be read", job + "{conditions: 7}",
			Health{State: progressing, Reason: "NotReady", Message: "the Job has not completed yet", PodSelector: "job=once"},
		},
		{
			"a Job that has completed", job + "{conditions: [{type: Complete, status: 'True'}]}",
			Health{State: healthy, Outcome: statev1.Outcome_OUTCOME_SUCCEEDED},
		},
		{
			"a Job that has failed", job + "{conditions: [{type: Failed, status: 'True', message: gave up}]}",
			Health{State: failed, Reason: "Unhealthy", Message: "gave up", Outcome: statev1.Outcome_OUTCOME_FAILED, PodSelector: "job=once"},
		},
		{
			"a hook that is ready, and still runs", hookPod + "{phase: Running, conditions: [{type: Ready, status: 'True'}]}",
			Health{State: progressing, Reason: "NotReady", Message: "the Pod has not completed yet"},
		},
		{"a hook that has succeeded", hookPod + "{phase: Succeeded}", Health{State: healthy, Outcome: statev1.Outcome_OUTCOME_SUCCEEDED}},
		{
			"a hook that has failed", hookPod + "{phase: Failed}",
			Health{State: failed, Reason: "Unhealthy", Message: "the Pod failed", Outcome: statev1.Outcome_OUTCOME_FAILED},
		},
		{
			"a Pod that gives a cause",
			"{apiVersion: v1, kind: Pod, status: {phase: Pending, containerStatuses: [{state: {waiting: {reason: ErrImagePull}}}]}}",
			Health{State: progressing, Reason: "ErrImagePull", Message: "ErrImagePull"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := healthOf(t, c.live)
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("the health (-want +got):\n%s", diff)
			}
			if got.IsHealthy() != (c.want.State == healthy) || got.IsProgressing() != (c.want.State == progressing) {
				t.Errorf("IsHealthy is %t, and IsProgressing is %t", got.IsHealthy(), got.IsProgressing())
			}
		})
	}
}

func TestALongMessageIsClipped(t *testing.T) {
	message := strings.Repeat("x", 4*protocol.MaxMessage)
	got := healthOf(t, "{apiVersion: batch/v1, kind: Job, status: {conditions: [{type: Failed, status: 'True', message: "+message+"}]}}")
	if len(got.Message) == 0 || len(got.Message) > protocol.MaxMessage {
		t.Errorf("the message has %d bytes", len(got.Message))
	}
}

func TestPodCause(t *testing.T) {
	for _, c := range []struct {
		status string
		want   *Cause
	}{
		{"{phase: Running}", nil},
		{"{containerStatuses: 7}", nil},
		{"{containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]}", nil},
		{"{containerStatuses: [{state: {waiting: {reason: PodInitializing}}}]}", nil},
		{"{containerStatuses: [{state: {terminated: {exitCode: 0}}}]}", nil},
		{
			"{containerStatuses: [{state: {waiting: {reason: ImagePullBackOff, message: no such image}}}]}",
			&Cause{"ImagePullBackOff", "ImagePullBackOff: no such image"},
		},
		{
			"{containerStatuses: [{name: main, state: {terminated: {exitCode: 3, message: the password is hunter2}}}]}",
			&Cause{"Error", "Error: the container main exited with 3"},
		},
		{
			"{initContainerStatuses: [{name: init, state: {terminated: {exitCode: 137, reason: OOMKilled}}}], " +
				"containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]}",
			&Cause{"OOMKilled", "OOMKilled: the container init exited with 137"},
		},
		{
			"{conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable, message: no node fits}]}",
			&Cause{"Unschedulable", "Unschedulable: no node fits"},
		},
	} {
		if got := PodCause(parse(t, "status: "+c.status)); !cmp.Equal(got, c.want) {
			t.Errorf("%s gives %v, want %v", c.status, got, c.want)
		}
	}
}

func TestFirstCauseSkipsPodsThatAreWellOrOnTheirWayOut(t *testing.T) {
	const failing = "status: {containerStatuses: [{state: {waiting: {reason: ErrImagePull}}}]}"
	pods := []unstructured.Unstructured{
		*parse(t, "{metadata: {name: well}}"),
		*parse(t, "{metadata: {name: old, deletionTimestamp: '2026-01-01T00:00:00Z'}, "+failing+"}"),
		*parse(t, "{metadata: {name: new}, "+failing+"}"),
	}
	if got, want := FirstCause(pods), (&Cause{"ErrImagePull", "pod new: ErrImagePull"}); !cmp.Equal(got, want) {
		t.Errorf("the cause is %v, want %v", got, want)
	}
	if got := FirstCause(pods[:2]); got != nil {
		t.Errorf("without the new pod the cause is %v", got)
	}
}

func TestPodSelector(t *testing.T) {
	for selector, want := range map[string]string{
		"{matchLabels: {a: b}, matchExpressions: [{key: c, operator: Exists}]}": "a=b,c",
		"{matchExpressions: [{key: c, operator: Resembles}]}":                   "",
		"{matchLabels: 7}": "",
	} {
		if got := PodSelector(parse(t, "spec: {selector: "+selector+"}")); got != want {
			t.Errorf("%s gives %q, want %q", selector, got, want)
		}
	}
}

func TestWhetherAPodIsReadyOrHasEnded(t *testing.T) {
	for _, c := range []struct {
		status       string
		ready, ended bool
	}{
		{"{phase: Running, conditions: [{type: Ready, status: 'True'}]}", true, false},
		{"{phase: Running, conditions: [{type: Ready, status: 'False'}, {type: Initialized, status: 'True'}]}", false, false},
		{"{phase: Failed}", false, true},
		{"{phase: Succeeded}", false, true},
	} {
		pod := parse(t, "status: "+c.status)
		if PodIsReady(pod) != c.ready || PodHasEnded(pod) != c.ended {
			t.Errorf("with %s, ready is %t and ended is %t", c.status, PodIsReady(pod), PodHasEnded(pod))
		}
	}
}

func TestPodsAreReadTwoSecondsAfterAWorkloadWasFirstUnhealthy(t *testing.T) {
	var d Diagnosis
	start := time.Unix(1e9, 0)
	for _, later := range []time.Duration{0, time.Second, time.Hour} {
		if got := d.Unhealthy(start.Add(later)).Sub(start); got != 2*time.Second {
			t.Errorf("after %s, the pods are to be read %s after the start", later, got)
		}
	}
}
