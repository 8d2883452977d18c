package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/towline-io/towline/test/bed"
)

func TestEachClusterGetsItsOwnContent(t *testing.T) {
	t.Parallel()
	needsSQLite(t)
	f := newFleet(t)
	small := f.join(shared(t), "small", "--label", "size=small,towline.io/region=north")
	staging := f.join(shared(t), "staging", "--label", "env=staging")
	const password = "hunter\xff2\n"
	for _, s := range []*site{small, staging} {
		s.kubectl("", "create", "namespace", s.ns)
		f.towline("set cluster " + s.name + " --value ns=" + s.ns)
	}
	f.succeeds("", "set", "cluster", "small", "--secret", "db=@"+writeTemp(t, "db", password),
		"--value", "replicas=3", "--value", "a=no", "--value", "b=0755", "--value", "c=a: b ${cluster.name}")
	inNamespace := func(objects ...string) string {
		const namespaced = ` metadata: {namespace: "${cluster.values.ns}", name: `
		return writeTemp(t, "objects.yaml", strings.ReplaceAll(documents(objects...), " metadata: {name: ", namespaced))
	}
	settings := `{apiVersion: v1, kind: ConfigMap, metadata: {name: "for-${cluster.name}"}, data: {
	  a: "${cluster.values.a}", b: "${cluster.values.b}", c: "${cluster.values.c}",
	  n1: "${cluster.values.replicas}", region: "${cluster.labels.towline.io/region:-none}",
	  literal: "{{ x }} ${VAR} $VAR ${cluster} $${cluster.name}"}}`
	web := strings.Replace(deployment("web", "web:1"), "spec: {selector", `spec: {replicas: "${cluster.values.replicas:-1}", selector`, 1)
	file := distributionFile(t, "app", fmt.Sprintf(`targets: {allClusters: true}
substitute: true
sources: [{path: %q}]
overrides:
  - {clusterSelector: env=staging, sources: [{path: %q}]}
  - clusterSelector: size=small
    target: {kind: Deployment, name: web}
    patch: "spec: {template: {spec: {containers: [{name: main, image: 'web:small'}]}}}"
  - {target: {kind: Deployment}, patch: [{op: add, path: /spec/minReadySeconds, value: 1}]}`,
		inNamespace(settings, web, `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {url: "db://${cluster.secrets.db}"}}`),
		inNamespace(web, configMap("only", "${cluster.values.colour}"))))

	refusal := f.refuses("", "apply --wait -f "+file, "staging is Failed", "${cluster.values.colour}", "--value colour=VALUE")
	contains(t, refusal, "warning: it fails on staging")
	equal(t, "what the failed cluster has", staging.kubectl("", "get", "configmaps,deployments", "-o", "name"), "")
	const shape = ".spec.replicas} {..image} {.spec.minReadySeconds"
	equal(t, "the Deployment", small.field("deployment/web", shape), "3 web:small 1")
	equal(t, "the settings", small.field("configmap/for-small", ".data"),
		`{"a":"no","b":"0755","c":"a: b ${cluster.name}","literal":"{{ x }} ${VAR} $VAR ${cluster} ${cluster.name}","n1":"3","region":"north"}`)
	equal(t, "the Secret", small.field("secret/db", ".data.url"), base64.StdEncoding.EncodeToString([]byte("db://"+password)))
	f.towline("set cluster staging --value colour=red")
	f.towline("wait distribution app")
	equal(t, "what staging has", staging.field("deployment/web", shape)+" "+staging.configMaps(), "1 web:1 1 only=red")

	rendered := f.newUser("vic --role viewer").towline("render app --cluster small").Stdout
	contains(t, rendered, "replicas: 3\n", "image: web:small", "name: for-small", `b: "0755"`, "url: (hidden)")
	equal(t, "the render of the file", f.towline("render --cluster small -f "+file).Stdout, rendered)

	// A value that is lost fails the cluster and takes nothing away, and one that nothing uses reaches nobody.
	writes := len(small.writes())
	f.towline("set cluster small --value unused=1 --remove-secret db")
	f.awaitDelivery("app", "small", failed, "${cluster.secrets.db}")
	f.refuses("", "render app --cluster small", "${cluster.secrets.db}")
	f.succeeds("swordfish", "set", "cluster", "small", "--secret", "db=@-")
	f.towline("wait distribution app")
	equal(t, "the writes", fmt.Sprint(small.writes()[writes:]), "[patch secrets "+small.ns+"/db]")
	f.towline("label cluster small size-")
	small.becomes("deployment/web", "..image", "web:1")

	said := f.refuses("", "set cluster small --secret db=hunter2", "key=@FILE") + rendered + f.hub.Log() + small.agent.Log()
	for _, command := range []string{
		"get clusters -o json", "describe cluster small", "get events", "get deliveries -o json", "get distributions -o json",
	} {
		said += f.towline(command).Stdout
	}
	contains(t, said, `"secretKeys"`, "secret db set")
	f.hub.Stop()
	database, err := os.ReadFile(filepath.Join(f.hub.DataDir, "hub.db"))
	check(t, err)
	secrets := regexp.MustCompile(`hunter|aHVudGVy|ZGI6Ly9odW50|swordfish|c3dvcmRm|ZGI6Ly9zd29y`) // As text, and in base64.
	equal(t, "whether a secret shows", secrets.MatchString(said+string(database)), false)

	// The agent has its values and secrets by itself.
	small.agent.Kill()
	small.kubectl("", "delete", "secret/db")
	check(t, small.agent.Start())
	small.becomes("secret/db", ".data.url", base64.StdEncoding.EncodeToString([]byte("db://swordfish")))
}

// patchThatFitsNothing returns an override that is well formed, and fails on the clusters that match a selector.
func patchThatFitsNothing(selector string) string {
	const patch = "[{op: replace, path: /no/such, value: 1}]"
	return fmt.Sprintf("overrides: [{clusterSelector: %q, target: {kind: ConfigMap}, patch: %q}]", selector, patch)
}

func TestAFileThatCannotWorkIsRefused(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.towline("create cluster a")
	file := func(spec, object string) string {
		source := writeTemp(t, "objects.yaml", object)
		return distributionFile(t, "app", fmt.Sprintf("targets: {allClusters: true}\nsources: [{path: %q}]\n%s", source, spec))
	}
	for _, c := range []struct{ spec, want string }{
		{patchThatFitsNothing(""), "for the cluster a, overrides[0] cannot"},
		{"overrides: [{target: {kind: ConfigMap}, patch: just words}]", "neither a map to merge"},
		{"overrides: [{sources: []}]", "overrides[0] hold no object"},
		{"overrides: [{clusterSelector: a=b}]", "needs sources, or a patch"},
		{"drift: {mode: fix}", "correct or report"},
	} {
		f.refuses("", "apply -f "+file(c.spec, canary), c.want)
	}
	equal(t, "the distributions", f.towline("get distributions -o name").Stdout, "")
	contains(t, f.towline("apply -f "+file("", configMap("a", "${cluster.name}"))).Stderr, "since substitute is off")
}

func TestAClusterKeepsWhatItHasWhenAPatchFailsOnItLater(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.shipFile("late", patchThatFitsNothing("odd"), canary)
	s.towline("label cluster site odd=yes")
	s.awaitDelivery("late", "site", failed, "overrides[0] cannot patch ConfigMap canary")
	s.settle()
	s.towline("label cluster site odd-")
	s.towline("wait distribution late")
}

func TestDiff(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	clusters := map[string]string{"a": "env=prod", "b": "env=prod", "small": "env=prod,size=small", "old": "env=old", "new": "env=new"}
	for name, labels := range clusters {
		f.towline("create cluster " + name + " --label " + labels)
	}
	file := func(envs, image, password string) string {
		objects := documents(configMap("name", "${cluster.name}"), deployment("web", image),
			"{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {changed: "+password+", same: hunter3}}")
		return distributionFile(t, "app", fmt.Sprintf(`targets: {clusterSelector: "env in (%s)"}
substitute: true
sources: [{path: %q}]
overrides:
  - clusterSelector: size=small
    target: {kind: Deployment}
    patch: "spec: {template: {spec: {containers: [{name: main, image: pinned}]}}}"`,
			envs, writeTemp(t, "objects.yaml", objects)))
	}
	vic := f.newUser("vic --role viewer")
	diff := func(code int, args ...string) bed.Result {
		t.Helper()
		result := vic.try("", append([]string{"diff", "-f"}, args...)...)
		equal(t, "the exit code of "+fmt.Sprint(result), result.Code, code)
		return result
	}
	first := file("prod,old", "web:1", "hunter1")
	contains(t, diff(1, first).Stdout, "# gains 4 clusters: a, b, old, small", "+++ Deployment web", "+  value: small")
	f.towline("apply -f " + first)
	equal(t, "the diff of the same", diff(0, first), bed.Result{})

	const secretDiff = `--- Secret s
+++ Secret s
@@ -3,5 +3,5 @@
 metadata:
   name: s
 stringData:
-  changed: (hidden, before)
+  changed: (hidden, after)
   same: (hidden)
`
	next := file("prod,old", "web:2", "hunter2")
	shown := diff(1, next).Stdout
	contains(t, shown, "# on 3 clusters: a, b, old\n"+secretDiff+"--- Deployment web\n", "-      - image: web:1\n+      - image: web:2\n")
	onlyTheSecret := strings.HasSuffix(shown, "\n# on 1 cluster: small\n"+secretDiff)
	equal(t, "whether the pinned cluster has only the Secret's change", onlyTheSecret, true)
	contains(t, diff(1, next, "--color=always").Stdout, "\x1b[32m+      - image: web:2\x1b[0m")

	moved := diff(1, file("prod,new", "web:1", "hunter1"))
	contains(t, moved.Stdout, "# gains 1 cluster: new\n# loses 1 cluster: old\n",
		"+    clusterSelector: env in (prod,new)", "--- ConfigMap name\n+++ /dev/null")
	contains(t, moved.Stderr, "--max-removals 1")
	equal(t, "whether a secret shows", strings.Contains(shown+moved.Stdout, "hunter"), false)
	contains(t, diff(2, "nowhere.yaml").Stderr, "does not exist")
	diff(2, first, "--no-such-flag")
}

func TestAnAgentGetsItsContentAfterOldRevisionsAreCollected(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--keep-revisions=2")
	s.goOffline()
	const spec = "substitute: true\noverrides: [{target: {kind: ConfigMap}, patch: 'data: {patched: x}'}]"
	const secret = `{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: "${cluster.secrets.a}"}}`
	for _, number := range []string{"1", "2", "3", "4"} {
		s.succeeds("secret "+number, "set", "cluster", "site", "--secret", "a=@-")
		s.succeeds("", "apply", "-f", s.file("app", spec, configMap("a", number), secret))
	}
	equal(t, "the revisions", s.towline("get revisions --distribution app -o name").Stdout, "3\n4\n")

	const swept = "deleted old records"
	logs(t, s.hub.Process, swept)
	s.restart() // The hub sweeps as it starts.
	eventually(t, "a second sweep", func() (any, bool) { return nil, strings.Count(s.hub.Log(), swept) > 1 })

	s.comeBack()
	s.towline("wait distribution app")
	equal(t, "the ConfigMaps", s.configMaps(), "a=4")
	equal(t, "the Secret", s.field("secret/a", ".data.a"), base64.StdEncoding.EncodeToString([]byte("secret 4")))
}
