package upgrade

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/manifest"
)

func toJSON(t *testing.T, text string) []byte {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func parse(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	fields, err := manifest.Decode(toJSON(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return &unstructured.Unstructured{Object: fields}
}

// workload returns one that runs agent:v1, with more of its spec and of its container.
func workload(t *testing.T, kind, spec, container string) *unstructured.Unstructured {
	t.Helper()
	const format = "{kind: %s, spec: {template: {spec: {containers: [{name: agent, image: 'agent:v1', %s}]}}, %s}}"
	return parse(t, fmt.Sprintf(format, kind, container, spec))
}

// None of these cases gets as far as a candidate pod, so there is no cluster.
func TestWhatIsRefusedBeforeAnyPodIsTried(t *testing.T) {
	const (
		probe    = "readinessProbe: {}"
		safe     = "strategy: {rollingUpdate: {maxUnavailable: 0}}"
		oldFirst = "updateStrategy: {rollingUpdate: {maxUnavailable: 1}}"
		unsafe   = "would stop the agent that works"
	)
	good := workload(t, "Deployment", safe, probe)
	for _, c := range []struct {
		name, image string
		workload    *unstructured.Unstructured
		want        string
	}{
		{"no spec", "specs: {tag: v2}", good, "spec: it is missing"},
		{"an unknown field", "spec: {tags: v2}", good, `unknown field "tags"`},
		{"no workload", "spec: {tag: v2}", nil, "upgrade it by hand"},
		{"no container of the agent's", "spec: {tag: v2}", parse(t, "kind: Deployment"), "upgrade it by hand"},
		{"no readiness probe", "spec: {tag: v2}", workload(t, "Deployment", safe, ""), unsafe},
		{"no rolling update", "spec: {tag: v2}", workload(t, "Deployment", "strategy: {type: Recreate}", probe), unsafe},
		{"an old pod may go first", "spec: {tag: v2}", workload(t, "DaemonSet", oldFirst, probe), unsafe},
	} {
		t.Run(c.name, func(t *testing.T) {
			want, problem := ReadImage(toJSON(t, c.image)).Prepare(t.Context(), nil, manifest.Key{}, decide.Live{Object: c.workload})
			if want != nil || problem == nil || !problem.Refused || !strings.Contains(problem.Message, c.want) {
				t.Errorf("it gives %v and %+v, want a refusal with %q", want, problem, c.want)
			}
		})
	}
}

func TestTheImageThatRunsNeedsNoCandidate(t *testing.T) {
	live := decide.Live{Object: workload(t, "Deployment", "", "")}
	want, problem := ReadImage(toJSON(t, "spec: {tag: v1}")).Prepare(t.Context(), nil, manifest.Key{}, live)
	if problem != nil || imageOf(want) != "agent:v1" {
		t.Errorf("it gives %v and %+v", want, problem)
	}
}

func TestAnEmptySpecGoesBackToTheImageThatWasInstalled(t *testing.T) {
	for assigned, want := range map[string]string{
		"agent:v1": "agent:v0",
		"agent:v9": "agent:v1", // It runs something else than it was assigned, so it has been installed again.
	} {
		live := workload(t, "Deployment", "", "")
		live.SetAnnotations(map[string]string{installedAnnotation: "agent:v0", assignedAnnotation: assigned})
		if got := imageOf(ReadImage(toJSON(t, "spec: {}")).Manifest(live)); got != want {
			t.Errorf("after %s was assigned it gives %s, want %s", assigned, got, want)
		}
	}
}

func TestSurveyPods(t *testing.T) {
	candidate, err := candidatePod(workload(t, "DaemonSet", "", ""), "agent:v2")
	if err != nil {
		t.Fatal(err)
	}
	const ready = "status: {conditions: [{type: Ready, status: 'True'}]}"
	wanted := "labels: {" + candidateLabel + ": '" + candidate.GetLabels()[candidateLabel] + "'}"
	for pod, want := range map[string]string{
		"{metadata: {" + wanted + "}}":                                                          "candidate",
		"{metadata: {" + wanted + "}, " + ready + "}":                                           "ready",
		"{metadata: {" + wanted + "}, status: {phase: Failed}}":                                 "stale",
		"{metadata: {" + wanted + ", deletionTimestamp: '2026-01-01T00:00:00Z'}}":               "",
		"{metadata: {labels: {" + candidateLabel + ": other}}}":                                 "stale",
		"{metadata: {}, spec: {containers: [{name: agent, image: 'agent:v1'}]}, " + ready + "}": "",
		"{metadata: {}, spec: {containers: [{name: agent, image: 'agent:v2'}]}, " + ready + "}": "ready",
	} {
		s := inspectPods([]unstructured.Unstructured{*parse(t, pod)}, candidate, "agent:v2")
		got := []bool{s.ready, s.candidate != nil, len(s.stale) > 0}
		if !cmp.Equal(got, []bool{want == "ready", want == "candidate", want == "stale"}) {
			t.Errorf("%s gives %+v, want %q", pod, s, want)
		}
	}
}
