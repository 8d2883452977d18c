package drift

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
)

const replicas = `{"f:replicas":{}}`

func TestYield(t *testing.T) {
	for _, c := range []struct {
		name, manifest, live, managedSet string
		yields                           bool
	}{
		{"to an autoscaler", "replicas: 2", "replicas: 5", updated("hpa scale", replicas), true},
		{"to an injector of a CA", "caBundle: a", "caBundle: b", updated("injector", `{"f:caBundle":{}}`), true},
		{"an empty string", "cert: ''", "cert: b", updated("issuer", `{"f:cert":{}}`), true},
		{"an empty list", "rules: []", "rules: [a]", updated("aggregator", `{"f:rules":{}}`), true},
		{"a null", "data: null", "data: {a: b}", updated("issuer", `{"f:data":{}}`), true},
		{"not to a person who scales", "replicas: 2", "replicas: 5", updated("kubectl scale", replicas), false},
		{"not to a competing tool", "cert: ''", "cert: b", updated("argocd-controller", `{"f:cert":{}}`), false},
		{"not to Towline itself", "cert: ''", "cert: b", applied("towline/other", `{"f:cert":{}}`), false},
		{"not to a writer of status", "cert: ''", "cert: b", updated("issuer status", `{"f:cert":{}}`), false},
		{"not a field that has a value", "replicas: 2", "replicas: 5", updated("operator", replicas), false},
		{"not a field that the manifest lacks", "a: b", "replicas: 5", updated("hpa scale", replicas), false},
		{"not an item of a list", "args: ['']", "args: [b]", updated("operator", `{"f:args":{"i:0":{}}}`), false},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, want := decode(t, c.manifest), decode(t, c.manifest)
			if c.yields {
				want = decode(t, c.live)
			}
			if yielded := Yield(got, liveObject(t, c.live, c.managedSet), nil, true); yielded != c.yields || !cmp.Equal(got, want) {
				t.Errorf("it gives %v and %t, want %v and %t", got, yielded, want, c.yields)
			}
		})
	}
}

func TestAnAutoscalerCanBeOverridden(t *testing.T) {
	live := liveObject(t, "replicas: 5", updated("hpa scale", replicas))
	want := decode(t, "replicas: 2")
	if Yield(want, live, nil, false) || want["replicas"] != int64(2) {
		t.Errorf("the manifest has become %v", want)
	}
	if !ScaledByController(live) || ScaledByController(liveObject(t, "replicas: 5", updated("kubectl scale", replicas))) {
		t.Error("an autoscaler is not told from kubectl scale")
	}
}

func TestHasAutoscaler(t *testing.T) {
	autoscalers := []unstructured.Unstructured{{Object: decode(t, "spec: {scaleTargetRef: {kind: Deployment, name: web}}")}}
	for key, want := range map[manifest.Key]bool{
		{Kind: "Deployment", Name: "web"}:  true,
		{Kind: "Deployment", Name: "db"}:   false,
		{Kind: "StatefulSet", Name: "web"}: false,
	} {
		if got := HasAutoscaler(key, autoscalers); got != want {
			t.Errorf("whether %s has one is %t", key, got)
		}
	}
}

func TestOverlay(t *testing.T) {
	const manifestText = "{c: [{name: a, image: '1'}, {name: b, image: '1'}], m: {a/b: '1', gone: '1'}}"
	live := decode(t, "{c: [{name: sidecar, image: '9'}, {name: a, image: '2'}, {name: b, image: '3'}], m: {a/b: '2', more: '2'}}")
	for pointer, want := range map[string]string{
		"/c/0/image": "{c: [{name: a, image: '2'}, {name: b, image: '1'}], m: {a/b: '1', gone: '1'}}",
		"/c/*/image": "{c: [{name: a, image: '2'}, {name: b, image: '3'}], m: {a/b: '1', gone: '1'}}",
		"/c/1":       "{c: [{name: a, image: '1'}, {name: b, image: '3'}], m: {a/b: '1', gone: '1'}}",
		"/m/a~1b":    "{c: [{name: a, image: '1'}, {name: b, image: '1'}], m: {a/b: '2', gone: '1'}}",
		"/m/*":       "{c: [{name: a, image: '1'}, {name: b, image: '1'}], m: {a/b: '2'}}",
		"/m/more":    manifestText,
		"/c/7/x/y":   manifestText,
	} {
		steps, err := manifest.ParsePointer(pointer)
		if err != nil {
			t.Fatal(err)
		}
		got := decode(t, manifestText)
		overlay(got, live, steps)
		if !cmp.Equal(got, decode(t, want)) {
			t.Errorf("%s gives %v", pointer, got)
		}
	}
}

func TestAnIgnoredValueStaysWhenTheManifestDropsIt(t *testing.T) {
	got := decode(t, "spec: {args: [a, b]}")
	live := liveObject(t, "spec: {replicas: 3, selector: {a: b}, args: [c]}")
	yielded := Yield(got, live, []string{"/spec/replicas", "/spec/selector", "/spec/args/*", "no pointer"}, true)
	if want := decode(t, "spec: {replicas: 3, args: [c, b]}"); !yielded || !cmp.Equal(got, want) {
		t.Errorf("it gives %v and %t, want %v", got, yielded, want)
	}
}

func TestWhichPointersAreIgnored(t *testing.T) {
	hold := &agentv1.Hold{Drift: &towlinev1.Drift{Ignore: []*towlinev1.IgnoredField{
		{Path: "/all"},
		{Path: "/secrets", Objects: &towlinev1.ObjectSelector{Kind: "Secret"}},
		{Path: "/maps", Objects: &towlinev1.ObjectSelector{Kind: "ConfigMap"}},
	}}}
	ignored := Ignored(manifest.Key{Kind: "ConfigMap", Name: "a"}, hold)
	entry := &statev1.Entry{Ignored: []string{"/old", "/maps"}}
	got := [][]string{ignored, StillIgnored(entry, ignored), NoLongerIgnored(entry, ignored)}
	if diff := cmp.Diff([][]string{{"/all", "/maps"}, {"/maps"}, {"/old"}}, got); diff != "" {
		t.Errorf("what is ignored, still is, and no longer is (-want +got):\n%s", diff)
	}
}
