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
	for _, empty := range []string{
		t.TempDir(),
		writeTemp(t, "comments.yaml", "# nothing\n---\n"),
		writeTemp(t, "list.yaml", "{apiVersion: v1, kind: List, items: []}"),
	} {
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
	source := writeTemp(t, "objects.yaml", canary)
	file := func(selector, patch string) string {
		override := fmt.Sprintf("{clusterSelector: %q, target: {kind: ConfigMap}, patch: %s}", selector, patch)
		return distributionFile(t, "app", fmt.Sprintf("targets: {allClusters: true}\nsources: [{path: %q}]\noverrides: [%s]", source, override))
	}
	for _, command := range []string{"render --cluster a", "apply"} {
		f.refuses("", command+" -f "+file("", "{$patch: delete}"), "delete every object")
	}
	contains(t, f.towline("apply -f "+file("env=porod", "{data: {a: b}}")).Stderr, "overrides[0] matches none of the targets")
}

func TestAMisspeltSecretIsNotShown(t *testing.T) {
	t.Parallel()
	f := newFleetIn(t, plainBed)
	f.towline("create cluster a")
	const misspelt = "{apiVersion: v1, kind: secret, metadata: {name: s}, stringData: {a: hunter2}}"
	said := f.refuses(misspelt, "render app --all-clusters --cluster a -f -", "the apiVersion v1 and the kind Secret")
	equal(t, "whether the value shows", strings.Contains(said, "hunter2"), false)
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
		return annotated("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, immutable: true, data: {value: "+value+"}}", recreate)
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
