package pullplan

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/test/expect"
)

var (
	start       = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	worked      = Outcome{Pulled: true}
	notFound    = Outcome{Cause: "not found", Definite: true}
	unreachable = Outcome{Cause: "connection refused"}
)

// run drives a pre-pull as package prepull does.
type run struct {
	*Progress
	now  time.Time
	pods map[types.NamespacedName]Outcome
}

func newRun(t *testing.T, r *Revision, nodes ...string) *run {
	t.Helper()
	p := NewProgress(r)
	expect.Equal(t, "the first status", p.Status(), Checking)
	p.Plan(clusterOf(t, r, nodes...))
	return &run{Progress: p, now: start, pods: map[types.NamespacedName]Outcome{}}
}

// launch starts what is next, after waiting for it if nothing is due. It returns the nodes.
func (r *run) launch() string {
	pulls, retryAt := r.Next(0, r.now)
	if len(pulls) == 0 && !retryAt.IsZero() {
		r.now = retryAt
		pulls, _ = r.Next(0, r.now)
	}
	for _, pull := range pulls {
		r.Record(pull.Pod, Outcome{}, r.now)
		r.pods[pull.Pod] = Outcome{}
	}
	return nodesOf(pulls)
}

// end has all pods end in one way.
func (r *run) end(outcome Outcome) {
	for pod := range r.pods {
		r.pods[pod] = outcome
	}
	for _, pod := range r.Observe(r.pods, r.now) {
		delete(r.pods, pod)
	}
}

func TestAFewPullAtOnceHoweverLongTheyTake(t *testing.T) {
	r := newRun(t, revisionOf(t, deployment(web)), node("a"), node("b"), node("c"), node("d"))
	beside, _ := r.Next(10, start)
	expect.Equal(t, "the pulls beside many others", nodesOf(beside), "a")
	expect.Equal(t, "the first pulls", r.launch(), "a b c")
	r.now = r.now.Add(24 * time.Hour)
	r.end(Outcome{})
	expect.Equal(t, "further pulls", r.launch(), "")
	expect.Equal(t, "the status after a day", r.Status(), Status{Total: 4, Message: "pulling web:2 on the node a"})
	r.end(worked)
	expect.Equal(t, "the last pull", r.launch(), "d")
	expect.Equal(t, "the status", r.Status(), Status{Total: 4, Pulled: 3, Message: "pulling web:2 on the node d"})
	r.end(worked)
	expect.Equal(t, "the last status", r.Status(), Status{Done: true, Total: 4, Pulled: 4})
	expect.Equal(t, "the pods that are left", len(r.pods), 0)
}

func TestAMissingImageFailsSoonAndRecovers(t *testing.T) {
	r := newRun(t, revisionOf(t, deployment(web+", imagePullSecrets: [{name: login}]")), node("a"), node("b"), node("c"), node("d"))
	r.launch()
	r.end(notFound)
	expect.Equal(t, "it has failed after one try", r.Status().Failed, false)
	expect.Equal(t, "the nodes that try again", r.launch(), "a b c")
	r.end(notFound)
	const want = "cannot pull web:2 on the node a (the pull secret login is neither in the cluster nor in the revision): not found"
	expect.Equal(t, "the status", r.Status(), Status{Failed: true, Total: 4, Message: want})
	for range 100 {
		before := r.now
		r.launch()
		expect.Equal(t, "it has failed while it tries again", r.Status().Failed, true)
		expect.Equal(t, "the wait is within its bounds", r.now.Sub(before) >= minRetry && r.now.Sub(before) <= maxRetry, true)
		r.end(unreachable)
	}
	r.launch()
	r.end(worked)
	expect.Equal(t, "it has failed once the image is there", r.Status().Failed, false)
	expect.Equal(t, "the node that was spared", r.launch(), "d")
}

func TestARegistryMayBeUnreachableForSomeMinutes(t *testing.T) {
	r := newRun(t, revisionOf(t, deployment(web)), node("a"))
	r.launch()
	r.end(unreachable)
	expect.Equal(t, "the message", r.Status().Message, "cannot pull web:2 on the node a yet: connection refused")
	for !r.Status().Failed {
		r.launch()
		r.end(unreachable)
	}
	expect.Equal(t, "the time until it fails", r.now.Sub(start), 4*time.Minute+35*time.Second)
}

func TestASlowPullThatBreaksOffIsNoFailure(t *testing.T) {
	r := newRun(t, revisionOf(t, deployment(web)), node("a"))
	for _, outcome := range []Outcome{{Cause: "unexpected EOF"}, {Cause: "401 Unauthorized", Definite: true}} {
		for range triesOtherwise {
			r.launch()
			r.now = r.now.Add(time.Hour)
			r.end(outcome)
		}
		expect.Equal(t, "the status", r.Status(), Status{Total: 1, Message: "cannot pull web:2 on the node a yet: " + outcome.Cause})
	}
	for range triesIfDefinite {
		r.launch()
		r.end(notFound)
	}
	expect.Equal(t, "it has failed after quick refusals", r.Status().Failed, true)
	r.launch()
	r.now = r.now.Add(time.Hour)
	r.end(Outcome{})
	expect.Equal(t, "the status once data comes again", r.Status(), Status{Total: 1, Message: "pulling web:2 on the node a"})
}

func TestAWorkloadWaitsForItsOnlyNode(t *testing.T) {
	const taint = "{metadata: {name: a}, spec: {taints: [{key: node.kubernetes.io/%s, effect: NoSchedule}]}, status: {conditions: [%s]}}"
	const full = "{type: Ready, status: 'True'}, {type: DiskPressure, status: 'True'}"
	revision := revisionOf(t, deployment(web))
	for want, only := range map[string]string{
		"the node is not ready":     fmt.Sprintf(taint, "not-ready", "{type: Ready, status: 'False'}"),
		"the node is short of disk": fmt.Sprintf(taint, "disk-pressure", full),
		"":                          "{metadata: {name: a}, spec: {unschedulable: true}}",
	} {
		r := newRun(t, revision, only)
		expect.Equal(t, "it is done with the node "+only, r.Status().Done, false)
		pulls, _ := r.Next(0, start)
		expect.Equal(t, "the nodes", nodesOf(pulls), "a")
		expect.Equal(t, "the obstacle", joined(pulls, func(p Pull) string { return p.Obstacle }), want)
	}
}

func TestAPullGoesOnUnderANewStamp(t *testing.T) {
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: login}, type: kubernetes.io/dockercfg, stringData: {k: v}}"
	objects := []string{secret, deployment(web + ", imagePullSecrets: [{name: login}]")}
	r := newRun(t, revisionOf(t, objects...), node("a"))
	r.launch()

	next := revisionOf(t, objects...)
	next.Assignment.Stamp = &agentv1.Stamp{Counter: 2}
	r.Progress = NewProgress(next)
	r.Plan(clusterOf(t, next, node("a")))
	r.end(Outcome{})
	expect.Equal(t, "the pods that go on", len(r.pods), 1)
}

const unusedWeb = "{apiVersion: v1, kind: PodTemplate, metadata: {name: a}, template: {spec: {" + web + "}}}"

func TestAnImageThatNoPodMayNeedIsNotTriedOnEveryNode(t *testing.T) {
	r := newRun(t, revisionOf(t, unusedWeb), node("a"), node("b"), node("c"), node("d"))
	for range triesOtherwise {
		r.launch()
		r.end(unreachable)
	}
	expect.Equal(t, "it is done", r.Status().Done, true)
}

func TestAnImageThatNoPodMayNeedFailsNothing(t *testing.T) {
	r := newRun(t, revisionOf(t, unusedWeb), node("a"))
	for range triesIfDefinite {
		r.launch()
		r.end(notFound)
	}
	expect.Equal(t, "the status", r.Status(), Status{Done: true, Total: 1, Message: "could not pull web:2, which no pod may need"})
}

const nodeWithWeb = "{metadata: {name: has}, status: {images: [{names: ['docker.io/library/web:2']}]}}"

func TestWhatANodeListsIsPulledOnlyToCheckCredentials(t *testing.T) {
	expect.Equal(t, "the pulls of a public image", newRun(t, revisionOf(t, deployment(web)), nodeWithWeb, node("a")).launch(), "a")

	private := holding(t, deployment(web+", imagePullSecrets: [{name: login}]"))
	for want, current := range map[string]decide.Current{"has": {}, "": private} {
		r, err := Read(private, current)
		expect.NoError(t, err)
		c := clusterOf(t, r, nodeWithWeb)
		c.Secrets[inShop("login")] = &corev1.Secret{}
		run := newRun(t, r)
		run.Plan(c)
		expect.Equal(t, "the pulls of a private image", run.launch(), want)
		run.end(worked)
		run.Recheck()
		run.Plan(c)
		expect.Equal(t, "it is done after a recheck", run.Status().Done, true)
	}
}

func TestARecheckFindsLostImagesAndNewNodes(t *testing.T) {
	revision := revisionOf(t, deployment(web))
	r := newRun(t, revision, node("has"), node("lost"))
	r.launch()
	r.end(worked)
	r.Recheck()
	r.Plan(clusterOf(t, revision, nodeWithWeb, node("lost"), node("new")))
	expect.Equal(t, "the pulls", r.launch(), "lost new")
}

func TestPodsAndNodesThatGo(t *testing.T) {
	revision := revisionOf(t, deployment(web))
	r := newRun(t, revision, node("a"), node("b"))
	r.launch()

	// After a restart, the pods are taken over. That of a node which has gone is deleted.
	r.Progress = NewProgress(revision)
	r.Plan(clusterOf(t, revision, node("a")))
	r.end(Outcome{})
	expect.Equal(t, "the pods", len(r.pods), 1)
	expect.Equal(t, "further pulls", r.launch(), "")

	clear(r.pods)
	r.end(Outcome{})
	expect.Contains(t, r.Status().Message, "something has deleted the pod")
	expect.Equal(t, "the pull that starts again", r.launch(), "a")
}

func TestAClusterThatCannotBeReadIsNeverDone(t *testing.T) {
	r := newRun(t, revisionOf(t, deployment(web)))
	expect.Equal(t, "the retry", r.ClusterFailed(Outcome{Cause: "timeout"}, start), start.Add(minRetry))
	expect.Equal(t, "the status", r.Status(), Status{Message: "cannot pull the images: timeout"})
	r.ClusterAnswered()
	expect.Equal(t, "the status with no node", r.Status(), Status{Done: true})
}

func TestThePolicyAlwaysIsWarnedOf(t *testing.T) {
	r := newRun(t, revisionOf(t, deployment(`containers: [{image: a}, {image: 'b:latest'}, {image: 'c:1', imagePullPolicy: Always},
  {image: 'd:1'}, {image: 'e@sha256:abc'}, {image: f, imagePullPolicy: IfNotPresent}]`)))
	const want = "with imagePullPolicy Always, pods still need the registry for a, b:latest, c:1; set IfNotPresent"
	expect.Equal(t, "the message", r.Status().Message, want)
}

func TestAnAssignmentIsTakenOnlyOnceItsPullIsDone(t *testing.T) {
	take := decide.OfferAction{Verb: decide.Take}
	closed := &decide.Problem{Reason: protocol.ReasonWindow, Message: "closed", Deferred: true}
	wait := decide.OfferAction{Verb: decide.Decline, Problem: closed, WakeAt: start}
	describe := func(action decide.OfferAction) string {
		status := action.Problem.Status()
		failed := status.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_FAILED
		return fmt.Sprintln(action.Verb, failed, status.GetReason(), status.GetMessage(), status.GetPull().GetPulled())
	}
	done := Status{Done: true, Total: 2, Pulled: 2, Message: "mind"}
	expect.Equal(t, "done", done.Gate(take), take)
	expect.Equal(t, "done early", describe(done.Gate(wait)), "decline false "+protocol.ReasonWindow+" closed; mind 2\n")
	expect.Equal(t, "pulling", describe(Status{Total: 2, Pulled: 1, Message: "m"}.Gate(take)), "decline false PullingImages m 1\n")
	expect.Equal(t, "failed", describe(Status{Failed: true, Message: "m"}.Gate(wait)), "decline true PrePullFailed m 0\n")
	expect.Equal(t, "the alarm for the window", Checking.Gate(wait).WakeAt, start)
}
