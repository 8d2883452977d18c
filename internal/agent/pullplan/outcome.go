package pullplan

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// sandboxTime is how long a pod may take to come to its pull, before its events are asked why.
const sandboxTime = time.Minute

// Outcome is what has become of one try at a pull. The zero value is that of one which goes on, however slowly.
type Outcome struct {
	Pulled bool
	// Cause is why it has failed, if it has.
	Cause string
	// Definite says that waiting will not help: the registry has answered, and said no.
	Definite bool
}

// Ended reports whether the try is over.
func (o Outcome) Ended() bool { return o.Pulled || o.Cause != "" }

var (
	// afterPull and failedPull have the reasons that the kubelet gives for a container that waits.
	afterPull  = []string{"CreateContainerConfigError", "CreateContainerError", "RunContainerError", "CrashLoopBackOff"}
	failedPull = []string{
		"ErrImagePull", "ImagePullBackOff", "ImageInspectError", "InvalidImageName", "RegistryUnavailable", "SignatureValidationFailed",
	}

	// refusal matches what containerd, CRI-O and Docker say of a registry's refusal. The kubelet has no reason for it.
	refusal = regexp.MustCompile(`(?i)not found|(manifest|name) unknown|unauthorized|access denied|denied:|403 forbidden|` +
		`no basic auth|authorization failed|authentication required|no match for platform|no matching manifest|no image found|` +
		`InvalidImageName|SignatureValidationFailed`)
	// bareBackOff matches the message of a kubelet that no longer says what it backs off from.
	bareBackOff = regexp.MustCompile(`^(Back-off pulling image "[^"]*")?$`)
)

// NeedsEvents reports whether a pod's events may say what its status does not.
func NeedsEvents(pod *corev1.Pod, now time.Time) bool {
	if waiting := stateOf(pod).Waiting; waiting != nil && waiting.Reason == "ImagePullBackOff" {
		return bareBackOff.MatchString(waiting.Message)
	}
	return !OutcomeOf(pod, nil).Ended() && now.Sub(pod.CreationTimestamp.Time) > sandboxTime
}

// OutcomeOf returns how a pre-pull's pod has ended. events are its own, if [NeedsEvents] asks for them.
func OutcomeOf(pod *corev1.Pod, events []corev1.Event) Outcome {
	state := stateOf(pod)
	switch {
	case state.Running != nil, state.Terminated != nil && state.Terminated.Reason != "ContainerStatusUnknown":
		return Outcome{Pulled: true}
	case state.Waiting != nil && slices.Contains(afterPull, state.Waiting.Reason):
		return Outcome{Pulled: true}
	case pod.Status.Phase == corev1.PodFailed:
		return Outcome{Cause: "the node did not run the pod: " + cmp.Or(pod.Status.Message, pod.Status.Reason, "it gave no reason")}
	case state.Waiting != nil && slices.Contains(failedPull, state.Waiting.Reason):
		return failureOf(state.Waiting, events)
	}
	for _, added := range pod.Status.InitContainerStatuses {
		if w := added.State.Waiting; w != nil && slices.Contains(slices.Concat(afterPull, failedPull), w.Reason) {
			why := cmp.Or(w.Message, w.Reason)
			return Outcome{Cause: "the container " + added.Name + ", which was added to its pod, cannot start: " + why}
		}
	}
	// In its status, a pod that cannot get a network looks like one that pulls.
	if cause := eventMessage(events, "FailedCreatePodSandBox", "NetworkNotReady"); cause != "" && eventMessage(events, "Pulling") == "" {
		return Outcome{Cause: cause}
	}
	return Outcome{}
}

func failureOf(waiting *corev1.ContainerStateWaiting, events []corev1.Event) Outcome {
	message := waiting.Message
	if bareBackOff.MatchString(message) {
		at := slices.IndexFunc(events, func(e corev1.Event) bool { return strings.HasPrefix(e.Message, "Failed to pull image") })
		if at < 0 {
			return Outcome{Cause: waiting.Reason, Definite: true} // Nothing says that it will pass.
		}
		message = events[at].Message
	}
	return Outcome{Cause: withoutPreamble(message), Definite: refusal.MatchString(waiting.Reason + " " + message)}
}

// preamble matches the parts of a pull's error that only name the image again.
var preamble = regexp.MustCompile(`(?i)(Back-off pulling image|failed to (pull( and unpack)? image|resolve reference)) "[^"]*": |` +
	`ErrImagePull: |rpc error: code = \w+ desc = `)

func withoutPreamble(message string) string {
	return cmp.Or(preamble.ReplaceAllString(message, ""), message)
}

func stateOf(pod *corev1.Pod) corev1.ContainerState {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

// eventMessage returns the message of the last event that has one of some reasons, or "".
func eventMessage(events []corev1.Event, reasons ...string) string {
	for _, event := range slices.Backward(events) {
		if slices.Contains(reasons, event.Reason) {
			return event.Message
		}
	}
	return ""
}
