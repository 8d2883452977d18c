package drift

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
)

func decode(t *testing.T, text string) map[string]any {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	fields, err := manifest.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return fields
}

// liveObject returns an object with some fields, and with managedFields made by applied and updated.
func liveObject(t *testing.T, fields string, managed ...string) *unstructured.Unstructured {
	t.Helper()
	live := decode(t, fields)
	live["metadata"] = decode(t, "managedFields: ["+strings.Join(managed, ", ")+"]")
	return &unstructured.Unstructured{Object: live}
}

func applied(manager, fields string) string {
	return fmt.Sprintf("{manager: %q, operation: Apply, apiVersion: v1, fieldsV1: %s}", manager, fields)
}

// updated takes a subresource after the manager's name, as in "kubectl scale".
func updated(manager, fields string) string {
	name, subresource, _ := strings.Cut(manager, " ")
	return fmt.Sprintf("{manager: %q, operation: Update, apiVersion: v1, subresource: %q, fieldsV1: %s}", name, subresource, fields)
}

func TestRepairsBackOffAndRecover(t *testing.T) {
	var (
		b    Backoff
		made []int
	)
	start := time.Unix(1e9, 0)
	for second := range 2000 {
		now := start.Add(time.Duration(second) * time.Second)
		for b.Allows(now) {
			b = b.After(now)
			made = append(made, second)
		}
	}
	if got, want := fmt.Sprint(made), "[0 0 0 0 0 0 0 0 0 0 1 3 7 15 31 63 127 255 511 811 1111 1411 1711]"; got != want {
		t.Errorf("a writer that never stops is answered at %s", got)
	}
	for _, later := range []time.Duration{time.Hour, time.Hour + time.Millisecond} {
		if !b.Allows(start.Add(later)) {
			t.Errorf("no repair is allowed after %s", later)
		}
		b = b.After(start.Add(later))
	}
	if b.Slowed() {
		t.Error("it does not start afresh after a quiet hour")
	}
}

func TestOfIdentity(t *testing.T) {
	entry := &statev1.Entry{Uid: "ours"}
	withUID := func(uid string) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: decode(t, "metadata: {uid: "+uid+"}")}
	}
	got := []*Drift{OfIdentity(entry, withUID("ours")), OfIdentity(entry, withUID("other")), OfIdentity(entry, nil)}
	want := []*Drift{nil, {Message: "it was replaced"}, {Missing: true, Message: "it was deleted"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the same, another and no object (-want +got):\n%s", diff)
	}
}

func TestOfFields(t *testing.T) {
	const (
		a     = `{"f:data":{"f:a":{}}}`
		b     = `{"f:data":{"f:b":{}}}`
		both  = `{"f:data":{"f:a":{},"f:b":{}}}`
		added = `{"f:data":{"f:c":{}}}`
	)
	for _, c := range []struct {
		name, live          string
		managed             []string
		ignored, wasIgnored []string
		want                *Drift
	}{
		{name: "a field that Towline owns is not compared", live: "data: {a: normalised, b: x}", managed: []string{applied("towline", both)}},
		{name: "a field is added", live: "data: {a: x, b: x, c: x}", managed: []string{applied("towline", both), updated("vi", added)}},
		{name: "a field is taken at the same value", live: "data: {a: x, b: x}", managed: []string{applied("towline", b), updated("vi", a)}},
		{
			name: "a field is changed", live: "data: {a: z, b: x}", managed: []string{applied("towline", b), updated("vi", a)},
			want: &Drift{ChangedBy: "vi", Message: ".data.a was changed by vi"},
		},
		{
			name: "a field is removed", live: "data: {b: x}", managed: []string{applied("towline", b)},
			want: &Drift{Message: ".data.a was removed"},
		},
		{
			name: "two fields are changed", live: "data: {a: z, b: z}", managed: []string{updated("vi", a), updated("ed", b)},
			want: &Drift{ChangedBy: "ed", Message: ".data.a and 1 more field was changed by ed"},
		},
		{
			name: "an ignored field is changed", live: "data: {a: z, b: x}", managed: []string{applied("towline", b), updated("vi", a)},
			ignored: []string{"/data/a"},
		},
		{
			name: "a field that differs is no longer ignored", live: "data: {a: z, b: x}", managed: []string{applied("towline", both)},
			wasIgnored: []string{"/data/a"}, want: &Drift{Message: "/data/a differs, and is no longer ignored"},
		},
		{
			name: "a field that agrees is no longer ignored", live: "data: {a: x, b: x}", managed: []string{applied("towline", both)},
			wasIgnored: []string{"/data/a"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			entry := &statev1.Entry{Fields: []byte(both), Ignored: c.wasIgnored}
			got := OfFields(decode(t, "data: {a: x, b: x}"), liveObject(t, c.live, c.managed...), entry, FieldManager, c.ignored)
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("the drift (-want +got):\n%s", diff)
			}
		})
	}
}

func TestDifferences(t *testing.T) {
	const (
		port     = `{"f:ports":{"k:{\"port\":53,\"protocol\":\"TCP\"}":{"f:to":{}}}}`
		twoPorts = "ports: [{port: 53, protocol: UDP, to: 1}, {port: 53, to: 2}]"
	)
	for _, c := range []struct {
		want, live, lost string
		differs          bool
	}{
		{"cpu: 0.5", "cpu: 500m", `{"f:cpu":{}}`, false},
		{"cpu: 0.5", "cpu: '1'", `{"f:cpu":{}}`, true},
		{"version: '1.0'", "version: '1'", `{"f:version":{}}`, true},
		{"mount: false", "{}", `{"f:mount":{}}`, true},
		{"note: ''", "{}", `{"f:note":{}}`, false},
		{"emptyDir: {}", "{}", `{"f:emptyDir":{}}`, true},
		{"data: {}", "data: {a: b}", `{"f:data":{}}`, false},
		{"host: false", "host: true", `{"f:host":{}}`, true},
		{"selector: {a: b}", "selector: {a: b, c: d}", `{"f:selector":{}}`, true},
		{"selector: {a: b}", "selector: {a: c}", `{"f:selector":{}}`, true},
		{"selector: {a: b}", "selector: {a: b, c: []}", `{"f:selector":{}}`, false},
		{"args: [a, b]", "args: [b, a]", `{"f:args":{}}`, true},
		{"args: [a, b]", "args: [a, c]", `{"f:args":{"i:1":{}}}`, true},
		{"finalizers: [a, b]", "finalizers: [b, a]", `{"f:finalizers":{"v:\"a\"":{}}}`, false},
		{"finalizers: [a, b]", "finalizers: [b]", `{"f:finalizers":{"v:\"a\"":{}}}`, true},
		{"data: null", "data: {a: b}", `{"f:data":{}}`, false},
		{twoPorts, "ports: [{port: 53, protocol: TCP, to: 2}]", port, false},
		{twoPorts, "ports: [{port: 53, protocol: UDP, to: 2}]", port, true},
	} {
		got := differences(decode(t, c.want), liveObject(t, c.live), fieldSet([]byte(c.lost)), true)
		if (got != nil) != c.differs {
			t.Errorf("%s against %s: %v", c.live, c.want, got)
		}
	}
}

func TestAnEmptySelectorIsOneWhole(t *testing.T) {
	const selector = `{"f:selector":{}}`
	live := liveObject(t, "selector: {a: b}", updated("vi", selector))
	if differences(decode(t, "selector: {}"), live, fieldSet([]byte(selector)), true) == nil {
		t.Error("a selector that no longer picks everything is no drift")
	}
}

func TestMoreFieldsAreNoDriftAfterAYield(t *testing.T) {
	live := liveObject(t, "selector: {a: b, c: d}")
	if got := differences(decode(t, "selector: {a: b}"), live, fieldSet([]byte(`{"f:selector":{}}`)), false); got != nil {
		t.Errorf("the drift is %v", got)
	}
}

func TestFingerprint(t *testing.T) {
	const ours = `{"f:data":{"f:a":{}}}`
	live := liveObject(t, "{}", applied("towline/app", ours), updated("towline", ours), applied("helm", ours))
	fingerprint := FingerprintOf(live)
	for _, c := range []struct {
		manager, fields string
		owns            bool
	}{
		{"towline/app", string(AppliedFields(live, "towline/app")), true},
		{"towline/app", `{"f:data":{"f:a":{},"f:b":{}}}`, false},
		{"towline", ours, false},
		{"helm", ours, false},
		{"towline", "", true},
	} {
		if got := fingerprint.StillOwns(c.manager, []byte(c.fields)); got != c.owns {
			t.Errorf("whether %s owns %s is %t", c.manager, c.fields, got)
		}
	}
}

func TestAnChecksumChangesWithAllButStatus(t *testing.T) {
	checksum := func(metadata string) Checksum {
		return ChecksumOf(&unstructured.Unstructured{Object: decode(t, "metadata: {"+metadata+"}")})
	}
	for _, c := range []struct {
		before, after string
		same          bool
	}{
		{"generation: 1, resourceVersion: '1'", "generation: 1, resourceVersion: '2'", true},
		{"generation: 1", "generation: 2", false},
		{"generation: 1", "generation: 1, labels: {a: b}", false},
		{"generation: 1", "generation: 1, annotations: {a: b}", false},
		{"generation: 1", "generation: 1, finalizers: [a]", false},
		{"generation: 1, uid: a", "generation: 1, uid: b", false},
		{"resourceVersion: '1'", "resourceVersion: '2'", false},
	} {
		if same := checksum(c.before) == checksum(c.after); same != c.same {
			t.Errorf("whether %q and %q are the same checksum is %t", c.before, c.after, same)
		}
	}
}
