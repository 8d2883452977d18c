package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/bed"
)

// awaitObject waits for an object of the distribution "app", such as "Pod/a", to be in a state with some words in its message.
func (s *site) awaitObject(object, state, want string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("%s to be %s %q", object, state, want), func() (*towlinev1.ObjectStatus, bool) {
		request := &towlinev1.ListObjectsRequest{Distribution: "app", Cluster: s.name}
		resp, _ := s.api.Distributions.ListObjects(s.t.Context(), request)
		for _, o := range resp.GetObjects() {
			if o.GetKind()+"/"+o.GetName() == object {
				return o, o.GetState().String() == "OBJECT_STATE_"+strings.ToUpper(state) && strings.Contains(o.GetMessage(), want)
			}
		}
		return nil, false
	})
}

// writeStatus stands in for a controller or a kubelet.
func (s *site) writeStatus(object, status string) {
	s.t.Helper()
	s.kubectl("", "patch", object, "--subresource=status", "--type=merge", "-p", "status: "+status)
}

// scheduledPod waits for the pod of a Deployment to get its node, and returns it as "pod/NAME".
func (s *site) scheduledPod(app string) string {
	s.t.Helper()
	return eventually(s.t, "a pod of "+app, func() (string, bool) {
		name := s.kubectl("", "get", "pods", "-l", "app="+app, "--field-selector", "spec.nodeName!=", "-o", "name")
		return name, name != ""
	})
}

// writeWarning makes an event as a kubelet does.
func (s *site) writeWarning(pod, reason, message string) {
	s.t.Helper()
	const format = "{apiVersion: v1, kind: Event, metadata: {generateName: e-}, type: Warning, reason: %s, message: %q, " +
		"lastTimestamp: %q, involvedObject: {kind: Pod, namespace: %s, name: %s, uid: %q}}"
	event := fmt.Sprintf(format, reason, message, ago(0), s.ns, strings.TrimPrefix(pod, "pod/"), s.uid(pod))
	s.kubectl("---\n"+event, "create", "-f", "-")
}

func ago(d time.Duration) string { return time.Now().Add(-d).UTC().Format(time.RFC3339) }

// podRunning returns the status of a pod whose one container has some states.
func podRunning(ready bool, states string) string {
	const format = "{phase: Running, conditions: [{type: Ready, status: %q}], " +
		"containerStatuses: [{name: main, image: a, imageID: a, restartCount: 1, ready: %t, %s}]}"
	return fmt.Sprintf(format, map[bool]string{true: "True", false: "False"}[ready], ready, states)
}

func onDeleteSet(name, image string) string {
	set := strings.Replace(deployment(name, image), "kind: Deployment", "kind: StatefulSet", 1)
	return strings.Replace(set, "spec: {selector", "spec: {updateStrategy: {type: OnDelete}, selector", 1)
}

// unservedBalancer is a Service that no load balancer of the test bed's gives an address.
const unservedBalancer = "{apiVersion: v1, kind: Service, metadata: {name: unserved}, " +
	"spec: {type: LoadBalancer, loadBalancerClass: example.com/none, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}}"

func TestWhatIsBrokenIsNotHealthyAndWhatWorksIs(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	withSpec := func(object, field string) string { return strings.Replace(object, "spec: {", "spec: {"+field+", ", 1) }
	sound := []string{
		withSpec(job("suspended", "job:1"), "suspend: true"),
		withSpec(deployment("paused", "web:1"), "paused: true"),
		withSpec(deployment("none", "web:1"), "replicas: 0"),
		onDeleteSet("on-delete", "db:1"),
		strings.Replace(deployment("daemon", "web:1"), "kind: Deployment", "kind: DaemonSet", 1),
		strings.Replace(deployment("replicas", "web:1"), "kind: Deployment", "kind: ReplicaSet", 1),
		"{apiVersion: v1, kind: Service, metadata: {name: served}, " +
			"spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}}",
		"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: " + s.ns + "}, " +
			"provisioner: example.com/none, volumeBindingMode: WaitForFirstConsumer}",
		withSpec(volumeClaim("ReadWriteOnce"), "storageClassName: "+s.ns),
	}
	s.ship("app --wait", sound...)

	sound[3] = onDeleteSet("on-delete", "db:2") // Its pod keeps the image that it has, as the strategy says.
	s.ship("app --wait", sound...)

	s.ship("app", append(sound, onDeleteSet("db", bed.ImageBroken), unservedBalancer,
		"{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {restartPolicy: Never, containers: [{name: main, image: failing}]}}")...)
	s.awaitObject("StatefulSet/db", "Progressing", "pod db-0: ImagePullBackOff")
	s.awaitObject("Service/unserved", "Progressing", "no load balancer has given it an address")
	s.awaitObject("Pod/once", "Failed", "the container main exited with 1")
}

func TestACustomResourceGoesByItsConventionsOrByARule(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	group := unique("g") + ".example.com"
	objects := []string{
		strings.Replace(widgetCRD(group), "storage: true,", "storage: true, subresources: {status: {}},", 1),
		"{apiVersion: " + group + "/v1, kind: Widget, metadata: {name: w}, spec: {size: 1}}",
		"{apiVersion: " + group + "/v1, kind: Widget, metadata: {name: silent}}",
		unservedBalancer,
	}
	widget := "widgets." + group + "/w"
	s.ship("app --wait=applied", objects...)
	s.writeStatus(widget, `{observedGeneration: "1", conditions: [{type: Degraded, status: "True", message: a disk is full}]}`)
	s.awaitObject("Widget/w", "Progressing", "Degraded is True: a disk is full")
	s.writeStatus(widget, `{phase: Starting, conditions: [{type: Degraded, status: "False"}]}`)
	s.awaitObject("Widget/w", "Healthy", "")

	const rules = `health:
- {kind: Widget, name: w, healthy: [{path: /status/phase, in: [Up]}], failed: [{path: /status/phase, in: [Error]}]}
- {kind: Service, ignore: true}`
	written := len(s.writes())
	s.towline("apply -f " + s.file("app", rules, objects...))
	s.awaitObject("Widget/w", "Progressing", "wants /status/phase to be Up, and /status/phase is Starting")
	s.writeStatus(widget, "{phase: Error}")
	s.awaitDelivery("app", s.name, failed, "/status/phase is Error")
	s.writeStatus(widget, "{phase: Up}")
	s.awaitDelivery("app", s.name, healthy, "") // The silent one is healthy after a short while.
	equal(t, "the number of writes for a change of rules", len(s.writes()), written)
	contains(t, s.towline("describe distribution app").Stdout, "Widget w: healthy if /status/phase is Up", "Service: healthy once applied")

	s.goOffline()
	s.writeStatus(widget, "{phase: Error}")
	s.comeBack()
	s.awaitDelivery("app", s.name, failed, "/status/phase is Error")

	bad := s.file("app", "health: [{kind: Widget, healthy: [{path: status, in: [Up]}]}]", objects...)
	s.refuses("", "apply -f "+bad, bad, "spec.health[0].healthy[0].path", "not a JSON pointer")
}

func TestTheCauseIsTheOneThatDescribeShows(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	objects := []string{deployment("probed", bed.ImageManual), deployment("mounting", bed.ImageManual)}
	s.ship("app --wait=applied", objects...)

	probed := s.scheduledPod("probed")
	s.writeStatus(probed, podRunning(false, "state: {running: {}}"))
	s.writeWarning(probed, "Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 503")
	s.writeWarning(s.scheduledPod("mounting"), "FailedMount", `MountVolume.SetUp failed for volume "tls" : secret "tls" not found`)

	// No controller of the test bed's works out a quota's status, and admission goes by that.
	s.kubectl("", "create", "quota", "few", "--hard", "pods=2")
	s.writeStatus("quota/few", `{hard: {pods: "2"}, used: {pods: "2"}}`)
	eventually(t, "the quota to count", func() (bed.Result, bool) {
		result := bed.Run(s.member.Kubectl(t.Context(), "-n", s.ns, "run", "a", "--image=a", "--dry-run=server"), "")
		return result, strings.Contains(result.Stderr, "exceeded quota")
	})
	s.ship("app", append(objects, deployment("web", "web:1"), onDeleteSet("db", "db:1"))...)

	s.awaitObject("Deployment/probed", "Progressing", "Readiness probe failed: HTTP probe failed with statuscode: 503")
	s.awaitObject("Deployment/mounting", "Progressing", `secret "tls" not found`)
	s.awaitObject("Deployment/web", "Progressing", "exceeded quota: few")
	s.awaitObject("StatefulSet/db", "Progressing", "exceeded quota: few")
}

func TestACrashLoopIsNotHealthyBetweenCrashes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait=applied", deployment("web", bed.ImageManual))
	pod := s.scheduledPod("web")
	s.writeStatus(pod, podRunning(true, "state: {running: {}}"))
	s.awaitDelivery("app", s.name, healthy, "")

	// crashed gives the pod a run that has ended some time ago, and one since then.
	crashed := func(ran, since time.Duration) {
		last := fmt.Sprintf("lastState: {terminated: {exitCode: 2, startedAt: %q, finishedAt: %q}}", ago(since+ran), ago(since))
		s.writeStatus(pod, podRunning(false, last+", state: {waiting: {reason: CrashLoopBackOff}}"))
		s.awaitDelivery("app", s.name, progressing, "CrashLoopBackOff: the container main exited with 2")
		s.writeStatus(pod, podRunning(true, last+fmt.Sprintf(", state: {running: {startedAt: %q}}", ago(since))))
	}
	crashed(6*time.Minute, 0)
	s.awaitDelivery("app", s.name, progressing, "counts as healthy once it has run for 10m")
	s.goOffline()
	s.comeBack()
	s.awaitObject("Deployment/web", "Progressing", "counts as healthy once")
	equal(t, "the number of times that it became healthy", s.events("Healthy"), 1)
	equal(t, "the number of warnings", s.events("NoLongerHealthy"), 1)

	crashed(3*time.Second, 55*time.Second) // Five seconds of its minute are left.
	s.awaitDelivery("app", s.name, healthy, "")
}

func TestWhatCanNeverPassHasFailed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	container := func(name, fields string) string {
		return strings.Replace(deployment(name, "web:1"), "{name: main,", "{name: main, "+fields+",", 1)
	}
	group := unique("g") + ".example.com"
	large := func(name string, size int) string {
		return fmt.Sprintf("{apiVersion: %s/v1, kind: Widget, metadata: {name: %s}, spec: {a: %s}}", group, name, strings.Repeat("x", size))
	}
	cases := []struct{ object, manifest, want string }{
		{
			"Deployment/memory", container("memory", "resources: {limits: {cpu: 0.5, memory: 512MB}}"),
			".spec.template.spec.containers[0].resources.limits.memory is not a quantity",
		},
		{
			"Deployment/port", container("port", "readinessProbe: {tcpSocket: {port: true}}"),
			".spec.template.spec.containers[0].readinessProbe.tcpSocket.port",
		},
		{"Deployment/half", strings.Replace(deployment("half", "web:1"), "spec: {", "spec: {replicas: 1.5, ", 1), ".spec.replicas"},
		{"ConfigMap/bytes", "{apiVersion: v1, kind: ConfigMap, metadata: {name: bytes}, binaryData: {a: '!'}}", ".binaryData.a"},
		{"Secret/plain", "{apiVersion: v1, kind: Secret, metadata: {name: plain}, data: {password: hunter2!}}", "data[password]"},
		{"Widget/large", large("large", 1_700_000), "it has 1.7 MB"},
		{"Widget/larger", large("larger", 2_500_000), "it has 2.5 MB"},
	}
	objects := []string{widgetCRD(group)}
	for _, c := range cases {
		objects = append(objects, c.manifest)
	}
	s.ship("app", objects...)
	for _, c := range cases {
		s.awaitObject(c.object, "Failed", c.want)
	}
	shown := s.towline("get objects --distribution app --cluster site").Stdout
	equal(t, "whether the Secret's value is shown", strings.Contains(shown, "hunter2"), false)
}

func TestTheAgentReadsPodsOnceAndEventsNeverWhileAllIsWell(t *testing.T) {
	long(t)
	t.Parallel()
	member, err := testBed.StartMember(t.Context(), bed.MemberOptions{Name: "own", Nodes: 1, AuditReads: true})
	check(t, err)
	t.Cleanup(member.Stop)
	s := newFleet(t).join(member, "site")
	reads := func() (count int) {
		requests, err := member.Audit(s.home)
		check(t, err)
		for _, request := range requests {
			if resource := request.ObjectRef.Resource; resource == "pods" || resource == "events" {
				count++
			}
		}
		return count
	}
	s.ship("app --wait", canary, deployment("web", "web:1"))
	s.settle()
	before := reads()
	equal(t, "whether the pods were read", before > 0, true)
	s.ship("app --wait", canary, deployment("web", "web:1"), configMap("new", "1"))
	s.settle()
	equal(t, "the number of reads after a revision that leaves the workload alone", reads(), before)
}
