package pullplan

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/towline-io/towline/test/expect"
)

func TestWhatAPodSaysOfItsPull(t *testing.T) {
	state := func(state string) string { return "containerStatuses: [{name: pull, state: {" + state + "}}]" }
	waiting := func(reason, message string) string {
		return state(fmt.Sprintf("waiting: {reason: %s, message: %q}", reason, message))
	}
	injected := func(reason string) string {
		mesh := "{name: mesh, state: {waiting: {message: why, reason: " + reason + "}}}"
		return waiting("PodInitializing", "") + ", initContainerStatuses: [" + mesh + "]"
	}
	const (
		prefix  = `rpc error: code = Unknown desc = failed to pull and unpack image "web:2": failed to resolve reference "web:2": `
		backOff = `Back-off pulling image "web:2"`
		refused = "failed to authorize: dial tcp 10.0.0.1:443: connect: connection refused"
	)
	noNetwork := corev1.Event{Reason: "FailedCreatePodSandBox", Message: "no address is free"}
	pulled := Outcome{Pulled: true}
	for _, test := range []struct {
		status string
		events []corev1.Event
		want   Outcome
	}{
		{"phase: Pending", nil, Outcome{}},
		{waiting("ContainerCreating", ""), nil, Outcome{}},
		{waiting("ContainerCreating", ""), []corev1.Event{noNetwork}, Outcome{Cause: "no address is free"}},
		{waiting("ContainerCreating", ""), []corev1.Event{noNetwork, {Reason: "Pulling", Message: "Pulling image"}}, Outcome{}},
		{injected("PodInitializing"), nil, Outcome{}},
		{injected("CreateContainerConfigError"), nil, Outcome{Cause: "the container mesh, which was added to its pod, cannot start: why"}},
		{"phase: Failed, " + state("terminated: {reason: StartError}"), nil, pulled},
		{waiting("CreateContainerConfigError", "image will run as root"), nil, pulled},
		{
			"phase: Failed, reason: Evicted, " + state("terminated: {reason: ContainerStatusUnknown}"),
			nil, Outcome{Cause: "the node did not run the pod: Evicted"},
		},
		{waiting("ErrImagePull", prefix+"web:2: not found"), nil, Outcome{Cause: "web:2: not found", Definite: true}},
		{waiting("ErrImagePull", prefix+"401 Unauthorized"), nil, Outcome{Cause: "401 Unauthorized", Definite: true}},
		{waiting("ErrImagePull", prefix+"429 Too Many Requests"), nil, Outcome{Cause: "429 Too Many Requests"}},
		{waiting("InvalidImageName", "must be lowercase"), nil, Outcome{Cause: "must be lowercase", Definite: true}},
		{waiting("ImagePullBackOff", backOff+": ErrImagePull: "+prefix+refused), nil, Outcome{Cause: refused}},
		{waiting("ImagePullBackOff", backOff), []corev1.Event{{Message: `Failed to pull image "web:2": ` + refused}}, Outcome{Cause: refused}},
		{waiting("ImagePullBackOff", backOff), nil, Outcome{Cause: "ImagePullBackOff", Definite: true}},
	} {
		pod := decode[corev1.Pod](t, "{status: {"+test.status+"}}")
		pod.CreationTimestamp = metav1.NewTime(start)
		expect.Equal(t, "the outcome of "+test.status, OutcomeOf(pod, test.events), test.want)
		if test.events != nil {
			expect.Equal(t, "it needs events after an hour: "+test.status, NeedsEvents(pod, start.Add(time.Hour)), true)
		}
	}
	young := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(start)}}
	expect.Equal(t, "a new pod needs events", NeedsEvents(young, start.Add(time.Second)), false)
}
