package manifest

import (
	"fmt"
	"strings"
	"testing"
)

// shapes has a value of each sort, by the words that errors use for it.
var shapes = map[string]string{"text": "hunter2", "a number": "7", "read as false": "no", "a list": "[hunter2]", "a map": "{a: hunter2}"}

func TestEveryFieldInEveryWrongShape(t *testing.T) {
	const head = "apiVersion: v1, kind: Secret, "
	for _, c := range []struct{ object, path, want string }{
		{"{apiVersion: %s, kind: Secret}", "apiVersion", "text"},
		{"{apiVersion: v1, kind: %s}", "kind", "text"},
		{"{apiVersion: v1, kind: List, items: %s}", "items", "a list"},
		{"{" + head + "metadata: %s}", "metadata", "a map"},
		{"{" + head + "metadata: {name: %s}}", "metadata.name", "text"},
		{"{" + head + "metadata: {name: a, namespace: %s}}", "metadata.namespace", "text"},
		{"{" + head + "metadata: {name: a, labels: %s}}", "metadata.labels", "a map"},
		{"{" + head + "metadata: {name: a, labels: {b: %s}}}", `metadata.labels["b"]`, "text"},
		{"{" + head + "metadata: {name: a, annotations: %s}}", "metadata.annotations", "a map"},
		{"{" + head + "metadata: {name: a, annotations: {b: %s}}}", `metadata.annotations["b"]`, "text"},
	} {
		for found, value := range shapes {
			if found == c.want {
				continue
			}
			_, err := parse(fmt.Sprintf(c.object, value))
			checkMessage(t, err, "f.yaml, document 1 (line 1): ", c.path+" must be "+c.want, ", but it is "+found)
		}
	}
}

func TestADocumentThatIsNoMap(t *testing.T) {
	for found, value := range shapes {
		if found != "a map" {
			_, err := parse(value)
			checkMessage(t, err, "f.yaml, document 1 (line 1): it is "+found+", not a Kubernetes object")
		}
	}
}

func TestASecretsValuesInEveryWrongShape(t *testing.T) {
	for _, c := range []struct{ fields, path, want string }{
		{"data: %s", "data", "a map"},
		{"data: {b: %s}", "data[b]", "text"},
		{"stringData: %s", "stringData", "a map"},
		{"stringData: {b: %s}", "stringData[b]", "text"},
	} {
		for found, value := range shapes {
			if found == c.want {
				continue
			}
			objects, err := parse("{apiVersion: v1, kind: Secret, metadata: {name: a}, " + fmt.Sprintf(c.fields, value) + "}")
			if err != nil {
				t.Fatal(err)
			}
			secret, err := Decode([]byte(objects[0]))
			if err != nil {
				t.Fatal(err)
			}
			checkMessage(t, FoldStringData(secret), c.path+" must be "+c.want, ", but it is "+found)
		}
	}
}

// checkMessage requires an error that has each of some words, and quotes no value.
func checkMessage(t *testing.T, err error, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
