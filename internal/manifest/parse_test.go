package manifest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const (
	clean = `apiVersion: v1
kind: ConfigMap
metadata:
  name: a
data:
  script: |
    echo ${HOME} {{ blåbær }}
    ---
`
	cleanJSON = `{"apiVersion":"v1","data":{"script":"echo ${HOME} {{ blåbær }}\n---\n"},"kind":"ConfigMap","metadata":{"name":"a"}}`
)

func parse(content string) ([]string, error) {
	objects, err := Parse([]File{{Name: "f.yaml", Data: []byte(content)}}, "shop")
	var bodies []string
	for _, o := range objects {
		bodies = append(bodies, string(o.JSON))
	}
	return bodies, err
}

func TestOneObjectInManyForms(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	untyped := strings.NewReplacer(`"apiVersion":"v1",`, "", `"kind":"ConfigMap",`, "").Replace(cleanJSON)
	for name, content := range map[string]string{
		"clean":           clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark": "\uFEFF" + clean,
		"joined with cat": "# one\n---\n\uFEFF" + clean,
		"PowerShell":      utf16,
		"empty documents": "%YAML 1.1\n---\n# nothing\n--- # nor here\n\n---\n" + clean + "...\n---\nnull\n---",
		"JSON":            cleanJSON,
		"after a marker":  "--- " + cleanJSON,
		"List":            `{"apiVersion": "v1", "kind": "List", "items": [` + cleanJSON + `]}`,
		"typed list":      `{"apiVersion": "v1", "kind": "ConfigMapList", "items": [` + untyped + `]}`,
		"merge key":       strings.Replace(clean, "  name: a", "  <<: &names {name: a}", 1),
		"kubectl get": strings.Replace(clean, "  name: a", `  name: a
  uid: "1"
  resourceVersion: "2"
  creationTimestamp: null
  managedFields: []
  ownerReferences: [{uid: "3"}]
  annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}`, 1) + "status: {}\n",
	} {
		got, err := parse(content)
		if diff := cmp.Diff([]string{cleanJSON}, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestLargeIntegersAndListKindsSurvive(t *testing.T) {
	const want = `{"apiVersion":"example.com/v1","items":[9007199254740993],"kind":"AllowList","metadata":{"name":"a"}}`
	for _, content := range []string{want, "# YAML\n" + want} {
		if got, err := parse(content); err != nil || len(got) != 1 || got[0] != want {
			t.Errorf("got %v, %v", got, err)
		}
	}
}

func TestObjectsComeInPhases(t *testing.T) {
	want := []string{
		"v1 Namespace", "apiextensions.k8s.io/v1 CustomResourceDefinition", "rbac.authorization.k8s.io/v1 Role", "v1 Secret",
		"rbac.authorization.k8s.io/v1 RoleBinding", "apps/v1 Deployment", "a.example.com/v1 Service",
		"admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration",
	}
	var content strings.Builder
	for _, object := range slices.Backward(want) {
		apiVersion, kind, _ := strings.Cut(object, " ")
		fmt.Fprintf(&content, "---\n{apiVersion: %s, kind: %s, metadata: {name: a}}\n", apiVersion, kind)
	}
	objects, err := Parse([]File{{Data: []byte(content.String())}}, "")
	if err != nil || len(objects) != len(want) {
		t.Fatal(objects, err)
	}
	for i, o := range objects {
		if !strings.HasSuffix(want[i], " "+o.Key.Kind) {
			t.Errorf("object %d is a %s, want %s", i, o.Key.Kind, want[i])
		}
	}
}

func TestRefusals(t *testing.T) {
	object := func(metadata string) string {
		return "{apiVersion: v1, kind: ConfigMap, metadata: {" + metadata + "}}\n"
	}
	nodeBomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		nodeBomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	twice := object("name: a") + "---\n" + object("name: a, namespace: shop")
	var many strings.Builder
	for i := range MaxObjects + 1 {
		fmt.Fprintf(&many, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c%d"}}`, i)
	}
	for name, c := range map[string]struct{ content, want string }{
		"syntax":           {clean + "---\n# two\nkind: [\n\n", "f.yaml, document 2 (line 10): not valid YAML near line 12"},
		"tab":              {"kind: x\n\tname: y\n", "near line 2"},
		"tab as indent":    {clean + "---\nmetadata:\n\tname: a\n", "line 11 is indented with a tab"},
		"no-break space":   {"apiVersion:\u00a0v1\nkind: a\n", "line 1 has a non-breaking space"},
		"Markdown":         {"```yaml\n" + clean + "```\n", "line 1 is a Markdown code fence"},
		"JSON comment":     {"// Mine\n{\n  \"kind\": \"a\"\n}\n", "line 1 starts with //"},
		"not an object":    {"hello", "not a Kubernetes object"},
		"no kind":          {"{apiVersion: v1}", "kind is missing"},
		"twice":            {twice, "in f.yaml, document 1 (line 1), and in f.yaml, document 2 (line 3)"},
		"no separator":     {object("name: a") + object("name: b"), "put a line of --- between objects"},
		"joined":           {clean + clean, "put a line of --- between objects"},
		"end marker":       {clean + "...\n" + object("name: b"), "more text follows"},
		"outdented":        {"  apiVersion: v1\n  kind: ConfigMap\n  metadata: {name: a}\ndata: {}\n", "check its indentation"},
		"path in name":     {object("name: ../secrets/x"), "not a valid name"},
		"number as name":   {object("name: 1"), "put it in quotes"},
		"number as label":  {object("name: a, labels: {version: 1}"), `metadata.labels["version"] must be text`},
		"generated name":   {object("generateName: a-"), "only a generateName"},
		"misspelt keep":    {object("name: a, annotations: {towline.io/prune: kep}"), `must be "keep" or "delete"`},
		"template":         {"kind: {{ .Values.kind }}", "render the template first"},
		"Latin-1":          {"kind: bl\xe5", "save it as UTF-8"},
		"many aliases":     {nodeBomb, "aliases expand"},
		"large aliases":    {"a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a, ", 90) + "]", "aliases expand"},
		"too many objects": {many.String(), "limit of 10,000 objects"},
		"too large":        {strings.Repeat(" ", MaxBytes+1), "limit of 32 MiB"},
	} {
		if _, err := parse(c.content); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestKept(t *testing.T) {
	for _, c := range []struct {
		key         Key
		annotations map[string]string
		want        bool
	}{
		{Key{Kind: "ConfigMap"}, nil, false},
		{Key{Kind: "ConfigMap"}, map[string]string{PruneAnnotation: "keep"}, true},
		{Key{Kind: "ConfigMap"}, map[string]string{PruneAnnotation: "kep"}, true},
		{Key{Kind: "ConfigMap"}, map[string]string{"helm.sh/resource-policy": "keep"}, true},
		{Key{Kind: "PersistentVolume"}, nil, true},
		{Key{Kind: "Namespace"}, map[string]string{PruneAnnotation: "delete"}, false},
	} {
		if got := c.key.Kept(c.annotations); got != c.want {
			t.Errorf("%v with %v: kept is %v", c.key, c.annotations, got)
		}
	}
}
