package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/towline-io/towline/internal/manifest"
)

var web = manifest.Key{Group: "apps", Kind: "Deployment", Name: "web"}

// restartedContainer returns the status of a container that ran from one time to another, and has run since a third.
func restartedContainer(from, to, since string) string {
	const format = "{name: a, state: {running: {startedAt: '2026-03-02T%[3]sZ'}}, " +
		"lastState: {terminated: {exitCode: 1, reason: Error, startedAt: '2026-03-02T%[1]sZ', finishedAt: '2026-03-02T%[2]sZ'}}}"
	return fmt.Sprintf(format, from, to, since)
}

// podOf returns a pod of a Deployment. Further metadata may follow its name.
func podOf(t *testing.T, deployment, name, status string) unstructured.Unstructured {
	t.Helper()
	const format = "{metadata: {labels: {pod-template-hash: abc}, ownerReferences: [{kind: ReplicaSet, name: %s-abc}], " +
		"name: %s}, status: {%s}}"
	return *parse(t, fmt.Sprintf(format, deployment, name, status))
}

func TestHowLongAContainerMustRunAfterACrash(t *testing.T) {
	short := restartedContainer("11:59:40", "11:59:43", "11:59:50")
	for _, c := range []struct {
		name, container string
		left            time.Duration
	}{
		{"no crash", "{state: {running: {}}}", 0},
		{"after three seconds", short, 50 * time.Second},
		{"after three seconds, long ago", restartedContainer("11:00:00", "11:00:03", "11:00:10"), 0},
		{"after two minutes", restartedContainer("11:57:00", "11:59:00", "11:59:00"), 3 * time.Minute},
		{"after nine minutes", restartedContainer("11:50:00", "11:59:00", "11:59:00"), 9 * time.Minute},
		{"after an hour", restartedContainer("10:59:00", "11:59:00", "11:59:50"), 0},
		{"with its node", strings.Replace(short, "Error", "Unknown", 1), 0},
		{"before it could start", strings.Replace(short, "2026-03-02T11:59:40", "1970-01-01T00:00:00", 1), 50 * time.Second},
		{"and still waiting", strings.Replace(short, "running", "waiting", 1), 43 * time.Second},
		{"and completed since", strings.Replace(short, "running: {", "terminated: {exitCode: 0, ", 1), 0},
	} {
		pods := []unstructured.Unstructured{podOf(t, "web", "p", "containerStatuses: ["+c.container+"]")}
		finding := CrashFinding(web, pods, now)
		left := max(finding.Expires.Sub(now), 0)
		if left != c.left || (finding.Crash != nil) != (c.left > 0) {
			t.Errorf("%s: %s are left, want %s; the cause is %v", c.name, left, c.left, finding.Crash)
		}
	}
}

func TestAWorkloadIsHealthyOnlyOnceItsPodsHaveBeenRead(t *testing.T) {
	h := healthOf(t, "{apiVersion: apps/v1, kind: ReplicaSet, "+workload("replicas: 1", "replicas: 1, availableReplicas: 1")+"}")
	crashed := "containerStatuses: [" + restartedContainer("11:59:40", "11:59:43", "11:59:50") + "]"
	of := func(deployment string) Finding {
		return CrashFinding(web, []unstructured.Unstructured{podOf(t, deployment, "p", crashed)}, now)
	}
	for _, c := range []struct {
		finding    Finding
		want       string
		now, later bool
	}{
		{Finding{}, "Progressing NotReady: the agent has yet to look at its pods", true, true},
		{of("web-admin"), running, false, false},
		{of("web"), "Progressing Restarted: pod p: the container a exited with 1 after 3s", false, true},
	} {
		if got := inWords(h.With(c.finding)); !strings.HasPrefix(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
		if h.NeedsFinding(c.finding, now) != c.now || h.NeedsFinding(c.finding, now.Add(time.Hour)) != c.later {
			t.Errorf("with %s, the pods are not read when they should be, or the reverse", c.want)
		}
	}
}

func TestAClaimMayWaitForItsFirstPod(t *testing.T) {
	const claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {annotations: {%s}}, spec: {storageClassName: a}}"
	late := ClassFinding(parse(t, "volumeBindingMode: WaitForFirstConsumer"), now)
	for _, c := range []struct {
		name, annotations string
		finding           Finding
		healthy, again    bool
	}{
		{"no pod needs it", "", late, true, false},
		{"a pod needs it", "volume.kubernetes.io/selected-node: n", late, false, false},
		{"its class binds at once", "", ClassFinding(parse(t, "volumeBindingMode: Immediate"), now), false, false},
		{"its class is missing", "", ClassFinding(nil, now), false, true},
	} {
		h := healthOf(t, fmt.Sprintf(claim, c.annotations))
		healthy, again := h.With(c.finding).IsHealthy(), h.NeedsFinding(c.finding, now.Add(time.Hour))
		if healthy != c.healthy || again != c.again {
			t.Errorf("%s: healthy is %t, and its class is read again is %t", c.name, healthy, again)
		}
	}
}
