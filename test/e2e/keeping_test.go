package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/towline-io/towline/test/bed"
)

// database returns a StatefulSet whose claims Kubernetes would delete along with it.
func database(image, size string, replicas int) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: %d, serviceName: db,
  selector: {matchLabels: {app: db}}, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete},
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: main, image: %q}]}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}}]}}`,
		replicas, image, size)
}

// names returns the names of the objects of some resources in the site's namespace.
func (s *site) names(resources string) string {
	s.t.Helper()
	return s.kubectl("", "get", resources, "-o", "jsonpath={.items[*].metadata.name}")
}

func (s *site) awaitNames(resources, want string) {
	s.t.Helper()
	eventually(s.t, "the "+resources+" to be "+want, func() (string, bool) {
		got := s.names(resources)
		return got, got == want
	})
}

func TestAStatefulSetsClaimsOutliveIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	claims := func() string {
		return s.kubectl("", "get", "pvc", "-o", "jsonpath={.items[*].metadata.uid}{.items[*].metadata.deletionTimestamp}")
	}
	s.ship("app --wait", canary, database("db:1", "1Gi", 2))
	s.becomes("pvc/data-db-1", ".metadata.ownerReferences[0].name", "db")
	s.ship("app --wait", canary, database("db:1", "1Gi", 1)) // One claim now has no pod.
	before, set := claims(), s.uid("statefulset/db")

	s.ship("app --wait", canary, annotated(database("db:1", "2Gi", 1), recreate))
	equal(t, "whether the set was made again", s.uid("statefulset/db") != set, true)
	equal(t, "the claims after a recreate", claims(), before)

	s.becomes("pvc/data-db-0", ".metadata.ownerReferences[0].uid", s.uid("statefulset/db"))
	s.ship("app --wait", canary)
	s.awaitNames("statefulsets,pods", "")
	equal(t, "the claims after a prune", claims(), before)
	equal(t, "their owners", s.field("pvc", "..ownerReferences"), "")

	s.ship("app --wait", canary, annotated(database("db:1", "1Gi", 1), "towline.io/prune: delete"))
	s.becomes("pvc/data-db-0", ".metadata.ownerReferences[0].name", "db")
	s.ship("app --wait", canary)
	s.becomes("pvc/data-db-0", ".kind", "")
}

func TestWhatOldPodsNeedStaysUntilTheyAreGone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const kinds = "configmaps,secrets,roles,rolebindings"
	revision := func(colour, image string) []string {
		uses := fmt.Sprintf("spec: {serviceAccountName: %[1]s, volumes: [{name: v, secret: {secretName: %[1]s}}], "+
			"containers: [{envFrom: [{configMapRef: {name: %[1]s}}], ", colour)
		const rbac = "apiVersion: rbac.authorization.k8s.io/v1"
		return []string{
			strings.Replace(deployment("web", image), "spec: {containers: [{", uses, 1),
			configMap(colour, "1"), configMap("unused-"+colour, "1"),
			fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}}", colour),
			fmt.Sprintf("{apiVersion: v1, kind: ServiceAccount, metadata: {name: %s}}", colour),
			fmt.Sprintf("{%s, kind: Role, metadata: {name: %s}}", rbac, colour),
			fmt.Sprintf("{%s, kind: RoleBinding, metadata: {name: %[2]s}, roleRef: {kind: Role, name: %[2]s}, "+
				"subjects: [{kind: ServiceAccount, name: %[2]s}]}", rbac, colour),
		}
	}
	s.ship("app --wait", revision("red", "web:1")...)
	s.ship("app --wait=applied", revision("blue", bed.ImageBroken)...)
	s.awaitDelivery("app", s.name, progressing, "ImagePullBackOff")
	equal(t, "the objects", s.names(kinds), "blue red unused-blue blue red blue red blue red")
	equal(t, "the accounts", s.names("serviceaccounts"), "blue default red")
	contains(t, s.towline("get objects --distribution app --cluster site").Stdout, "kept for as long as the Pod web-")

	s.ship("app --wait", revision("blue", "web:2")...)
	s.awaitNames(kinds, "blue unused-blue blue blue blue")
	s.awaitNames("serviceaccounts", "blue default")

	// A pod that is none of the distribution's holds up neither a rollout nor a removal.
	s.kubectl("{apiVersion: v1, kind: Pod, metadata: {name: guest}, "+
		"spec: {containers: [{name: main, image: guest, envFrom: [{configMapRef: {name: blue}}]}]}}", "create", "-f", "-")
	s.ship("app --wait", revision("green", "web:3")...)
	s.awaitNames("configmaps", "blue green unused-green")
	s.towline("delete distribution app --wait")
	equal(t, "the objects after the removal", s.names(kinds), "")
}

func TestARollbackReplacesAPodThatNeverStarted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const rollout = "rollout: {onFailure: rollback, timeout: 15s}"
	s.ship("app --wait", database("db:1", "1Gi", 2))
	first := s.uid("pod/db-0")
	s.succeeds("", "apply", "-f", s.file("app", rollout, database(bed.ImageBroken, "1Gi", 2)))
	s.becomes("pod/db-1", ".spec.containers[0].image", bed.ImageBroken)
	s.becomes("pod/db-1", ".spec.containers[0].image", "db:1")
	s.awaitDelivery("app", s.name, healthy, "")
	equal(t, "the pod that never had the bad revision", s.uid("pod/db-0"), first)
}

func TestAFixReachesWorkloadsThatNeverStarted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	as := func(kind, name, image, spec string) string {
		return strings.NewReplacer("Deployment", kind, "spec: {selector", "spec: {"+spec+"selector").Replace(deployment(name, image))
	}
	revision := func(image string) []string {
		return []string{
			as("StatefulSet", "set", image, ""), as("ReplicaSet", "replicas", image, ""), lastingJob("once", image),
			as("DaemonSet", "rolling", image, ""), as("DaemonSet", "manual", image, "updateStrategy: {type: OnDelete}, "),
		}
	}
	awaitPods := func(path, value string) {
		eventually(t, "seven pods with "+value, func() (string, bool) {
			got := s.field("pods", path)
			return got, slices.Equal(strings.Fields(got), slices.Repeat([]string{value}, 7))
		})
	}
	s.ship("app --wait=applied", revision(bed.ImageBroken)...)
	awaitPods("..waiting.reason", "ImagePullBackOff")
	s.ship("app", revision("app:2")...)
	awaitPods(".items[*].spec.containers[0].image", "app:2")
	s.awaitDelivery("app", s.name, healthy, "")
}

func TestDroppingReplicasForAnAutoscalerKeepsTheCount(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const autoscaler = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, " +
		"spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}"
	state := func() string { return s.field("deployment/web", ".spec.replicas} {..image") }
	s.ship("app --wait=applied", scaled("web:1", 3))
	for _, image := range []string{"web:1", "web:2"} {
		s.ship("app --wait=applied", deployment("web", image), autoscaler)
		equal(t, "the Deployment", state(), "3 "+image)
	}
	s.change("kube-controller-manager", "deployment/web", `{"spec": {"replicas": 2}}`, "--subresource=scale", "--type=merge")
	s.ship("app --wait=applied", deployment("web", "web:3"), autoscaler)
	equal(t, "the Deployment once it has been scaled", state(), "2 web:3")

	s.kubectl(strings.ReplaceAll(scaled("old:1", 2), "web", "old"), "apply", "-f", "-")
	s.ship("old --adopt --wait=applied", deployment("old", "old:1"), strings.ReplaceAll(autoscaler, "web", "old"))
	equal(t, "the replicas of one that is adopted", s.field("deployment/old", ".spec.replicas"), "2")
}

func TestWhatAPlatformAppendsIsNoDrift(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	webhook := "validatingwebhookconfiguration/" + s.ns
	objects := func(pullSecrets string) []string {
		return []string{
			canary,
			"{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}, " + pullSecrets + "}",
			`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: ` + s.ns + `},
			  webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], namespaceSelector: {matchLabels: {a: b}},
			    clientConfig: {service: {name: a, namespace: a}}}]}`,
		}
	}
	add := func(manager, object, path, value string) {
		s.change(manager, object, `[{"op": "add", "path": "`+path+`", "value": `+value+`}]`, "--type=json")
	}
	const account, secrets = "serviceaccount/app", ".imagePullSecrets[*].name"
	s.ship("app --wait", objects("imagePullSecrets: [{name: a}, {name: b}]")...)
	add("openshift-controller-manager", account, "/imagePullSecrets/-", `{"name": "platform"}`)
	add("admissionsenforcer", webhook, "/webhooks/0/namespaceSelector/matchExpressions", `[{"key": "aks", "operator": "DoesNotExist"}]`)
	s.settle()
	s.towline("wait distribution app")
	equal(t, "what was appended", s.field(account, secrets)+" "+s.field(webhook, "..key"), "a b platform aks")

	s.ship("app --wait", objects("imagePullSecrets: [{name: a}]")...)
	equal(t, "the list after an item is dropped", s.field(account, secrets), "a")
	add("kubectl-edit", account, "/imagePullSecrets/-", `{"name": "by-hand"}`)
	s.becomes(account, secrets, "a")
	add("openshift-controller-manager", account, "/imagePullSecrets/-", `{"name": "platform"}`)
	s.ship("app --wait", objects("")...)
	equal(t, "the list after it is dropped", s.field(account, secrets), "")
}

func TestAnEndedJobRunsAgainForANewCommand(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	running := func(command string) string {
		return strings.Replace(lastingJob("once", "once:1"), "name: main", "name: main, command: ["+command+"]", 1)
	}
	s.ship("app --wait", running("a"))
	s.ship("app --wait", running("b"))
	equal(t, "the Job", s.field("job/once", "..command[0]} {.status.succeeded"), "b 1")
}

func TestOnlyWhatIsInTheWayIsRemoved(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	withStrategy := func(strategy string) string {
		return strings.Replace(deployment("web", "web:1"), "spec: {selector", "spec: {strategy: "+strategy+", selector", 1)
	}
	s.ship("app --wait=applied", deployment("web", "web:1"))
	s.kubectl("", "set", "env", "deployment/web", "BY_HAND=kept")
	s.refuses(withStrategy("{type: Recreate}, minReadySeconds: -1"), "apply app -f - --wait"+s.here(), "minReadySeconds")
	s.ship("app --wait=applied", withStrategy("{type: Recreate}"))
	equal(t, "the Deployment", s.field("deployment/web", ".spec.strategy} {..env[0].value"), `{"type":"Recreate"} kept`)

	// An API server takes this change without a word, and ignores it.
	service := func(spec string) string {
		return "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {" + spec + "ports: [{port: 80}]}}"
	}
	s.ship("service --wait", service("clusterIP: None, "))
	s.refuses(service(""), "apply service -f - --wait"+s.here(), "spec.clusterIP is immutable")
	s.ship("service --wait", annotated(service(""), recreate))
	equal(t, "whether the Service is headless", s.field("service/web", ".spec.clusterIP") == "None", false)
}
