package manifest

import (
	"encoding/json"
	"strings"
	"testing"
)

var someValues = Values{
	"name": Text("oslo"), "labels.a.io/b": Text("3"), "values.n": Typed("3"), "values.on": Typed("true"),
	"values.s": Text(`a: "b" ${cluster.name}`), "values.huge": Typed("9007199254740993"), "secrets.k": Text("hunter2"),
}

const secretHead = `{"apiVersion":"v1","kind":"Secret",`

// substitute returns an object's JSON with someValues in it.
func substitute(t *testing.T, object string) (string, error) {
	t.Helper()
	fields, err := Decode([]byte(object))
	if err != nil {
		t.Fatal(object, err)
	}
	if err := Substitute(fields, someValues); err != nil {
		return "", err
	}
	data, err := json.Marshal(fields)
	return string(data), err
}

func TestSubstitute(t *testing.T) {
	for _, c := range []struct{ object, want string }{
		{`{"a":["${cluster.values.n}","${cluster.values.on}","${cluster.values.huge}"]}`, `{"a":[3,true,9007199254740993]}`},
		{`{"a":"${cluster.name}-${cluster.values.n}","b":"${cluster.labels.a.io/b}"}`, `{"a":"oslo-3","b":"3"}`},
		{`{"a":"${cluster.values.s}"}`, `{"a":"a: \"b\" ${cluster.name}"}`},
		{`{"a":["${cluster.values.x:-2}","${cluster.values.x:-0755}","${cluster.values.x:-}"]}`, `{"a":[2,"0755",""]}`},
		{`{"a":["${cluster.labels.x:-2}","${cluster.values.n:-2}"]}`, `{"a":["2",3]}`},
		{
			`{"a":"$${cluster.name} $${VAR} ${cluster} $cluster.name {{ x }}"}`,
			`{"a":"${cluster.name} $${VAR} ${cluster} $cluster.name {{ x }}"}`,
		},
		{
			`{"spec":{"args":["${cluster.values.n}"],"env":[{"value":"${cluster.values.n}"}],"labels":{"a":"${cluster.values.on}"}}}`,
			`{"spec":{"args":["3"],"env":[{"value":"3"}],"labels":{"a":"true"}}}`,
		},
		{
			secretHead + `"stringData":{"a":"${cluster.secrets.k}","b":"${cluster.values.n}"}}`,
			secretHead + `"stringData":{"a":"hunter2","b":"3"}}`,
		},
	} {
		if got, err := substitute(t, c.object); err != nil || got != c.want {
			t.Errorf("%s becomes %s (%v), want %s", c.object, got, err, c.want)
		}
	}
}

func TestPlaceholdersThatAreRefused(t *testing.T) {
	for object, want := range map[string]string{
		`{"a":{"b":"${cluster.values.x}"}}`:                          "a.b: the cluster has no values.x",
		`{"a":"${cluster.name"}`:                                     "is not one of",
		`{"a":"${cluster.values.x:-${cluster.name}}"}`:               "is not one of",
		`{"a":{"${cluster.name}":1}}`:                                "a key has a placeholder",
		`{"stringData":{"a":"${cluster.secrets.k}"}}`:                "only in a Secret's stringData",
		secretHead + `"metadata":{"name":"${cluster.secrets.k}"}}`:   "only in a Secret's stringData",
		secretHead + `"data":{"a":"${cluster.secrets.k}"}}`:          "cannot stand in base64",
		secretHead + `"stringData":{"a":"${cluster.hunter2} rest"}}`: "is not one of",
	} {
		got, err := substitute(t, object)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s becomes %s (%v), want %s", object, got, err, want)
		}
	}
}

func TestValuesCannotGrowAnObjectWithoutBound(t *testing.T) {
	fields := map[string]any{"a": strings.Repeat("${cluster.values.big}", 100_000)}
	err := Substitute(fields, Values{"values.big": Text(strings.Repeat("x", 4<<10))})
	if err == nil || !strings.Contains(err.Error(), "3 MiB") {
		t.Errorf("got %v", err)
	}
}

func FuzzPlaceholders(f *testing.F) {
	for _, seed := range []string{
		"", "${cluster.name}", "a${cluster.values.n:-1}b", "$${cluster.name}", "$$${cluster.labels.x}", "${cluster.", "${VAR} $$ {{x}}",
	} {
		f.Add(seed, "no")
	}
	f.Fuzz(func(t *testing.T, text, value string) {
		object := func(text string) map[string]any { return map[string]any{"a": text} }
		escaped := object(strings.ReplaceAll(text, Marker, "$"+Marker))
		if err := Substitute(escaped, nil); err != nil || escaped["a"] != text {
			t.Fatalf("escaped, %q becomes %q (%v)", text, escaped["a"], err)
		}
		// Whatever the hub finds in an object is all that the agent needs for it.
		placeholders, hubErr := Placeholders(object(text))
		values := Values{}
		for _, p := range placeholders {
			values[p.Path] = Text(value)
		}
		fields := object(text)
		agentErr := Substitute(fields, values)
		got, isText := fields["a"].(string)
		substituted := isText && (len(placeholders) == 0 || strings.Contains(got, value))
		if (hubErr == nil) != (agentErr == nil) || agentErr == nil && !substituted {
			t.Fatalf("%q with %q becomes %#v: the hub says %v, and the agent %v", text, value, fields["a"], hubErr, agentErr)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(clean))
	f.Add([]byte(cleanJSON + cleanJSON))
	f.Add([]byte("\xff\xfek\x00:\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		objects, _ := Parse([]File{{Data: data}}, "")
		for _, object := range objects {
			again, err := Parse([]File{{Data: object.JSON}}, "")
			if err != nil || len(again) != 1 || again[0].Key != object.Key {
				t.Fatalf("%s is read back as %v (%v)", object.JSON, again, err)
			}
		}
	})
}

func TestMaskHidesWhateverCouldBeAValue(t *testing.T) {
	secret, _ := Decode([]byte(`{"kind":"Secret","data":"hunter2","stringdata":{"a":{"b":73}},"stringData":{"a":["hunter2"]}}`))
	got, _ := json.Marshal(Mask(secret, nil, ""))
	if want := `{"data":"(hidden)","kind":"Secret","stringData":{"a":"(hidden)"},"stringdata":{"a":{"b":"(hidden)"}}}`; string(got) != want {
		t.Errorf("got %s", got)
	}
}
