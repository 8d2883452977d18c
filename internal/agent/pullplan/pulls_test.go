package pullplan

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/compress"
	"github.com/towline-io/towline/test/expect"
)

const web = "containers: [{name: main, image: 'web:2'}]"

func workload(kind, podSpec string) string {
	return fmt.Sprintf("{apiVersion: apps/v1, kind: %s, metadata: {name: a}, spec: {template: {spec: {%s}}}}", kind, podSpec)
}

func deployment(podSpec string) string { return workload("Deployment", podSpec) }

// holding returns an assignment of some objects to the namespace shop.
func holding(t *testing.T, objects ...string) decide.Current {
	t.Helper()
	content := &statev1.Content{}
	for _, object := range objects {
		data, err := yaml.YAMLToJSON([]byte(object))
		expect.NoError(t, err)
		compressed, err := compress.Encode(data)
		expect.NoError(t, err)
		digest := sha256.Sum256(data)
		blob := &statev1.Blob{Digest: digest[:], Data: compressed}
		if strings.Contains(object, manifest.HookEventsAnnotation) {
			content.Hooks = append(content.Hooks, blob)
		} else {
			content.Blobs = append(content.Blobs, blob)
		}
	}
	hold := &agentv1.Hold{Namespace: "shop"}
	revision, err := decide.ReadRevision(hold, content, decide.Revision{}, manifest.Key{})
	expect.NoError(t, err)
	assignment := &agentv1.Assignment{Distribution: "app", Action: &agentv1.Assignment_Hold{Hold: hold}}
	return decide.Current{Assignment: assignment, Revision: revision}
}

func revisionOf(t *testing.T, objects ...string) *Revision {
	t.Helper()
	r, err := Read(holding(t, objects...), decide.Current{})
	expect.NoError(t, err)
	return r
}

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	expect.NoError(t, yaml.UnmarshalStrict([]byte(text), object))
	return object
}

// clusterOf returns a cluster with the namespace shop, and some nodes. Those are ready unless they have conditions.
func clusterOf(t *testing.T, r *Revision, nodes ...string) Cluster {
	t.Helper()
	var live []corev1.Node
	for _, text := range nodes {
		node := decode[corev1.Node](t, text)
		if node.Status.Conditions == nil {
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		}
		live = append(live, *node)
	}
	return Cluster{
		AgentNamespace: "towline",
		Nodes:          r.ReadNodes(live),
		Namespaces:     sets.New("shop"),
		Accounts:       map[types.NamespacedName]*corev1.ServiceAccount{inShop("default"): {ObjectMeta: metav1.ObjectMeta{UID: "uid"}}},
		Secrets:        map[types.NamespacedName]*corev1.Secret{},
		RuntimeClasses: map[string]Scheduling{"gpu": {
			NodeSelector: map[string]string{"gpus": "2"},
			Tolerations:  []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}},
		}},
	}
}

func inShop(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "shop", Name: name}
}

func node(name string) string { return "{metadata: {name: " + name + "}}" }

func joined(pulls []Pull, part func(Pull) string) string {
	var parts []string
	for _, pull := range pulls {
		parts = append(parts, part(pull))
	}
	return strings.Join(parts, " ")
}

func nodesOf(pulls []Pull) string { return joined(pulls, func(p Pull) string { return p.Node }) }

func TestOnlyNodesThatCanRunAWorkloadPull(t *testing.T) {
	nodes := []string{
		"{metadata: {name: plain, labels: {zone: a, kubernetes.io/os: linux}}, spec: {taints: [{key: x, effect: PreferNoSchedule}]}}",
		"{metadata: {name: windows, labels: {zone: b, kubernetes.io/os: windows}}}",
		"{metadata: {name: gpu, labels: {gpus: '2'}}, spec: {taints: [{key: gpu, value: big, effect: NoSchedule}]}}",
		"{metadata: {name: evicting}, spec: {taints: [{key: out, effect: NoExecute}]}}",
		"{metadata: {name: cordoned}, spec: {unschedulable: true}}",
		"{metadata: {name: down}, status: {conditions: [{type: Ready, status: Unknown}]}}",
		"{metadata: {name: full}, status: {conditions: [{type: Ready, status: 'True'}, {type: DiskPressure, status: 'True'}]}}",
	}
	const anywhere = "tolerations: [{operator: Exists}], "
	affinity := func(terms string) string {
		return anywhere + "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + terms + "]}}}"
	}
	for spec, want := range map[string]string{
		"affinity: {nodeAffinity: {}}":            "plain windows",
		"nodeSelector: {zone: b}":                 "windows",
		"nodeSelector: {zone: c}":                 "",
		"os: {name: linux}":                       "plain",
		"tolerations: [{key: gpu, value: big}]":   "plain windows gpu",
		"tolerations: [{key: gpu, value: small}]": "plain windows",
		"tolerations: [{operator: Exists}]":       "plain windows gpu evicting cordoned",
		"runtimeClassName: gpu":                   "gpu",
		"nodeName: cordoned":                      "cordoned",
		"nodeName: evicting":                      "",
		"nodeName: down":                          "down",
		affinity("{}"):                            "",
		affinity("{matchExpressions: [{key: zone, operator: NotIn, values: [a]}, {key: zone, operator: Exists}]}"): "windows",
		affinity("{matchExpressions: [{key: gpus, operator: Gt, values: ['1']}]}"):                                 "gpu",
		affinity("{matchExpressions: [{key: zone, operator: Wrong}]}"):                                             "",
		affinity("{}, {matchFields: [{key: metadata.name, operator: In, values: [gpu]}]}"):                         "gpu",
	} {
		r := revisionOf(t, deployment(web+", "+spec))
		expect.Equal(t, "the nodes for "+spec, nodesOf(r.Pulls(clusterOf(t, r, nodes...))), want)
	}
	r := revisionOf(t, workload("DaemonSet", web))
	expect.Equal(t, "the nodes for a DaemonSet", nodesOf(r.Pulls(clusterOf(t, r, nodes...))), "plain windows cordoned")
}

func TestWhichImagesArePulled(t *testing.T) {
	hook := func(event string) string {
		return fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: a, annotations: {%s: %s}}, spec: {template: {spec: {%s}}}}",
			manifest.HookEventsAnnotation, event, web)
	}
	object := func(apiVersion, kind, spec string) string {
		return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: a}, spec: {%s}}", apiVersion, kind, spec)
	}
	const template = "template: {spec: {" + web + "}}"
	idle := object("apps/v1", "StatefulSet", "replicas: 0, "+template)
	for _, test := range []struct {
		objects []string
		want    string
	}{
		{[]string{deployment(web + ", initContainers: [{image: init}], volumes: [{image: {reference: model}}]")}, "init web:2 model"},
		{[]string{deployment(web), workload("StatefulSet", "containers: [{image: 'docker.io/library/web:2'}]")}, "web:2"},
		{[]string{deployment("containers: [{image: local, imagePullPolicy: Never}]")}, ""},
		{[]string{deployment(web + ", nodeSelector: 3")}, ""},
		{[]string{object("batch/v1", "CronJob", "jobTemplate: {spec: {"+template+"}}")}, "web:2"},
		{[]string{object("batch/v1", "CronJob", "suspend: true, jobTemplate: {spec: {"+template+"}}")}, "web:2?"},
		{[]string{idle}, "web:2?"},
		{[]string{idle, object("batch/v1", "Job", template), hook("pre-delete")}, "web:2"},
		{[]string{hook("pre-upgrade")}, "web:2"},
		{[]string{hook("pre-delete")}, "web:2?"},
		{[]string{object("argoproj.io/v1", "Rollout", "template: {metadata: {labels: {a: b}}, spec: {"+web+"}}")}, "web:2"},
		{[]string{object("kyverno.io/v1", "Policy", "containers: [{image: '*:latest'}, {image: sidecar}]")}, "sidecar?"},
	} {
		r := revisionOf(t, test.objects...)
		got := joined(r.Pulls(clusterOf(t, r, node("a"))), func(p Pull) string {
			if p.workload.optional {
				return p.Image + "?"
			}
			return p.Image
		})
		expect.Equal(t, fmt.Sprint("the images of ", test.objects), got, test.want)
	}
}

func TestATeamPullsNothingOutsideItsNamespaces(t *testing.T) {
	next := holding(t, deployment(web), strings.Replace(deployment(web), "name: a", "name: a, namespace: other", 1))
	next.Assignment.Namespaces = []string{"shop"}
	r, err := Read(next, decide.Current{})
	expect.NoError(t, err)
	expect.Equal(t, "it is a team's", r.IsTeams(), true)
	expect.Equal(t, "the number of workloads", len(r.Workloads), 1)
	expect.Equal(t, "the namespace", r.Workloads[0].Namespace, "shop")
}

func TestPullSecrets(t *testing.T) {
	secret := func(password string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: login}, type: kubernetes.io/dockercfg, stringData: {k: " + password + "}}"
	}
	account := func(secrets string) string {
		return "{apiVersion: v1, kind: ServiceAccount, metadata: {name: till}, imagePullSecrets: [" + secrets + "]}"
	}
	named := deployment(web + ", serviceAccountName: till, imagePullSecrets: [{name: login}]")
	byAccount := deployment(web + ", serviceAccountName: till")
	for name, test := range map[string]struct {
		objects []string
		// live says what the cluster has: the namespace, the Secrets "login" and "other", and the account with the second.
		live, want string
	}{
		"its own":           {[]string{named}, "namespace secrets account", "shop/till login"},
		"unchanged":         {[]string{named, secret("old")}, "namespace secrets", "shop/default login"},
		"rotated":           {[]string{named, secret("new")}, "namespace secrets", "shop/default copy:shop:new"},
		"nowhere":           {[]string{named}, "namespace", "shop/default missing:login"},
		"the account's":     {[]string{byAccount, account("")}, "namespace secrets account", "shop/till other"},
		"a changed account": {[]string{byAccount, account("{name: login}")}, "namespace secrets account", "shop/till login"},
		"all of it new":     {[]string{byAccount, account("{name: login}"), secret("new")}, "", "towline/default copy:towline:new"},
	} {
		r := revisionOf(t, test.objects...)
		c := clusterOf(t, r, node("a"))
		if !strings.Contains(test.live, "namespace") {
			clear(c.Namespaces)
		}
		if strings.Contains(test.live, "secrets") {
			c.Secrets[inShop("login")] = &corev1.Secret{Data: map[string][]byte{"k": []byte("old")}}
			c.Secrets[inShop("other")] = &corev1.Secret{}
		}
		if strings.Contains(test.live, "account") {
			c.Accounts[inShop("till")] = decode[corev1.ServiceAccount](t, account("{name: other}"))
		}
		expect.Equal(t, name, describeCredentials(r.Pulls(c)[0]), test.want)
	}
}

func describeCredentials(pull Pull) string {
	pod := pull.Pods()[0]
	text := pod.Namespace + "/" + pod.Spec.ServiceAccountName
	for _, secret := range pod.Spec.ImagePullSecrets {
		text += " " + secret.Name
	}
	for _, secret := range pull.SecretCopies {
		text = strings.Replace(text, secret.Name, fmt.Sprintf("copy:%s:%s", secret.Namespace, secret.Data["k"]), 1)
	}
	for _, name := range pull.missing {
		text += " missing:" + name
	}
	return text
}

func TestThePodOfAPull(t *testing.T) {
	r := revisionOf(t, deployment(`containers: [{image: web, resources: {limits: {memory: 1Gi, nvidia.com/gpu: 1}}}],
  volumes: [{image: {reference: model}}], tolerations: [{key: out, operator: Exists}]`))
	pulls := r.Pulls(clusterOf(t, r, node("a")))

	var sizes []string
	for _, pod := range pulls[0].Pods() {
		limits := pod.Spec.Containers[0].Resources.Limits
		sizes = append(sizes, fmt.Sprint(limits.Memory(), "/", len(limits)))
	}
	expect.Equal(t, "the limits on memory, and the number of limits", fmt.Sprint(sizes), "[0/2 32Mi/2 1Gi/1]")
	pod := pulls[0].Pods()[0]
	expect.Equal(t, "the node", pod.Spec.NodeName, "a")
	expect.Equal(t, "the toleration", pod.Spec.Tolerations[0].Key, "out")
	expect.Equal(t, "the labels", fmt.Sprint(pod.Labels), "map[towline.io/pre-pull:app]")
	expect.Equal(t, "the controller", metav1.GetControllerOf(pod).UID, "uid")
	expect.Equal(t, "the policy for the tag latest", pod.Spec.Containers[0].ImagePullPolicy, corev1.PullIfNotPresent)
	expect.Equal(t, "the number of volumes", len(pod.Spec.Volumes), 0)

	pod = pulls[1].Pods()[0]
	expect.Equal(t, "the volume's image", pod.Spec.Volumes[0].Image.Reference, "model")
	expect.Equal(t, "the image of its container", pod.Spec.Containers[0].Image, "web")
}

func TestTheFullNameOfAnImage(t *testing.T) {
	for image, want := range map[string]string{
		"nginx":                    "docker.io/library/nginx:latest",
		"docker.io/nginx:1":        "docker.io/library/nginx:1",
		"shop/till:1":              "docker.io/shop/till:1",
		"localhost/till":           "localhost/till:latest",
		"registry:5000/till":       "registry:5000/till:latest",
		"ghcr.io/a/b:1@sha256:abc": "ghcr.io/a/b@sha256:abc",
	} {
		expect.Equal(t, "the full name of "+image, fullName(image), want)
	}
}
