package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/test/bed"
)

func chart(name string) string { return filepath.Join(root, "deploy/charts", name) }

// helm runs helm with some values, against a cluster if there is one.
func helm(t *testing.T, member *bed.Member, values, words string) bed.Result {
	t.Helper()
	home := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "helm", append(strings.Fields(words), "--values", "-")...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull)
	for _, folder := range []string{"HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"} {
		cmd.Env = append(cmd.Env, folder+"="+home)
	}
	if member != nil {
		cmd.Env = append(cmd.Env, "KUBECONFIG="+member.Kubeconfig)
	}
	return bed.Run(cmd, strings.ReplaceAll(values, "\t", " "))
}

// objectsIn returns the objects of a manifest by kind and name.
func objectsIn(t *testing.T, manifest string) map[string]map[string]any {
	t.Helper()
	objects := map[string]map[string]any{}
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var object unstructured.Unstructured
		check(t, yaml.UnmarshalStrict([]byte(document), &object.Object))
		if object.Object != nil {
			objects[object.GetKind()+" "+object.GetName()] = object.Object
		}
	}
	return objects
}

func certificate(t *testing.T) (dir, ca string) {
	t.Helper()
	dir = t.TempDir()
	file, err := bed.WriteCertificate(dir, "hub.test")
	check(t, err)
	data, err := os.ReadFile(file)
	check(t, err)
	return dir, string(data)
}

func TestTheAgentChartGivesWhatJoinGives(t *testing.T) {
	t.Parallel()
	f := newFleetIn(t, plainBed)
	_, ca := certificate(t)
	token := f.token("")
	for _, c := range []struct{ namespace, flags, values string }{
		{install.DefaultNamespace, "--hub a:1", "hubs: ['a:1']"},
		{"edge", "123 --hub a:1 --hub wss://b --daemonset --tunnel off", "hubs: ['a:1', 'wss://b']\nname: '123'\ndaemonSet: true\ntunnel: off"},
		{
			"edge",
			"--hub a:1 --tunnel full --allow-forward web=web:80 --allow-forward db=db:5432 " +
				"--proxy http://me:pw@p:3128 --no-proxy .corp,10.0.0.0/8 --proxy-ca " + writeTemp(t, "ca.pem", ca),
			"hubs: ['a:1']\ntunnel: full\nforwards: {web: 'web:80', db: 'db:5432'}\n" +
				fmt.Sprintf("proxy: {url: 'http://me:pw@p:3128', noProxy: '.corp,10.0.0.0/8', ca: %q}", ca),
		},
	} {
		joined := objectsIn(t, f.towline("join --image agent:v1 --token "+token+" -n "+c.namespace+" "+c.flags).Stdout)
		delete(joined, "Namespace "+c.namespace) // Helm makes that itself.
		rendered := helm(t, nil, "image: agent:v1\ntoken: "+token+"\n"+c.values, "template any "+chart("towline-agent")+" -n "+c.namespace)
		check(t, rendered.Err())
		equal(t, "the number of objects", len(joined), 10)
		if diff := gocmp.Diff(joined, objectsIn(t, rendered.Stdout)); diff != "" {
			t.Errorf("with %s, from join to the chart:\n%s", c.flags, diff)
		}
	}
}

func TestTheChartsPassLintAndRefuseBadValues(t *testing.T) {
	t.Parallel()
	const hub, agent = "image: hub:v1\nadvertise: hub.test\n", "image: agent:v1\ntoken: t\nhubs: ['a:1']\n"
	for name, values := range map[string]string{"towline-hub": hub, "towline-agent": agent} {
		check(t, helm(t, nil, values, "lint --strict "+chart(name)).Err())
		check(t, helm(t, nil, "", "lint "+chart(name)).Err())
	}
	for _, c := range []struct{ chart, values, want string }{
		{"towline-hub", "advertise: a", "image is required"},
		{"towline-hub", "image: a", "advertise is required"},
		{"towline-hub", "image: a\nadvertise: 'hub.test:7443'", "advertise"},
		{"towline-hub", hub + "replicas: 2", "needs PostgreSQL"},
		{"towline-hub", hub + "ingress: {enabled: true}", "ingress.host is required"},
		{"towline-hub", hub + "volumeSize: 1Gi", "volumeSize"},
		{"towline-hub", hub + "service: {type: NodePort}", "from the nodes' range"},
		{"towline-agent", agent + "forwards: {My_DB: 'db:5432'}", "My_DB"},
		{"towline-agent", "image: a\ntoken: t", "hubs is required"},
		{"towline-agent", "image: a\nhubs: ['a:1']", "token is required"},
		{"towline-agent", "image: a\ntoken: t\nhubs: ['https://a']", "hubs"},
		{"towline-agent", agent + "tunnel: readonly", "tunnel"},
	} {
		refusedWith(t, helm(t, nil, c.values, "template any "+chart(c.chart)), c.want)
	}
}

// podSite returns a cluster of its own that can really run pods, with a namespace at the Pod Security level restricted.
func podSite(t *testing.T, nodes int) *site {
	t.Helper()
	if err := bed.CanSandbox(t.Context()); err != nil {
		t.Skip(err)
	}
	member := ownMemberIn(t, plainBed, nodes)
	s := &site{fleet: &fleet{t: t}, member: member, name: "site", home: install.DefaultNamespace, ns: install.DefaultNamespace}
	s.kubectl("", "create", "namespace", s.ns)
	s.kubectl("", "label", "namespace", s.ns, "pod-security.kubernetes.io/enforce=restricted")
	return s
}

// pods waits until a program has some pods that are all in a state, as in "agent:v1 true", and returns them by name.
func (s *site) pods(program string, want ...string) (names []string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint("the pods of ", program, " to be ", want), func() (states []string, _ bool) {
		ofProgram := metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + program}
		list, err := s.member.Client.CoreV1().Pods(s.home).List(s.t.Context(), ofProgram)
		check(s.t, err)
		slices.SortFunc(list.Items, func(a, b corev1.Pod) int {
			return strings.Compare(a.Spec.Containers[0].Image, b.Spec.Containers[0].Image)
		})
		names = nil
		for _, pod := range list.Items {
			for _, c := range pod.Status.ContainerStatuses {
				names = append(names, pod.Name)
				states = append(states, fmt.Sprint(c.Image, " ", c.Ready))
			}
			if running := s.member.Pod(s.home, pod.Name); running != nil && strings.Contains(fmt.Sprint(pod.Status.ContainerStatuses), "CrashLoop") {
				s.t.Fatalf("%s has ended:\n%s", pod.Name, running.Log())
			}
		}
		return states, slices.Equal(states, want) && len(states) == len(list.Items)
	})
	return names
}

func (s *site) installChart(name, values string) {
	s.t.Helper()
	check(s.t, helm(s.t, s.member, values, "install "+name+" "+chart(name)+" -n "+s.home).Err())
}

func (s *site) exec(pod string, command ...string) bed.Result {
	s.t.Helper()
	cmd, err := s.member.Pod(s.home, pod).Exec(s.t.Context(), command[0], command[1:]...)
	check(s.t, err)
	return bed.Run(cmd, "")
}

// adminOf gets a configuration from a hub's pod as the chart's notes say, and dials the pod in place of the address there.
func (s *site) adminOf(pod, address string) {
	s.t.Helper()
	printed := s.exec(pod, "towline-hub", "admin-config")
	running := s.member.Pod(s.home, pod)
	contains(s.t, printed.Stdout+printed.Stderr, "hub: "+address+"\n")
	config := strings.Replace(printed.Stdout, address, running.Ports["grpc"], 1)
	s.fleet = fleetOf(s.t, running.Hub(writeTemp(s.t, "admin.yaml", config)), "")
}

func TestTheChartsRunAFleet(t *testing.T) {
	t.Parallel()
	s := podSite(t, 2)
	files, ca := certificate(t)
	s.kubectl("", "create", "secret", "tls", "https", "--cert", filepath.Join(files, "tls.crt"), "--key", filepath.Join(files, "tls.key"))
	s.member.AddImage("hub:v1", unpacked(t, "towline-hub"))
	s.installChart("towline-hub", fmt.Sprintf(`{image: 'hub:v1', advertise: hub.test, agentImage: 'agent:v1',
		https: {secret: https, ca: %q}}`, ca))
	hub := s.pods("towline-hub", "hub:v1 true")[0]
	s.adminOf(hub, "hub.test:7443")
	contains(t, s.towline("join").Stdout, `"hub.test:7443"`, `"agent:v1"`)
	equal(t, "the claim", s.field("pvc/data-towline-hub-0", ".spec.resources.requests.storage"), "10Gi")

	// The agent's only way out is a proxy, and then the HTTPS port, under a CA that it has from its Secret.
	proxy := connectProxy(t, "pw")
	proxy.Start()
	s.member.AddImage("agent:v1", unpacked(t, "towline-agent", proxy.Listener.Addr().String()))
	s.installChart("towline-agent", fmt.Sprintf(`{image: 'agent:v1', name: site, token: %s,
		hubs: ['wss://%s'], proxy: {url: 'http://agent:pw@%s', ca: %q},
		daemonSet: true, imagePullSecrets: [{name: mirror}], tolerations: [{operator: Exists}]}`,
		s.token(""), hubTest(s.hub.HTTPS), proxy.Listener.Addr(), ca))
	agents := s.pods("towline-agent", "agent:v1 true", "agent:v1 true")
	equal(t, "the pod's pull secret", s.field("pod/"+agents[0], ".spec.imagePullSecrets[0].name"), "mirror")
	equal(t, "the pod's toleration", s.field("pod/"+agents[0], ".spec.tolerations[0].operator"), "Exists")
	checked := s.exec(agents[1], "towline-agent", "check")
	contains(t, checked.Stdout+checked.Stderr, "lets the connection through", "accepts this agent as site", "all that it needs")

	s.ns = "app"
	s.towline("wait cluster site")
	s.ship("app --wait", configMap("a", "1"))
	equal(t, "the ConfigMaps", s.configMaps(), "a=1")
	backup := s.exec(hub, "towline-hub", "backup", "-")
	check(t, backup.Err())
	contains(t, s.hubCommand("restore", t.TempDir(), writeTemp(t, "hub.tar.gz", backup.Stdout)).Stdout, "cluster site")
}

func TestTheHubChartRunsReplicasOnPostgreSQL(t *testing.T) {
	t.Parallel()
	s := podSite(t, 1)
	database := newDatabase(t)
	server, err := sharedPostgres()
	check(t, err)
	s.member.AddImage("hub:v1", unpacked(t, "towline-hub", server.Address))
	key := strings.Repeat("ab", 32)
	s.kubectl("", "create", "secret", "generic", "hub", "--from-literal", "url="+database, "--from-literal", "hub.key="+key)
	const serviceMonitorCRD = "kube-prometheus/*/*servicemonitorCustomResourceDefinition.yaml"
	crds, err := filepath.Glob(filepath.Join(os.Getenv("TOWLINE_TEST_MANIFESTS"), serviceMonitorCRD))
	check(t, err)
	for _, crd := range crds {
		s.kubectl("", "create", "-f", crd)
		s.kubectl("", "wait", "--for=condition=Established", "-f", crd)
	}
	s.installChart("towline-hub", fmt.Sprintf(`{image: 'hub:v1', replicas: 2, postgres: {secret: hub},
		service: {type: ClusterIP}, https: {trustedProxies: [10.0.0.0/8]},
		ingress: {enabled: true, host: hub.test, className: nginx},
		serviceMonitor: {enabled: %t, labels: {release: prometheus}}}`, len(crds) > 0))
	s.adminOf(s.pods("towline-hub", "hub:v1 true", "hub:v1 true")[1], "wss://hub.test")
	equal(t, "the number of replicas", strings.Count(s.towline("get replicas -o name").Stdout, "\n"), 2)
	contains(t, s.towline("join").Stdout, `"wss://hub.test"`)
	contains(t, s.link(), "https://hub.test/login#")
	s.becomes("poddisruptionbudget/towline-hub", ".status.disruptionsAllowed", "1")
	backend := s.field("ingress/towline-hub", ".spec.rules[0].http.paths[0].backend.service")
	equal(t, "the Ingress's backend", backend, `{"name":"towline-hub","port":{"name":"https"}}`)

	if len(crds) == 0 {
		t.Run("ServiceMonitor", func(t *testing.T) { t.Skip("TOWLINE_TEST_MANIFESTS does not name a folder with kube-prometheus") })
		return
	}
	var selector map[string]string
	check(t, json.Unmarshal([]byte(s.field("servicemonitor/towline-hub", ".spec.selector.matchLabels")), &selector))
	scraped := s.kubectl("", "get", "services", "-l", labels.Set(selector).String(), "-o", "jsonpath={..ports[*].name}")
	equal(t, "the ports that are scraped", scraped, "ops")
}
