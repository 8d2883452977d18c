package e2e

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/test/bed"
)

func TestCreateUpdatePruneDelete(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait --note first", configMap("a", "1"), configMap("b", "1"), deployment("web", "web:1"))
	equal(t, "the ready replicas", s.field("deployment/web", ".status.readyReplicas"), "1")
	reordered := s.ship("app --wait", deployment("web", "web:1"), configMap("b", "1"), configMap("a", "1"))
	contains(t, reordered.Stderr, "unchanged at revision 1")

	s.ship("app --wait=applied", configMap("a", "2"), configMap("c", "1"), deployment("web", bed.ImageBroken))
	equal(t, "the ConfigMaps", s.configMaps(), "a=2 c=1")
	s.awaitDelivery("app", s.name, progressing, "Deployment "+s.ns+"/web")
	s.refuses("", "wait distribution app --timeout 1s", "timed out", "site is Progressing")
	contains(t, s.towline("get objects --distribution app --cluster site").Stdout, "Deployment", "Progressing", "Healthy")
	contains(t, s.towline("describe distribution app").Stdout, "1 progressing", "first", "Deployment "+s.ns+"/web")

	s.refuses("# nothing\n", "apply app -f -"+s.here(), "no object", "--allow-empty")
	s.ship("app --dry-run --allow-empty")
	equal(t, "the revisions", s.towline("get revisions --distribution app -o name").Stdout, "1\n2\n")

	s.towline("delete distribution app --wait")
	equal(t, "what is left", s.kubectl("", "get", "configmaps,deployments", "-o", "name"), "")
	s.towline("wait distribution app --for deleted")
	stored := s.kubectl("", "-n", s.home, "get", "secrets", "-l", "towline.io/state in (index,chunk)", "-o", "name")
	equal(t, "the agent's state", stored, "")
}

func TestTargets(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	where := func(distribution string) string {
		f.towline("wait distribution " + distribution)
		return strings.Join(strings.Fields(f.towline("get deliveries -o name --distribution "+distribution).Stdout), " ")
	}
	f.apply("all --all-clusters", configMap("a", "1"))
	contains(t, f.apply("named --cluster b --cluster c", configMap("b", "1")).Stderr, "warning: there is no cluster b, c")
	contains(t, f.apply("prod --cluster-selector env=prod", configMap("c", "1")).Stderr, "warning: no cluster matches")

	a, b := f.simulate("a"), f.simulate("b")
	f.towline("create cluster a --label env=prod")
	f.connect(a)
	offline := f.connect(b)
	equal(t, "all", where("all"), "all/a all/b")
	equal(t, "named", where("named"), "named/b")
	equal(t, "prod", where("prod"), "prod/a")

	f.towline("label cluster -l !env env=prod")
	equal(t, "prod", where("prod"), "prod/a prod/b")
	f.refuses("", "label cluster a env-", "prod off 1 cluster (a)", "--max-removals 1")
	f.refuses(configMap("c", "1"), "apply prod -f - --cluster-selector env=pord --max-removals 1", "2 clusters (a, b)", "--max-removals 2")
	contains(t, f.towline("label cluster -l env env- --max-removals 2 --dry-run").Stderr, "takes off prod/a, prod/b")
	equal(t, "the label", f.cluster("a").GetLabels()["env"], "prod")
	f.towline("label cluster a env=test --max-removals 1")
	equal(t, "prod", where("prod"), "prod/b")

	sent := b.Assignments()
	f.apply("prod --cluster a,b --wait", configMap("c", "1"))
	equal(t, "the revision on b", f.awaitDelivery("prod", "b", healthy, "").GetAppliedRevision(), 2)
	equal(t, "the number of assignments for b, which had the content already", b.Assignments(), sent)

	offline.Stop()
	f.towline("wait cluster b --for disconnected")
	contains(t, f.apply("all --all-clusters --wait", configMap("a", "2")).Stderr, "healthy on 1 cluster", "skipped b (offline)")
	contains(t, f.towline("get distribution all").Stdout, "1 healthy, 1 offline")
}

func TestFoldersAndDistributionFiles(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	dir := t.TempDir()
	for name, content := range map[string]string{
		"a.yaml":         configMap("a", "1"),
		"deep/er/b.JSON": `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}, "data": {"value": "1"}}`,
		"README.md":      "# Not a manifest",
		".hidden/c.yaml": configMap("c", "1"),
		"app.towline.yml": "{apiVersion: towline.io/v1, kind: Distribution, metadata: {name: app}, " +
			"spec: {targets: {allClusters: true}, namespace: " + s.ns + ", sources: [{path: .}]}}",
	} {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o750))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	s.succeeds("", "apply", "-f", filepath.Join(dir, "app.towline.yml"), "--wait")
	equal(t, "the ConfigMaps", s.configMaps(), "a=1 b=1")
	same := s.succeeds("", "apply", "app", "--all-clusters", "-n", s.ns, "-f", filepath.Join(dir, "deep"), "-f", filepath.Join(dir, "a.yaml"))
	contains(t, same.Stderr, "unchanged")
}

// The set is large enough to be uploaded, and over the limit of a Secret even when compressed.
func TestLargeSet(t *testing.T) {
	t.Parallel()
	checkLargeSet(t, 4)
}

func TestASetOverGRPCsLimitForAMessage(t *testing.T) {
	long(t)
	t.Parallel()
	checkLargeSet(t, 9)
}

// checkLargeSet ships some ConfigMaps of 400 KiB each.
func checkLargeSet(t *testing.T, count int) {
	s := newSite(t, "--heartbeat=15s")
	var objects []string
	const large = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c%d"}, "data": {"value": "1"}, "binaryData": {"b": %q}}`
	random := rand.NewChaCha8([32]byte{1})
	for i := range count {
		data := make([]byte, 400<<10)
		_, _ = random.Read(data)
		objects = append(objects, fmt.Sprintf(large, i, base64.StdEncoding.EncodeToString(data)))
	}
	s.succeeds(strings.Join(objects, "\n"), strings.Fields("apply app -f - --wait"+s.here())...)

	s.goOffline()
	last := fmt.Sprint("configmap/c", count-1)
	s.kubectl("", "delete", last)
	s.comeBack()
	eventually(t, "the ConfigMap to be made from the stored chunks", func() (string, bool) { return "none", s.uid(last) != "" })
	s.ship("app --wait", configMap("small", "1"))
	equal(t, "the chunks", s.kubectl("", "-n", s.home, "get", "secrets", "-l", "towline.io/state=chunk", "-o", "name"), "")
}

func TestAnInvalidObjectStopsPruningAndNothingElse(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"), configMap("b", "1"), configMap("c", "1"))
	misspelt := "{apiVersion: v1, kind: ConfigMap, metadata: {name: b}, dta: {value: '2'}}"
	revision := documents(configMap("a", "2"), misspelt)
	s.refuses(revision, "apply app -f - --wait"+s.here(), "ConfigMap "+s.ns+"/b", ".dta", "towline describe")
	equal(t, "the ConfigMaps", s.configMaps(), "a=2 b=1 c=1")
	s.awaitCondition(s.name, condition.Synced, condition.False)

	s.ship("other --wait", configMap("other", "1"))
	s.ship("app --wait", configMap("a", "2"), configMap("b", "2"))
	equal(t, "the ConfigMaps", s.configMaps(), "a=2 b=2 other=1")
}

func TestCustomResources(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	group := unique("g") + ".example.com"
	objects := []string{
		"{apiVersion: " + group + "/v1, kind: Widget, metadata: {name: w, finalizers: [example.com/stay]}, spec: {big: 9007199254740993}}",
		deployment("operator", "operator:1"),
		widgetCRD(group),
		"{apiVersion: v1, kind: Namespace, metadata: {name: " + s.ns + "}}",
		volumeClaim("ReadWriteOnce"),
	}
	s.ship("app --wait=applied", objects...)
	equal(t, "the large number", s.field("widgets."+group+"/w", ".spec.big"), "9007199254740993")
	equal(t, "the number of failures on the way", s.events("Failed"), 0)

	s.towline("delete distribution app")
	s.awaitDelivery("app", s.name, removing, "the finalizer example.com/stay")
	if s.uid("deployment/operator") == "" {
		t.Fatal("the operator went before its resource")
	}
	s.kubectl("", "patch", "widgets."+group+"/w", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	s.towline("wait distribution app --for deleted")
	equal(t, "the operator", s.uid("deployment/operator"), "")
	kept := s.kubectl("", "get", "namespace/"+s.ns, "crd/widgets."+group, "pvc/data",
		"-o", "jsonpath={.items[*].kind} {.items[*].metadata.deletionTimestamp}")
	equal(t, "what is kept", kept, "Namespace CustomResourceDefinition PersistentVolumeClaim")
	contains(t, s.towline("get events").Stdout, "kept 3 objects")

	// What was kept is taken up again without --adopt.
	s.ship("app --wait=applied", objects[1:]...)
}

func TestAKindThatComesLater(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	group := unique("g") + ".example.com"
	widget := "{apiVersion: " + group + "/v1, kind: Widget, metadata: {name: w}}"
	s.refuses(widget, "apply app -f - --wait"+s.here(), "no kind Widget", "install its CRD")
	s.kubectl(widgetCRD(group), "apply", "-f", "-")
	s.towline("wait distribution app")
}

func TestJobs(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("endless --wait=applied", job("endless", bed.ImageEndless))
	eventually(t, "the Job to run", func() (string, bool) { return "no pod", s.field("job/endless", ".status.active") == "1" })
	s.awaitDelivery("endless", s.name, progressing, "not completed")
	first := s.uid("job/endless")
	s.kubectl("", "delete", "job/endless")
	eventually(t, "a Job that was killed to run again", func() (string, bool) {
		uid := s.uid("job/endless")
		return uid, uid != "" && uid != first
	})
	s.refuses(job("failing", bed.ImageFailing), "apply failing -f - --wait"+s.here(), "Job "+s.ns+"/failing")
	s.awaitDelivery("failing", s.name, failed, "has been cleaned up")
}

func TestSecretValuesStaySecret(t *testing.T) {
	t.Parallel()
	needsSQLite(t)
	s := newSite(t)
	const value = "73310042991"
	secret := func(fields string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: s}, " + fields + "}"
	}
	s.ship("app --wait", secret("stringData: {a: '"+value+"', b: x}"))
	s.ship("app --wait", secret("stringData: {a: '"+value+"'}"))
	encoded := base64.StdEncoding.EncodeToString([]byte(value))
	equal(t, "the data", s.field("secret/s", ".data"), `{"a":"`+encoded+`"}`)

	var said strings.Builder
	for fields, want := range map[string]string{
		"stringData: {a: " + value + "}":        "stringData[a]",
		"data: {a: '" + value + "!'}":           "data[a]",
		"immutable: '" + value + "'":            ".immutable",
		"type: '" + value + "'":                 "type",
		"stringData: {a: *" + value + "}":       "not valid YAML",
		"stringData: {a: '" + value + "}":       "not valid YAML",
		"stringData: {a: !!bool " + value + "}": "not valid YAML",
	} {
		said.WriteString(s.refuses(secret(fields), "apply app -f - --wait"+s.here(), want))
	}
	said.WriteString(s.towline("get events").Stdout + s.towline("get deliveries -o json").Stdout + s.hub.Log() + s.agent.Log())
	files, err := filepath.Glob(filepath.Join(s.hub.DataDir, "hub.db*"))
	check(t, err)
	for _, file := range files {
		data, err := os.ReadFile(file)
		check(t, err)
		said.Write(data)
	}
	for _, form := range []string{value, encoded} {
		if at := strings.Index(said.String(), form); at >= 0 {
			t.Errorf("the value is in %q", said.String()[max(at-200, 0):at+len(form)])
		}
	}
}
