package source

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/towline-io/towline/internal/manifest"
)

// everyField is a distribution file that sets each field that there is.
const everyField = `
apiVersion: towline.io/v1
kind: Distribution
metadata: {name: shop, labels: {team: retail}}
spec:
  targets: {allClusters: false, clusterNames: [a], clusterSelector: env=prod}
  namespace: shop
  adopt: true
  substitute: true
  sources: &sources
    - path: manifests
    - kustomize: base
    - helm: {chart: a, repo: b, version: c, plainHTTP: true, release: d, valuesFiles: [e], values: {}, kubeVersion: '1.33',
             apiVersions: [g], wait: true}
  overrides:
    - {clusterSelector: env=test, sources: *sources, target: {group: apps, kind: Deployment, namespace: shop, name: web}, patch: "a: b"}
  drift: {mode: report, ignore: [{group: apps, kind: Deployment, namespace: shop, name: web, path: /spec/replicas}]}
  health:
    - {group: "", kind: Service, namespace: shop, name: web, ignore: true}
    - healthy: &checks [{condition: Ready, in: ["True"]}, {path: /status/url, exists: true}]
      failed: *checks
  dependsOn: [database]
  rollout:
    waves: [{name: first, clusterSelector: env=test, size: 10%, manual: true}]
    soak: 1m
    timeout: 5m
    maxFailures: 10%
    onFailure: pause
    revertIfCutOff: 10m
    prePull: true
    window: {days: [Mon], from: "01:00", to: "05:00"}
`

// shapes has a value of each sort, by the words that errors use for it.
var shapes = map[string]any{
	"text": "x", "number": 1.5, "read as true": true, "a list": []any{"x"}, "a map": map[string]any{"x": "x"},
}

// jargon matches what only the authors of a decoder would understand.
var jargon = regexp.MustCompile(`(?i)marshal|\bGo (struct|value)|struct ?\{|interface ?\{|map\[|\[\]\w|!!|node\b|` +
	` (json|yaml): |json:"|(?-i:\b(types|v1|chart|source)\.[A-Z])|float64|strconv|%!`)

// place is one value in a document.
type place struct {
	path  string
	value any
	set   func(any)
}

// placesIn returns every value below a node, at any depth.
func placesIn(node any, path string) []place {
	var children []place
	switch node := node.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			children = append(children, place{strings.TrimPrefix(path+"."+key, "."), node[key], func(v any) { node[key] = v }})
		}
	case []any:
		for i := range node {
			children = append(children, place{fmt.Sprintf("%s[%d]", path, i), node[i], func(v any) { node[i] = v }})
		}
	}
	all := slices.Clone(children)
	for _, child := range children {
		all = append(all, placesIn(child.value, child.path)...)
	}
	return all
}

func decodeYAML(t *testing.T, text string) map[string]any {
	t.Helper()
	var document map[string]any
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatal(err)
	}
	return document
}

func encodeJSON(t *testing.T, document any) string {
	t.Helper()
	data, err := json.Marshal(document)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// eachWrongShape calls try with a document again and again, each time with one value of another sort.
func eachWrongShape(t *testing.T, original string, try func(document, path, found string)) {
	t.Helper()
	document := decodeYAML(t, original)
	for _, p := range placesIn(document, "") {
		for found, value := range shapes {
			if reflect.TypeOf(value) != reflect.TypeOf(p.value) {
				p.set(value)
				try(encodeJSON(t, document), p.path, found)
			}
		}
		p.set(p.value)
	}
}

func refusalOf(document string) string {
	_, err := parseDistribution(manifest.File{Name: "d.yaml", Data: []byte(document)})
	return fmt.Sprint(err)
}

func checkPlain(t *testing.T, what, message string) {
	t.Helper()
	if word := jargon.FindString(message); word != "" {
		t.Errorf("%s: %q is jargon, in: %s", what, word, message)
	}
}

func TestTheSampleHasEveryField(t *testing.T) {
	file, err := parseDistribution(manifest.File{Data: []byte(everyField)})
	if err != nil {
		t.Fatal(err)
	}
	indexes := regexp.MustCompile(`\[\d+\]`)
	paths := func(text string) []string {
		var all []string
		for _, p := range placesIn(decodeYAML(t, text), "") {
			all = append(all, indexes.ReplaceAllString(p.path, "[]"))
		}
		return all
	}
	written := paths(everyField)
	for _, path := range paths(encodeJSON(t, file)) {
		if !slices.Contains(written, path) {
			t.Errorf("everyField lacks %s", path)
		}
	}
}

func TestEveryFieldInEveryWrongShape(t *testing.T) {
	eachWrongShape(t, everyField, func(document, path, found string) {
		message := refusalOf(document)
		if strings.HasSuffix(path, ".patch") && (found == "a list" || found == "a map") {
			has(t, message, "<nil>")
			return
		}
		path = strings.Replace(path, "labels.team", `labels["team"]`, 1)
		want := `^d\.yaml, document 1 \(line 1\): (in a distribution file, )?` + regexp.QuoteMeta(path) + ` must be .+, but it is .*` + found
		if !regexp.MustCompile(want).MatchString(message) {
			t.Errorf("%s as %s: %s", path, found, message)
		}
		checkPlain(t, path, message)
	})
}

func TestAnUnknownFieldAnywhere(t *testing.T) {
	document := decodeYAML(t, everyField)
	for _, p := range placesIn(document, "") {
		fields, isMap := p.value.(map[string]any)
		if !isMap || strings.HasSuffix(p.path, ".labels") || strings.HasSuffix(p.path, ".values") {
			continue
		}
		known := slices.Collect(maps.Keys(fields))
		fields["typo"] = 1
		before, after, _ := strings.Cut(refusalOf(encodeJSON(t, document)), " takes ")
		has(t, before, `d.yaml, document 1 (line 1): unknown field "`+p.path+`.typo"`)
		has(t, after, known...)
		delete(fields, "typo")
	}
}

func TestWhatAMistakeIsCalled(t *testing.T) {
	for _, c := range []struct{ spec, want string }{
		{
			"{rollout: {window: [Mon]}}",
			`spec.rollout.window must be text such as "Mon-Sat 23:00-05:00", or a map (with days, from and to), but it is a list; ` +
				"for each cluster's own windows, write cluster",
		},
		{"{rollout: {window: {days: [Mo]}}}", `spec.rollout.window.days[0] must be a day such as Mon or Monday, but it is "Mo"`},
		{"{rollout: {soak: 120}}", "spec.rollout.soak must be a duration such as 90s, 10m or 48h, but it is the number 120"},
		{"{rollout: {onFailure: stop}}", `spec.rollout.onFailure must be pause or rollback, but it is "stop"`},
		{"{health: [{healthy: [{condition: Ready, in: [True]}]}]}", "spec.health[0].healthy[0].in[0] must be text, but it is read as true"},
		{"{health: [{kind: Certificate}]}", "spec.health[0]: it says nothing; give it healthy, failed, or ignore: true"},
		{"{drift: {mode: fix}}", `spec.drift.mode must be correct or report, but it is "fix"`},
		{"{targets: {clusterSelector: {env: prod}}}", "spec.targets.clusterSelector must be text such as env=prod, but it is a map"},
		{"{targets: {clusterNames: [se, no]}}", "spec.targets.clusterNames[1] must be text, but it is read as false; put it in quotes"},
		{"{dependsOn: database}", "spec.dependsOn must be a list, but it is text"},
		{"{sources: [manifests]}", "spec.sources[0] must be a map (with path, kustomize and helm), but it is text"},
		{"{sources: [{}]}", "spec.sources[0] must have exactly one of path, kustomize and helm, but it has none"},
		{"{sources: [{path: a, kustomize: b}]}", "but it has path and kustomize"},
		{"{sources: [{path: '-'}]}", `spec.sources[0].path must be a file or a folder, but it is "-"`},
		{"{overrides: [{sources: [{helm: {}}]}]}", "spec.overrides[0].sources[0].helm has no chart"},
		{`{"adopt": true, "adopt": false}`, `the key "adopt" is there twice`},
		{`{"adopt": [], "adopt": false}`, `the key "adopt" is there twice`},
		{`{"adopt": 1e999}`, "a number is out of range"},
	} {
		has(t, refusalOf(`{"apiVersion": "towline.io/v1", "kind": "Distribution", "spec": `+c.spec+"}"), "d.yaml", c.want)
	}
}

const (
	kustomization = `
resources: [a.yaml]
namePrefix: prod-
labels: [{pairs: {team: retail}, includeSelectors: true}]
images: [{name: web, newTag: v2}]
replicas: [{name: web, count: 2}]
configMapGenerator: [{name: settings, literals: [a=b]}]
patches: [{target: {kind: Deployment}, patch: "- {op: add, path: /spec/paused, value: true}"}]
`
	deployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, labels: {a: b}, annotations: {a: b}}
spec: {replicas: 1, selector: {matchLabels: {a: b}}, template: {spec: {containers: [{name: web, image: web}]}}}
`
)

func TestAKustomizationInEveryWrongShape(t *testing.T) {
	eachWrongShape(t, kustomization, func(document, path, found string) {
		_, err := Kustomize(folderOf(t, map[string]string{"kustomization.yaml": document, "a.yaml": deployment}))
		path = strings.Replace(path, "pairs.team", `pairs["team"]`, 1)
		has(t, fmt.Sprint(err), "kustomization.yaml, document 1 (line 1): "+path+" must be ", found)
		checkPlain(t, path, fmt.Sprint(err))
	})
}

func TestWhatAMistakeInAKustomizeResourceIsCalled(t *testing.T) {
	const origin = "a.yaml, document 1 (line 1): "
	for _, c := range []struct{ resource, want string }{
		// Kustomize panics on this one.
		{strings.Replace(deployment, "annotations: {a: b}", "annotations: [a]", 1), origin + "metadata.annotations must be a map"},
		{"[a]", origin + "it is a list, not a Kubernetes object"},
		{"a: b: c", origin + "not valid YAML near line 1"},
		{"{apiVersion: v1, kind: Secret}", origin + "the Secret has no metadata.name"},
		{strings.Replace(deployment, "replicas: 1", "replicas: [1]", 1), "the field spec/replicas or one above it holds the wrong sort"},
	} {
		_, err := Kustomize(folderOf(t, map[string]string{"kustomization.yaml": kustomization, "a.yaml": c.resource}))
		has(t, fmt.Sprint(err), c.want)
	}
}

// Kustomize lets many of these through, for the hub or the cluster to judge.
func TestAKustomizeResourceInEveryWrongShape(t *testing.T) {
	if _, err := Kustomize(folderOf(t, map[string]string{"kustomization.yaml": kustomization, "a.yaml": deployment})); err != nil {
		t.Fatalf("the sample itself is refused: %v", err)
	}
	eachWrongShape(t, deployment, func(document, path, found string) {
		_, err := Kustomize(folderOf(t, map[string]string{"kustomization.yaml": kustomization, "a.yaml": document}))
		checkPlain(t, path+" as "+found, fmt.Sprint(err))
	})
}

func TestAChartsFilesInTheWrongShape(t *testing.T) {
	withoutHelm(t)
	for _, c := range []struct{ file, content, want string }{
		{"mine.yaml", "[a]", "mine.yaml, document 1 (line 1): the document must be a map of values, but it is a list"},
		{"mine.yaml", `{"a": 1e999}`, "mine.yaml, document 1 (line 1): a number is out of range"},
		{"chart/values.yaml", "[a]", "the document must be a map, but it is a list"},
		{"chart/Chart.yaml", "{apiVersion: v2, name: [web], version: 1.2.3}", "name must be text, but it is a list"},
		{"chart/templates/all.yaml", "{apiVersion: v1, kind: [Secret]}", "kind must be text, but it is a list"},
		{"chart/templates/all.yaml", "{apiVersion: v1, kind: Secret, metadata: [a]}", "metadata must be a map, but it is a list"},
		{"chart/templates/all.yaml", "hello", "the document must be a map, but it is text"},
	} {
		files := chart("")
		files["mine.yaml"] = "{}"
		files[c.file] = c.content
		message := load(t, "{helm: {chart: ./chart, valuesFiles: [mine.yaml]}}", files)
		has(t, message, filepath.Base(c.file), c.want)
		checkPlain(t, c.file, message)
	}
}

func TestSlipsOfTypingInADistributionFileAreNamed(t *testing.T) {
	const head = "apiVersion: towline.io/v1\nkind: Distribution\nmetadata: {name: a}\nspec:\n"
	for spec, want := range map[string]string{
		"  targets: {clusterSelector: env=dev}\n  targets: {allClusters: true}\n": `"targets" is there twice, the second time on line 6`,
		"\ttargets: {allClusters: true}\n":                                        "line 5 is indented with a tab",
		"  targets:\n    clusterSelector:\u00a0env=dev\n":                         "line 6 has a non-breaking space",
		"\u00a0\u00a0adopt: true\n":                                               "line 5 has a non-breaking space",
	} {
		has(t, refusalOf(head+spec), "d.yaml", want)
	}
}
