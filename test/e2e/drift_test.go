package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/towline-io/towline/internal/protocol/condition"
)

// shipFile applies a distribution file for this site, with more lines of its spec.
func (s *site) shipFile(name, spec string, objects ...string) {
	s.t.Helper()
	s.succeeds("", "apply", "--wait", "-f", s.file(name, spec, objects...))
}

func (s *site) file(name, spec string, objects ...string) string {
	s.t.Helper()
	return distributionFile(s.t, name, fmt.Sprintf("targets: {clusterNames: [%s]}\nnamespace: %s\nsources: [{path: %q}]\n%s",
		s.name, s.ns, writeTemp(s.t, "objects.yaml", documents(objects...)), spec))
}

func distributionFile(t *testing.T, name, spec string) string {
	t.Helper()
	head := "apiVersion: towline.io/v1\nkind: Distribution\nmetadata: {name: " + name + "}\nspec:\n  "
	return writeTemp(t, "distribution.yaml", head+strings.ReplaceAll(spec, "\n", "\n  "))
}

// becomes waits for a field of an object to have a value.
func (s *site) becomes(object, path, want string) {
	s.t.Helper()
	eventually(s.t, object+" to have "+want+" at "+path, func() (string, bool) {
		got := s.field(object, path)
		return got, got == want
	})
}

// change is a merge patch by a manager.
func (s *site) change(manager, object, patch string, flags ...string) {
	s.t.Helper()
	s.kubectl("", append([]string{"patch", object, "--field-manager", manager, "-p", patch}, flags...)...)
}

// settle returns once the agent has been over all that the cluster has told it of a distribution, by
// having it repair the ConfigMap "canary" there.
func (s *site) settle() {
	s.t.Helper()
	for range 2 { // The first may overtake the events of other kinds.
		s.change("canary", "configmap/canary", `{"data": {"value": "stirred"}}`)
		s.becomes("configmap/canary", ".data.value", "1")
	}
}

var canary = configMap("canary", "1")

func scaled(image string, replicas int) string {
	return strings.Replace(deployment("web", image), "spec: {selector", fmt.Sprintf("spec: {replicas: %d, selector", replicas), 1)
}

func TestDriftIsRepaired(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"), scaled("web:1", 2))
	uid := s.uid("configmap/a")
	disturb := func() {
		s.change("kubectl-edit", "configmap/a", `{"data": {"value": "2", "theirs": "kept"}}`)
		s.becomes("configmap/a", ".data", `{"theirs":"kept","value":"1"}`)
		s.kubectl("", "patch", "configmap/a", "--type=json", "-p", `[{"op": "remove", "path": "/data/value"}]`)
		s.becomes("configmap/a", ".data.value", "1")
		s.kubectl("", "label", "configmap/a", "towline.io/managed-")
		s.becomes("configmap/a", `.metadata.labels.towline\.io/managed`, "true")
		s.kubectl("", "scale", "deployment/web", "--replicas=0")
		s.becomes("deployment/web", ".spec.replicas", "2")
		s.kubectl("", "set", "image", "deployment/web", "main=web:2")
		s.becomes("deployment/web", "..image", "web:1")
		s.kubectl("", "delete", "deployment/web")
		s.becomes("deployment/web", "..image", "web:1")
	}
	repairs := func(want int) {
		eventually(t, "an event for each repair", func() (int, bool) {
			n := s.events("DriftRepaired")
			return n, n == want
		})
	}
	disturb()
	repairs(6)
	contains(t, s.towline("get events --distribution app").Stdout,
		".data.value was changed by kubectl-edit",
		".data.value was removed",
		`.containers[name="main"].image was changed by kubectl-set`,
		"web: it was deleted")

	// Alone, after a restart, and with drift from while it was down.
	s.hub.Stop()
	s.agent.Kill()
	s.change("kubectl-edit", "configmap/a", `{"data": {"value": "while down"}}`)
	check(t, s.agent.Start())
	s.becomes("configmap/a", ".data.value", "1")
	disturb()
	s.resume()
	repairs(13)
	equal(t, "the UID", s.uid("configmap/a"), uid)
}

func TestDriftThatIsOnlyReported(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	objects := []string{configMap("a", "1"), configMap("b", "1"), configMap("c", "1")}
	s.ship("app --wait --drift report", objects...)
	s.kubectl("", "label", "configmap/a", "towline.io/managed-")
	s.becomes("configmap/a", `.metadata.labels.towline\.io/managed`, "true")
	s.change("somebody", "configmap/a", `{"data": {"value": "2"}}`)
	s.awaitDelivery("app", s.name, drifted, ".data.value was changed by somebody")
	s.awaitCondition(s.name, condition.Synced, condition.False)
	s.change("somebody", "configmap/a", `{"data": {"value": "1"}}`)
	s.awaitDelivery("app", s.name, healthy, "")

	s.change("somebody", "configmap/a", `{"data": {"value": "3"}}`)
	s.kubectl("", "delete", "configmap/b")
	s.goOffline()
	s.comeBack()
	next := documents(objects[0], objects[1], configMap("d", "1"))
	s.refuses(next, "apply app -f - --wait --drift report"+s.here(), "Drifted", "only reported")
	eventually(t, "the pruning", func() (string, bool) { return s.configMaps(), s.configMaps() == "a=3 d=1" })
	s.ship("app --wait", objects...)
	equal(t, "the ConfigMaps", s.configMaps(), "a=1 b=1 c=1")
}

func TestAFixByHandStaysWhileSuspended(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"))
	s.towline("set cluster site --mode suspended")
	s.becomes("secret/towline-settings -n "+s.home, ".kind", "Secret")
	s.change("kubectl-edit", "configmap/a", `{"data": {"value": "fixed"}}`)
	s.awaitDelivery("app", s.name, drifted, "the cluster's mode")
	s.towline("set cluster site --mode active")
	s.becomes("configmap/a", ".data.value", "1")
}

func TestAnAutoscalerIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const autoscaler = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, " +
		"spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}"
	// This is the request that the real one makes, which would need metrics here.
	autoscale := func(replicas int) {
		patch := fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas)
		s.change("kube-controller-manager", "deployment/web", patch, "--subresource=scale", "--type=merge")
	}
	state := func() string { return s.field("deployment/web", ".spec.replicas} {..image") }
	s.ship("app --wait", canary, scaled("web:1", 2))
	s.kubectl(autoscaler, "apply", "-f", "-")
	autoscale(5)
	s.settle()
	equal(t, "the Deployment", state(), "5 web:1")
	for _, image := range []string{"web:2", "web:3"} {
		s.ship("app --wait", canary, scaled(image, 2))
		equal(t, "the Deployment", state(), "5 "+image)
	}
	s.ship("app --wait", canary, scaled("web:4", 3))
	equal(t, "the Deployment after a new number in the manifest", state(), "5 web:4")
	s.kubectl("", "scale", "deployment/web", "--replicas=7")
	s.becomes("deployment/web", ".spec.replicas", "3")

	autoscale(6)
	s.kubectl(autoscaler, "delete", "-f", "-")
	s.ship("app --wait", canary, scaled("web:4", 1))
	equal(t, "the Deployment once the autoscaler is gone", state(), "1 web:4")
}

func TestWhatControllersFillInIsNoDrift(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	webhook := "validatingwebhookconfiguration/" + s.ns
	objects := func(note string) []string {
		annotated := "annotations: {note: " + note + "}, name: "
		withCPU := strings.Replace(deployment("web", "web:1"), `image: "web:1"`, `image: "web:1", resources: {requests: {cpu: 0.5}}`, 1)
		return []string{
			canary,
			"{apiVersion: v1, kind: Secret, metadata: {" + annotated + "empty}}",
			"{apiVersion: v1, kind: Secret, metadata: {" + annotated + "blank}, data: {cert: ''}}",
			"{apiVersion: v1, kind: ConfigMap, metadata: {" + annotated + "none}, data: null}",
			strings.ReplaceAll(withCPU, "metadata: {name: ", "metadata: {"+annotated),
			`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {` + annotated + s.ns + `}, rules: [],
			  aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}}`,
			`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {` + annotated + s.ns + `},
			  webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1],
			    clientConfig: {caBundle: Cg==, service: {name: a, namespace: a}}}]}`,
		}
	}
	s.ship("app --wait", objects("first")...)
	s.becomes("clusterrole/"+s.ns, ".rules[0].verbs[0]", "get")
	s.change("cainjector", webhook, `{"webhooks": [{"name": "a.example.com", "clientConfig": {"caBundle": "Y2E="}}]}`)
	s.change("injector", "deployment/web", `{"spec": {"template": {"spec": {"containers": [{"name": "sidecar", "image": "sidecar"}]}}}}`)
	for _, object := range []string{"secret/empty", "secret/blank", "configmap/none"} {
		s.change("issuer", object, `{"data": {"cert": "Y2VydA=="}}`)
	}
	others := func() []string {
		return slices.DeleteFunc(s.writes(), func(w string) bool { return strings.HasSuffix(w, "/canary") })
	}
	before := len(others())
	s.settle()
	s.goOffline()
	s.comeBack()
	s.settle()
	s.towline("wait distribution app")
	equal(t, "the writes since", fmt.Sprint(others()[before:]), "[]")

	s.ship("app --wait", objects("second")...)
	filledIn := s.kubectl("", "get", webhook, "deployment/web", "secret/empty", "secret/blank", "configmap/none",
		"-o", "jsonpath={..caBundle} {..containers[*].name} {..data.cert}")
	equal(t, "what was filled in, after an update", filledIn, "Y2E= sidecar main Y2VydA== Y2VydA== Y2VydA==")
}

func TestARivalWriter(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	objects := func(image string) []string { return []string{canary, configMap("a", image), deployment("web", image)} }
	s.ship("app --wait", objects("web:1")...)
	maps := s.member.Client.CoreV1().ConfigMaps(s.ns)
	rounds := 0
	eventually(t, "the agent to back off", func() (int, bool) {
		if now, err := maps.Get(t.Context(), "a", metav1.GetOptions{}); err == nil && now.Data["value"] != "rival's" {
			rounds++
			patch := []byte(`{"data": {"value": "rival's"}}`)
			_, err = maps.Patch(t.Context(), "a", types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "rival"})
			check(t, err)
		}
		d := all(t, s.api.ListDeliveries(t.Context(), nil))[0]
		advises := strings.Contains(d.GetMessage(), "changed by rival") && strings.Contains(d.GetMessage(), "drift.ignore")
		return rounds, d.GetState() == drifted && d.GetReason() == "Contested" && advises
	})
	if rounds > 14 {
		t.Errorf("the agent backed off only after %d rounds", rounds)
	}
	s.settle() // Other objects are still repaired at once.

	const ignore = `drift: {ignore: [{kind: ConfigMap, name: a, path: /data/value}, ` +
		`{kind: Deployment, path: "/spec/template/spec/containers/*/image"}]}`
	s.shipFile("app", ignore, objects("web:1")...)
	s.change("rival", "configmap/a", `{"data": {"value": "rival's"}}`)
	const containers = `[{"name": "sidecar", "image": "sidecar"}, {"name": "main", "image": "web:9"}]`
	s.change("rival", "deployment/web", `{"spec": {"template": {"spec": {"containers": `+containers+`}}}}`)
	s.settle()
	s.shipFile("app", ignore, objects("web:2")...)
	equal(t, "the ignored fields", s.configMaps()+" "+s.field("deployment/web", "..image"), "a=rival's canary=1 sidecar web:9")
	s.ship("app --wait", objects("web:2")...)
	equal(t, "the fields without the rules", s.configMaps()+" "+s.field("deployment/web", "..image"), "a=web:2 canary=1 sidecar web:2")
	s.refuses("", "apply -f "+s.file("app", "drift: {ignore: [{path: spec.replicas}]}", canary), "spec.drift.ignore[0].path", "JSON pointer")
}

func TestAdoptedFieldsReallyGo(t *testing.T) {
	t.Parallel()
	checkAdoption(t, map[string]string{"client": "apply"})
}

func TestAdoptedFieldsGoWhicheverToolWroteThem(t *testing.T) {
	long(t)
	t.Parallel()
	checkAdoption(t, map[string]string{"server": "apply --server-side", "created": "create", "helm": "create --field-manager helm"})
}

// checkAdoption makes a ConfigMap of each name with a kubectl command, adopts it, and drops fields from it.
func checkAdoption(t *testing.T, commands map[string]string) {
	s := newSite(t)
	s.kubectl("", "create", "namespace", s.ns)
	object := func(name, data string) string {
		return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}, data: {" + data + "}}"
	}
	for name, flags := range commands {
		s.kubectl(object(name, "a: x, b: x, old: x"), append(strings.Fields(flags), "-f", "-")...)
		s.kubectl("", "patch", "configmap/"+name, "-p", `{"data": {"c": "x", "note": "x"}}`)
		s.refuses(object(name, "a: x"), "apply "+name+" -f - --wait"+s.here(), "--adopt")
		s.ship(name+" --adopt --wait", object(name, "a: x, b: x, c: x"))
		s.ship(name+" --wait", object(name, "a: x"))
		equal(t, "the data of "+name, s.field("configmap/"+name, ".data"), `{"a":"x","note":"x"}`)
	}
}
