package decide

import (
	"maps"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/compress"
)

const (
	configMapA = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
	configMapB = "{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}"
	hookJob    = "{apiVersion: batch/v1, kind: Job, metadata: {name: hook, annotations: {towline.io/hook: before}}}"
)

var agentWorkload = manifest.Key{Group: "apps", Kind: "DaemonSet", Namespace: "towline-system", Name: "towline-agent"}

func blobOf(t *testing.T, data []byte) *statev1.Blob {
	t.Helper()
	compressed, err := compress.Encode(data)
	if err != nil {
		t.Fatal(err)
	}
	return &statev1.Blob{Digest: shortDigest(data), Data: compressed}
}

func contentOf(t *testing.T, objects ...string) *statev1.Content {
	t.Helper()
	content := &statev1.Content{}
	for _, object := range objects {
		content.Blobs = append(content.Blobs, blobOf(t, toJSON(object)))
	}
	return content
}

func mustRead(t *testing.T, hold *agentv1.Hold, content *statev1.Content, previous Revision) Revision {
	t.Helper()
	revision, err := ReadRevision(hold, content, previous, agentWorkload)
	if err != nil {
		t.Fatal(err)
	}
	return revision
}

func revisionOf(t *testing.T, objects ...string) Revision {
	t.Helper()
	return mustRead(t, nil, contentOf(t, objects...), Revision{})
}

func namesOf(r Revision) []string {
	var names []string
	for _, o := range r.Objects {
		names = append(names, o.ManifestKey.Name)
	}
	return names
}

func TestObjectsGoByPhaseThenWeightThenPhase(t *testing.T) {
	revision := revisionOf(t,
		"{apiVersion: v1, kind: Pod, metadata: {name: after, annotations: {towline.io/hook: after}}}",
		"{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}",
		configMapA,
		hookJob,
		"{apiVersion: v1, kind: Secret, metadata: {name: script, annotations: {towline.io/hook: before, towline.io/hook-weight: '-1'}}}",
		"{apiVersion: v1, kind: Namespace, metadata: {name: shop}}",
	)
	equal(t, "the order after a revert", namesOf(revision.WithoutRunningHooks()), []string{"shop", "script", "a", "web"})
	equal(t, "the order", namesOf(revision), []string{"shop", "script", "hook", "a", "web", "after"})
	equal(t, "the number of objects just after it is taken", JustTaken(revision).GetObjects().GetTotal(), 6)
}

func TestOnlyAHookHasANewVersionWhenOtherObjectsChange(t *testing.T) {
	first := revisionOf(t, hookJob, configMapA)
	hookVersion := slices.Clone(first.Objects[0].Version)
	same := mustRead(t, nil, contentOf(t, hookJob, configMapA), first)
	next := mustRead(t, nil, contentOf(t, hookJob, configMapA, configMapB), first)

	equal(t, "the hook's version in the same revision", same.Objects[0].Version, hookVersion)
	equal(t, "whether the hook's version stays in the next", slices.Equal(next.Objects[0].Version, hookVersion), false)
	equal(t, "the hook's version in the first, afterwards", first.Objects[0].Version, hookVersion)
	equal(t, "the other object's version", next.Objects[1].Version, first.Objects[1].Version)
}

func TestWhatIsReadOfAnObject(t *testing.T) {
	one := func(object string) *Object { return revisionOf(t, object).Objects[0] }

	crd := one("{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: " +
		"{group: example.com, names: {kind: Widget}, versions: [{name: v1, served: true}, {name: v0, served: false}]}}")
	equal(t, "the CRD's kinds", crd.Defines, []schema.GroupVersionKind{{Group: "example.com", Version: "v1", Kind: "Widget"}})
	equal(t, "the replicas", one("{kind: Deployment, spec: {replicas: 3, versions: 7}}").Replicas, new(int64(3)))

	spec := func(rest string) string {
		return string(one("{apiVersion: batch/v1, kind: Job, " + rest + "}").JobSpec)
	}
	equal(t, "whether a label leaves a Job's spec", spec("spec: {a: 1}") == spec("spec: {a: 1}, metadata: {labels: {a: b}}"), true)
	equal(t, "whether two specs are the same", spec("spec: {a: 1}") == spec("spec: {a: 2}"), false)

	image := one("{apiVersion: towline.io/v1, kind: AgentImage, metadata: {name: any}, spec: {tag: v2}}")
	equal(t, "the AgentImage", []any{image.IsAgentImage(), image.ManifestKey, image.GVK.String()},
		[]any{true, agentWorkload, "apps/v1, Kind=DaemonSet"})
}

func TestAnObjectIsWantedWhetherOrNotItsKindIsNamespaced(t *testing.T) {
	namespaces := func(object, holdNamespace string) []string {
		var got []string
		for key := range maps.Keys(revisionOf(t, object).Wanted(&agentv1.Hold{Namespace: holdNamespace})) {
			got = append(got, key.Namespace)
		}
		slices.Sort(got)
		return got
	}
	equal(t, "with no namespace", namespaces(configMapA, ""), []string{"", "default"})
	equal(t, "with the distribution's", namespaces(configMapA, "shop"), []string{"", "shop"})
	equal(t, "with its own", namespaces("{kind: ConfigMap, metadata: {name: a, namespace: own}}", "shop"), []string{"", "own"})
}

func TestPlaceholdersGetTheClustersValues(t *testing.T) {
	password := blobOf(t, []byte("hunter2"))
	content := contentOf(t, "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {p: '${cluster.secrets.p}'}}")
	content.Secrets = []*statev1.Blob{password}
	hold := &agentv1.Hold{Substitute: true, Secrets: map[string][]byte{"secrets.p": password.GetDigest()}}
	revision := mustRead(t, hold, content, Revision{})

	o := revision.Objects[0]
	got, err := revision.Manifest(o, o.KeyIn(hold, true))
	if err != nil {
		t.Fatal(err)
	}
	want := parse("{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: default}, data: {p: aHVudGVyMg==}}")
	equal(t, "the manifest", got, want.Object)

	content.Secrets = []*statev1.Blob{blobOf(t, []byte("another"))}
	hold.Secrets["secrets.p"] = content.GetSecrets()[0].GetDigest()
	next := mustRead(t, hold, content, revision)
	equal(t, "whether the version stays with a new value", slices.Equal(next.Objects[0].Version, o.Version), false)
}

func TestARevisionThatCannotBeRead(t *testing.T) {
	substituting := &agentv1.Hold{Substitute: true}
	placeholderIn := func(metadata string) *statev1.Content {
		return contentOf(t, "{apiVersion: v1, kind: ConfigMap, metadata: {"+metadata+"}}")
	}
	for _, c := range []struct {
		name    string
		hold    *agentv1.Hold
		content *statev1.Content
		want    OfferVerb
	}{
		{"a value is not set", substituting, placeholderIn("name: '${cluster.values.a}'"), Decline},
		{"the name comes out empty", substituting, placeholderIn("name: '${cluster.values.a:-}'"), Decline},
		{"the namespace comes out empty", substituting, placeholderIn("name: a, namespace: '${cluster.values.a:-}'"), Decline},
		{"a secret is missing", &agentv1.Hold{Substitute: true, Secrets: map[string][]byte{"a": {1}}}, contentOf(t), Postpone},
		{"a blob is damaged", nil, &statev1.Content{Blobs: []*statev1.Blob{{Data: []byte("damaged")}}}, Postpone},
		{"an object is no JSON", nil, &statev1.Content{Blobs: []*statev1.Blob{blobOf(t, []byte("{"))}}, Postpone},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := ReadRevision(c.hold, c.content, Revision{}, agentWorkload)
			if err == nil {
				t.Fatal("it was read")
			}
			action := AfterFailedTake(err)
			equal(t, "the verb", action.Verb, c.want)
			equal(t, "whether it is refused", action.Problem.Refused, c.want == Decline)
			equal(t, "whether it is retried", action.Retry, c.want == Postpone)
		})
	}
}

func TestCarryOver(t *testing.T) {
	revision := revisionOf(t, configMapA, configMapB)
	entry := func(name string, applied []byte, adopted, borrowed bool) *statev1.Entry {
		return &statev1.Entry{Kind: "ConfigMap", Namespace: "default", Name: name, Applied: applied, Adopted: adopted, Borrowed: borrowed}
	}
	same, old := revision.Objects[0].Version, []byte("old")
	entries := []*statev1.Entry{
		entry("a", same, true, false), entry("b", old, false, false), entry("dropped", old, false, false), entry("adopted", old, true, false),
	}
	want := []*statev1.Entry{
		entry("a", same, true, false), entry("b", nil, false, false), entry("dropped", nil, false, false), entry("adopted", nil, true, false),
	}
	equal(t, "the entries", CarryOver(entries, &agentv1.Assignment{}, revision), want)

	want[3].Borrowed = true
	rollback := &agentv1.Assignment{Terms: &agentv1.Terms{ReleaseAdopted: true}}
	equal(t, "the entries in a rollback", CarryOver(entries, rollback, revision), want)
	equal(t, "an entry that was carried over", entries[1].GetApplied(), old)
}
