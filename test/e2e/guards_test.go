package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestOneEmptySourceAmongSeveralIsRefused(t *testing.T) {
	t.Parallel()
	f := newFleetIn(t, plainBed)
	full := writeTemp(t, "full.yaml", canary)
	for _, empty := range []string{t.TempDir(), writeTemp(t, "comments.yaml", "# nothing\n---\n"), writeTemp(t, "list.yaml", "{apiVersion: v1, kind: List, items: []}")} {
		file := distributionFile(t, "app", fmt.Sprintf("targets: {allClusters: true}\nsources: [{path: %q}, {path: %q}]", full, empty))
		for _, command := range []string{"apply -f " + file, "apply app --all-clusters -f " + empty + " -f " + full} {
			f.refuses("", command, empty+" holds no object", "--allow-empty")
			f.towline(command + " --allow-empty")
		}
	}
}

func TestOverridesThatWouldDoHarm(t *testing.T) {
	t.Parallel()
	f := newFleetIn(t, plainBed)
	f.towline("create cluster a")
	var objects []string
	for i := range 200 {
		objects = append(objects, configMap(fmt.Sprint("c", i), "x"))
	}
	file := func(selector, patch string) string {
		return distributionFile(t, "app", fmt.Sprintf("targets: {allClusters: true}\nsources: [{path: %q}]\noverrides: [{clusterSelector: %q, target: {kind: ConfigMap}, patch: %s}]",
			writeTemp(t, "objects.yaml", documents(objects...)), selector, patch))
	}
	f.refuses("", "render --cluster a -f "+file("", "{data: {big: "+strings.Repeat("x", 200<<10)+"}}"), "over 32 MiB")
	f.refuses("", "apply -f "+file("", "{$patch: delete}"), "delete every object")
	contains(t, f.towline("apply -f "+file("env=porod", "{data: {a: b}}")).Stderr, "overrides[0] matches none of the targets")
}

func TestAMisspeltSecretIsNotShown(t *testing.T) {
	t.Parallel()
	f := newFleetIn(t, plainBed)
	f.towline("create cluster a")
	for _, head := range []string{"apiVersion: v1, kind: secret", "apiVersion: core/v1, kind: Secret", "apiVersion: v1, kind: Secrets"} {
		said := f.refuses("{"+head+", metadata: {name: s}, stringData: {a: hunter2}}", "render app --all-clusters --cluster a -f -", "the apiVersion v1 and the kind Secret")
		equal(t, "whether the value shows", strings.Contains(said, "hunter2"), false)
	}
}

func TestDriftFromFalseAndFromEmpty(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}, automountServiceAccountToken: false}",
		"{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}")
	s.change("kubectl-edit", "serviceaccount/a", `{"automountServiceAccountToken": null}`)
	s.becomes("serviceaccount/a", ".automountServiceAccountToken", "false")
	s.change("kubectl-edit", "networkpolicy/deny", `{"spec": {"podSelector": {"matchLabels": {"x": "y"}}}}`)
	s.becomes("networkpolicy/deny", ".spec.podSelector", "{}")
}

func TestAnIgnoredFieldOutlivesItsPlaceInTheManifest(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const ignore = "drift: {ignore: [{path: /spec/replicas}]}"
	s.shipFile("app", ignore, strings.Replace(deployment("web", "web:1"), "spec: {", "spec: {replicas: 3, ", 1))
	s.shipFile("app", ignore, deployment("web", "web:2"))
	equal(t, "the replicas", s.field("deployment/web", ".spec.replicas"), "3")
}

func TestRecreationSparesWhatIsKeptByHand(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	fixed := func(value string) string {
		return `{apiVersion: v1, kind: ConfigMap, metadata: {name: a, annotations: {towline.io/recreate: "true"}}, immutable: true, data: {value: ` + value + "}}"
	}
	s.ship("app --wait", fixed("v1"))
	s.kubectl("", "annotate", "configmap/a", "towline.io/prune=keep")
	s.refuses(fixed("v2"), "apply app --wait -f -"+s.here(), "protected from deletion")
	equal(t, "the value", s.field("configmap/a", ".data.value"), "v1")
}

func TestAHandoverKeepsWhatPeopleHaveAdded(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("from --wait", configMap("a", "v1"), canary)
	s.kubectl("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {note: mine}}", "apply", "--server-side", "-f", "-")
	s.ship("to", configMap("a", "v2"))
	s.ship("from --wait", canary)
	s.towline("wait distribution to")
	equal(t, "the data", s.field("configmap/a", ".data"), `{"note":"mine","value":"v2"}`)
}
