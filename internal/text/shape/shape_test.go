package shape

import (
	"encoding/json"
	"fmt"
	"testing"

	goyaml "go.yaml.in/yaml/v2"
	"sigs.k8s.io/yaml"
)

type Named struct {
	Name string `json:"name"`
}

type sample struct {
	Named
	Count int      `json:"count"`
	Tags  []string `json:"tags"`
}

func TestCheckIsAsLenientAsItIsTold(t *testing.T) {
	for _, c := range []struct {
		document any
		options  Options
		want     string
	}{
		{map[string]any{"name": "a", "count": int64(1), "tags": nil}, Options{}, "<nil>"},
		{map[string]any{"count": 1.5}, Options{}, "count must be a whole number, but it is a number"},
		{map[string]any{"Name": "a"}, Options{}, `unknown field "Name"; the document takes name, count and tags`},
		{map[string]any{"Name": "a"}, Options{AllowUnknown: true}, "<nil>"},
		{map[string]any{"Name": false}, Options{IgnoreCase: true}, "Name must be text, but it is read as false; put it in quotes"},
		{[]any{}, Options{}, "the document must be a map (with name, count and tags), but it is a list"},
	} {
		if got := fmt.Sprint(Check[sample](c.document, c.options)); got != c.want {
			t.Errorf("%v with %+v: got %q, want %q", c.document, c.options, got, c.want)
		}
	}
}

func TestRewordKnowsTheDecodersErrors(t *testing.T) {
	for want, err := range map[string]error{
		"name must be text, but it is a list":                 json.Unmarshal([]byte(`{"name": []}`), &sample{}),
		"count must be a whole number, but it is a number":    json.Unmarshal([]byte(`{"count": 1.5}`), &sample{}),
		"tags must be a list, but it is a map":                yaml.Unmarshal([]byte(`tags: {}`), &sample{}),
		"the document must be a map, but it is a list":        yaml.Unmarshal([]byte(`[]`), &map[string]any{}),
		"the value on line 2 must be a list, but it is text":  goyaml.Unmarshal([]byte("\ntags: hunter2"), &sample{}),
		"the value on line 1 must be a map, but it is a list": goyaml.Unmarshal([]byte("[]"), &map[string]any{}),
	} {
		if got := Reword("loading: " + err.Error()); got != "loading: "+want {
			t.Errorf("%q becomes %q, want %q", err, got, want)
		}
	}
}
