package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/test/bed"
)

func TestEachClusterGetsItsOwnContent(t *testing.T) {
	t.Parallel()
	needsSQLite(t)
	f := newFleet(t)
	small, staging := f.join(shared(t), "small", "--label", "size=small,towline.io/region=north"), f.join(shared(t), "staging", "--label", "env=staging")
	const password = "hunter\xff2\n"
	for _, s := range []*site{small, staging} {
		s.kubectl("", "create", "namespace", s.ns)
		f.towline("set cluster " + s.name + " --value ns=" + s.ns)
	}
	f.succeeds("", "set", "cluster", "small", "--value", "replicas=3", "--value", "a=no", "--value", "b=0755", "--value", "c=a: b ${cluster.name}", "--secret", "db=@"+writeTemp(t, "db", password))
	inNamespace := func(objects ...string) string {
		return writeTemp(t, "objects.yaml", strings.ReplaceAll(documents(objects...), " metadata: {name: ", ` metadata: {namespace: "${cluster.values.ns}", name: `))
	}
	settings := `{apiVersion: v1, kind: ConfigMap, metadata: {name: "for-${cluster.name}"}, data: {
	  a: "${cluster.values.a}", b: "${cluster.values.b}", c: "${cluster.values.c}", n1: "${cluster.values.replicas}", region: "${cluster.labels.towline.io/region:-none}",
	  literal: "{{ x }} ${VAR} $VAR ${cluster} $${cluster.name}"}}`
	web := strings.Replace(deployment("web", "web:1"), "spec: {selector", `spec: {replicas: "${cluster.values.replicas:-1}", selector`, 1)
	file := distributionFile(t, "app", fmt.Sprintf(`targets: {allClusters: true}
substitute: true
sources: [{path: %q}]
overrides:
  - {clusterSelector: env=staging, sources: [{path: %q}]}
  - {clusterSelector: size=small, target: {kind: Deployment, name: web}, patch: "spec: {template: {spec: {containers: [{name: main, image: 'web:small'}]}}}"}
  - {target: {kind: Deployment}, patch: [{op: add, path: /spec/minReadySeconds, value: 1}]}`,
		inNamespace(settings, web, `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {url: "db://${cluster.secrets.db}"}}`),
		inNamespace(web, configMap("only", "${cluster.values.colour}"))))

	contains(t, f.refuses("", "apply --wait -f "+file, "staging is Failed", "${cluster.values.colour}", "--value colour=VALUE"), "warning: it fails on staging")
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
	f.succeeds("rotated", "set", "cluster", "small", "--secret", "db=@-")
	f.towline("wait distribution app")
	equal(t, "the writes", fmt.Sprint(small.writes()[writes:]), "[patch secrets "+small.ns+"/db]")
	f.towline("label cluster small size-")
	small.becomes("deployment/web", "..image", "web:1")

	said := f.refuses("", "set cluster small --secret db=hunter2", "key=@FILE") + rendered + f.hub.Log() + small.agent.Log()
	for _, command := range []string{"get clusters -o json", "describe cluster small", "get events", "get deliveries -o json", "get distributions -o json"} {
		said += f.towline(command).Stdout
	}
	contains(t, said, `"secretKeys"`, "secret db set")
	f.hub.Stop()
	database, err := os.ReadFile(filepath.Join(f.hub.DataDir, "hub.db"))
	check(t, err)
	equal(t, "whether a secret shows", regexp.MustCompile(`hunter|aHVudGVy|ZGI6Ly9odW50|rotated|cm90YXRl|ZGI6Ly9yb3Rh`).MatchString(said+string(database)), false)

	// The agent has its values and secrets by itself.
	small.agent.Kill()
	small.kubectl("", "delete", "secret/db")
	check(t, small.agent.Start())
	small.becomes("secret/db", ".data.url", base64.StdEncoding.EncodeToString([]byte("db://rotated")))
}

func TestContentThatCannotWorkIsRefused(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.connect(f.simulate("a"))
	file := func(spec string, objects ...string) string {
		return distributionFile(t, "app", fmt.Sprintf("targets: {allClusters: true}\nsources: [{path: %q}]\n%s", writeTemp(t, "objects.yaml", documents(objects...)), spec))
	}
	patch := func(selector, patch string) string {
		return fmt.Sprintf("overrides: [{clusterSelector: %q, target: {kind: ConfigMap}, patch: %q}]", selector, patch)
	}
	const missing = "[{op: replace, path: /no/such, value: 1}]"
	for want, path := range map[string]string{
		"only in a Secret's stringData":          file("substitute: true", configMap("a", "${cluster.secrets.db}")),
		"data.value: a placeholder is not one":   file("substitute: true", configMap("a", "${cluster.value.x}")),
		"a placeholder in base64":                file("substitute: true", "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: JHtjbHVzdGVyLm5hbWV9}}"),
		"turn substitute on":                     file("", configMap("'${cluster.name}'", "1")),
		"for the cluster a, overrides[0] cannot": file(patch("", missing), canary),
		"cannot change what an object is":        file(patch("", "[{op: replace, path: /metadata/name, value: b}]"), canary),
		"neither a map to merge":                 file(patch("", "just words"), canary),
		"is no object of the distribution":       file(patch("", "data: {}"), opaque),
		"is not valid":                           file(patch("a=(", "data: {}"), canary),
		"overrides[0] hold no object":            file("overrides: [{sources: []}]", canary),
		"needs sources, or a patch":              file("overrides: [{clusterSelector: a=b}]", canary),
		"correct or report":                      file("drift: {mode: fix}", canary),
	} {
		f.refuses("", "apply -f "+path, want)
	}
	equal(t, "the distributions", f.towline("get distributions -o name").Stdout, "")
	contains(t, f.towline("apply -f "+file("", configMap("a", "${cluster.name}"))).Stderr, "since substitute is off")

	// A patch that is found out only later fails that cluster, which keeps what it has.
	s := f.join(shared(t), "site")
	s.shipFile("late", patch("odd", missing), canary)
	f.towline("label cluster site odd=yes")
	f.awaitDelivery("late", "site", failed, "overrides[0] cannot patch ConfigMap canary")
	s.settle()
	f.towline("label cluster site odd-")
	f.towline("wait distribution late")
}

func TestDiff(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	for name, labels := range map[string]string{"a": "env=prod", "b": "env=prod", "small": "env=prod,size=small", "old": "env=old", "new": "env=new"} {
		f.towline("create cluster " + name + " --label " + labels)
	}
	file := func(envs, image, password string) string {
		objects := documents(configMap("name", "${cluster.name}"), deployment("web", image),
			"{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {changed: "+password+", same: hunter3}}")
		return distributionFile(t, "app", fmt.Sprintf(`targets: {clusterSelector: "env in (%s)"}
substitute: true
sources: [{path: %q}]
overrides: [{clusterSelector: size=small, target: {kind: Deployment}, patch: "spec: {template: {spec: {containers: [{name: main, image: pinned}]}}}"}]`,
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
	events := f.events("")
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
	equal(t, "whether the pinned cluster has only the Secret's change", strings.HasSuffix(shown, "\n# on 1 cluster: small\n"+secretDiff), true)
	contains(t, diff(1, next, "--color=always").Stdout, "\x1b[32m+      - image: web:2\x1b[0m")

	moved := diff(1, file("prod,new", "web:1", "hunter1"))
	contains(t, moved.Stdout, "# gains 1 cluster: new\n# loses 1 cluster: old\n", "+    clusterSelector: env in (prod,new)", "--- ConfigMap name\n+++ /dev/null")
	contains(t, moved.Stderr, "--max-removals 1")
	equal(t, "whether a secret shows", strings.Contains(shown+moved.Stdout, "hunter"), false)
	contains(t, diff(2, "nowhere.yaml").Stderr, "does not exist")
	diff(2, first, "--no-such-flag")
	equal(t, "the number of events", f.events(""), events)
	contains(t, f.newUser("nat --role viewer --cluster-selector env=prod").try("", "diff", "-f", next).Stderr, "is taken")
}

func TestOldRevisionsAndUnusedContentAreCollected(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--keep-revisions=2")
	blobs := func() (count int) {
		const swept = "deleted old records"
		logs(t, s.hub.Process, swept)
		s.hub.Kill()
		before := strings.Count(s.hub.Log(), swept)
		s.resume() // It sweeps as it starts.
		eventually(t, "a sweep", func() (any, bool) { return nil, strings.Count(s.hub.Log(), swept) > before })
		s.inDatabase(func(tx *store.Tx) error {
			digests, err := tx.BlobDigests(t.Context())
			count = len(digests)
			return err
		})
		return count
	}
	ship := func(i int) {
		s.succeeds(fmt.Sprint("secret ", i), "set", "cluster", "site", "--secret", "a=@-")
		s.succeeds("", "apply", "-f", s.file("app", "substitute: true\noverrides: [{target: {kind: ConfigMap}, patch: 'data: {patched: x}'}]",
			configMap("a", fmt.Sprint(i)), `{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: "${cluster.secrets.a}"}}`))
	}
	s.goOffline()
	ship(1)
	ship(2)
	two := blobs()
	ship(3)
	ship(4)
	equal(t, "the number of blobs", blobs(), two)
	equal(t, "the revisions", s.towline("get revisions --distribution app -o name").Stdout, "3\n4\n")
	s.comeBack()
	s.towline("wait distribution app")
	equal(t, "what arrives", s.configMaps()+" "+s.field("secret/a", ".data.a"), "a=4 "+base64.StdEncoding.EncodeToString([]byte("secret 4")))
	s.towline("delete distribution app --wait")
	s.towline("set cluster site --remove-secret a")
	equal(t, "the number of blobs", blobs(), 0)
}
