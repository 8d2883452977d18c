package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

func parse(t *testing.T, source string) *unstructured.Unstructured {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(source))
	if err != nil {
		t.Fatal(err)
	}
	fields, err := manifest.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return &unstructured.Unstructured{Object: fields}
}

func healthOf(t *testing.T, source string) Health {
	t.Helper()
	live := parse(t, source)
	return Of(manifest.Key{Group: live.GroupVersionKind().Group, Kind: live.GetKind()}, live)
}

// now is noon. The times in the tables are on the same day.
var now = time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)

// inWords returns a health as "Progressing NotReady: message", with the outcome and with where a cause may be found.
func inWords(h Health) string {
	words := joinParts(strings.TrimSpace(text.Title(h.State)+" "+h.Reason), h.Message)
	if h.Outcome != statev1.Outcome_OUTCOME_UNSPECIFIED {
		words += " [" + text.Word(h.Outcome) + "]"
	}
	if h.PodSelector != "" {
		words += " [pods " + h.PodSelector + "]"
	}
	if h.HasEvents {
		words += " [events]"
	}
	return words
}

// checkTable judges objects of one kind. Each row has an object's fields, and then its health at noon.
func checkTable(t *testing.T, apiVersion, kind string, rows [][2]string) {
	t.Helper()
	for _, row := range rows {
		h := healthOf(t, fmt.Sprintf("{apiVersion: %s, kind: %s, %s}", apiVersion, kind, row[0]))
		if got := inWords(h.At(now)); got != row[1] {
			t.Errorf("a %s with %s\n  is   %s\n  want %s", kind, row[0], got, row[1])
		}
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
		{"{reason: Evicted, message: no memory}", &Cause{"Evicted", "Evicted: no memory"}},
		{
			"{conditions: [{type: Ready, status: 'False', reason: ReadinessGatesNotReady, message: no target}]}",
			&Cause{"ReadinessGatesNotReady", "ReadinessGatesNotReady: no target"},
		},
		{
			"{containerStatuses: [{name: a, state: {waiting: {reason: CrashLoopBackOff}}, " +
				"lastState: {terminated: {exitCode: 137, reason: OOMKilled, message: hunter2}}}]}",
			&Cause{"CrashLoopBackOff", "CrashLoopBackOff: the container a exited with 137 (OOMKilled)"},
		},
		{
			"{containerStatuses: [{name: a, state: {waiting: {reason: PostStartHookError, message: hunter2}}}]}",
			&Cause{"PostStartHookError", "PostStartHookError: the postStart hook of the container a failed"},
		},
	} {
		if got := PodCause(parse(t, "status: "+c.status)); !cmp.Equal(got, c.want) {
			t.Errorf("%s gives %v, want %v", c.status, got, c.want)
		}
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
