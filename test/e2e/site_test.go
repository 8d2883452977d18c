package e2e

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/test/bed"
)

// site is one agent on a real cluster, with a namespace for its workloads.
type site struct {
	*fleet
	member *bed.Member
	agent  *bed.Agent
	// name is the cluster's, home is the agent's namespace, and ns is for workloads.
	name, home, ns string
}

func shared(t *testing.T) *bed.Member {
	t.Helper()
	member, err := sharedMember()
	check(t, err)
	return member
}

// ownMember is for a test that disturbs the whole cluster.
func ownMember(t *testing.T, nodes int) *bed.Member {
	t.Helper()
	return ownMemberIn(t, testBed, nodes)
}

func ownMemberIn(t *testing.T, b *bed.Bed, nodes int) *bed.Member {
	t.Helper()
	member, err := b.StartMember(t.Context(), bed.MemberOptions{Name: "own", Nodes: nodes})
	check(t, err)
	t.Cleanup(member.Stop)
	return member
}

// newSite is a new hub, with one agent on the shared cluster.
func newSite(t *testing.T, hubFlags ...string) *site {
	t.Helper()
	return newFleet(t, hubFlags...).join(shared(t), "site")
}

// install applies a join manifest, and starts no agent.
func (f *fleet) install(member *bed.Member, name string, flags ...string) *site {
	f.t.Helper()
	s := &site{fleet: f, member: member, name: name, home: unique("towline"), ns: unique("app")}
	s.reinstall(f, append([]string{name}, flags...)...)
	return s
}

func (s *site) reinstall(f *fleet, args ...string) {
	s.t.Helper()
	check(s.t, s.member.Install(s.t.Context(), f.hub, append(args, "--namespace", s.home)...))
}

func (f *fleet) join(member *bed.Member, name string, flags ...string) *site {
	f.t.Helper()
	s := f.install(member, name, flags...)
	s.agent = s.startAgent()
	f.awaitCondition(name, condition.Ready, condition.True)
	return s
}

func (s *site) startAgent(flags ...string) *bed.Agent {
	s.t.Helper()
	agent, err := s.member.StartAgent(s.t.Context(), s.home, append([]string{"--log-level=debug"}, flags...)...)
	check(s.t, err)
	supervise(s.t, "agent", agent.Process)
	return agent
}

// goOffline is kill -9 of the agent.
func (s *site) goOffline() {
	s.t.Helper()
	s.agent.Kill()
	s.awaitCondition(s.name, condition.Connected, condition.False)
}

func (s *site) comeBack() {
	s.t.Helper()
	check(s.t, s.agent.Start())
	s.awaitCondition(s.name, condition.Ready, condition.True)
}

// ship applies a distribution to this site alone, in its namespace. args starts with its name.
func (s *site) ship(args string, objects ...string) bed.Result {
	s.t.Helper()
	return s.apply(args+s.here(), objects...)
}

func (s *site) here() string { return " --cluster " + s.name + " -n " + s.ns }

// kubectl runs a command in the site's namespace, and returns its output.
func (s *site) kubectl(stdin string, args ...string) string {
	s.t.Helper()
	result := bed.Run(s.member.Kubectl(s.t.Context(), append([]string{"-n", s.ns}, args...)...), stdin)
	if err := result.Err(); err != nil {
		s.t.Fatalf("kubectl %s: %v", strings.Join(args, " "), err)
	}
	return strings.TrimSpace(result.Stdout)
}

// field returns a field of an object such as "configmap/a", or "" if the object is not there.
func (s *site) field(object, path string) string {
	s.t.Helper()
	return s.kubectl("", append(strings.Fields("get "+object), "--ignore-not-found", "-o", "jsonpath={"+path+"}")...)
}

func (s *site) uid(object string) string {
	s.t.Helper()
	return s.field(object, ".metadata.uid")
}

// configMaps returns the site's ConfigMaps, as "a=1 b=2".
func (s *site) configMaps() string {
	s.t.Helper()
	return s.kubectl("", "get", "configmaps", "-o", "jsonpath={range .items[*]}{.metadata.name}={.data.value} {end}")
}

// writes returns what the agent has written outside its own namespace, by the cluster's audit log.
func (s *site) writes() []string {
	s.t.Helper()
	writes, err := s.member.Writes(s.home)
	check(s.t, err)
	return writes
}

// documents joins objects, whose lines may be indented with tabs here.
func documents(objects ...string) string {
	return strings.ReplaceAll(strings.Join(objects, "\n---\n"), "\t", " ")
}

func configMap(name, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {value: %q}}", name, value)
}

func deployment(name, image string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: %[2]q}]}}}}`, name, image)
}

func job(name, image string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {ttlSecondsAfterFinished: 0, backoffLimit: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: %q}]}}}}`, name, image)
}

func widgetCRD(group string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.%[1]s},
  spec: {group: %[1]s, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, group)
}

// bulk is how many bytes it takes to transfer bulkySecret.
const bulk = 300 << 10

func bulkySecret() string {
	noise := make([]byte, bulk)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: big}, data: {noise: %s}}", base64.StdEncoding.EncodeToString(noise))
}
