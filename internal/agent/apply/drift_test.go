package apply

import (
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/towline-io/towline/internal/manifest"
)

func TestRepairsBackOffAndRecover(t *testing.T) {
	var (
		b    backoff
		made []int
	)
	start := time.Unix(1e9, 0)
	for second := range 2000 {
		for b.allow(start.Add(time.Duration(second) * time.Second)) {
			made = append(made, second)
		}
	}
	if got, want := fmt.Sprint(made), "[0 0 0 0 0 0 0 0 0 0 1 3 7 15 31 63 127 255 511 811 1111 1411 1711]"; got != want {
		t.Errorf("a rival that never stops is answered at %s", got)
	}
	if later := start.Add(time.Hour); !b.allow(later) || !b.allow(later.Add(time.Millisecond)) || b.fighting() {
		t.Error("it does not start afresh after an hour of peace")
	}
}

func decode(t *testing.T, text string) map[string]any {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	fields, decodeErr := manifest.Decode(data)
	if err := errors.Join(err, decodeErr); err != nil {
		t.Fatal(err)
	}
	return fields
}

func TestDifferences(t *testing.T) {
	const port = `{"f:ports":{"k:{\"port\":53,\"protocol\":\"TCP\"}":{"f:to":{}}}}`
	for _, c := range []struct {
		want, live, lost string
		differs          bool
	}{
		{"cpu: 0.5", "cpu: 500m", `{"f:cpu":{}}`, false},
		{"cpu: 0.5", "cpu: '1'", `{"f:cpu":{}}`, true},
		{"version: '1.0'", "version: '1'", `{"f:version":{}}`, true},
		{"mount: false", "{}", `{"f:mount":{}}`, true},
		{"emptyDir: {}", "{}", `{"f:emptyDir":{}}`, true},
		{"data: {}", "data: {a: b}", `{"f:data":{}}`, false},
		{"host: false", "host: true", `{"f:host":{}}`, true},
		{"selector: {a: b}", "selector: {a: b, c: d}", `{"f:selector":{}}`, true},
		{"args: [a, b]", "args: [b, a]", `{"f:args":{}}`, true},
		{"data: null", "data: {a: b}", `{"f:data":{}}`, false},
		{"ports: [{port: 53, protocol: UDP, to: 1}, {port: 53, to: 2}]", "ports: [{port: 53, protocol: TCP, to: 2}]", port, false},
		{"ports: [{port: 53, protocol: UDP, to: 1}, {port: 53, to: 2}]", "ports: [{port: 53, protocol: UDP, to: 2}]", port, true},
	} {
		if got := differences(decode(t, c.want), &unstructured.Unstructured{Object: decode(t, c.live)}, fieldSet([]byte(c.lost)), true); (got != nil) != c.differs {
			t.Errorf("%s against %s: %v", c.live, c.want, got)
		}
	}
}

func TestOverlay(t *testing.T) {
	const manifestText = "{c: [{name: a, image: '1'}, {name: b, image: '1'}], m: {a/b: '1', gone: '1'}}"
	live := decode(t, "{c: [{name: sidecar, image: '9'}, {name: a, image: '2'}, {name: b, image: '3'}], m: {a/b: '2', more: '2'}}")
	for pointer, want := range map[string]string{
		"/c/0/image": "{c: [{name: a, image: '2'}, {name: b, image: '1'}], m: {a/b: '1', gone: '1'}}",
		"/c/*/image": "{c: [{name: a, image: '2'}, {name: b, image: '3'}], m: {a/b: '1', gone: '1'}}",
		"/m/a~1b":    "{c: [{name: a, image: '1'}, {name: b, image: '1'}], m: {a/b: '2', gone: '1'}}",
		"/m/*":       "{c: [{name: a, image: '1'}, {name: b, image: '1'}], m: {a/b: '2'}}",
		"/m/more":    manifestText,
		"/c/7/x/y":   manifestText,
	} {
		got := decode(t, manifestText)
		steps, err := manifest.ParsePointer(pointer)
		if overlay(got, live, steps); err != nil || !reflect.DeepEqual(got, decode(t, want)) {
			t.Errorf("%s gives %v (%v)", pointer, got, err)
		}
	}
}
