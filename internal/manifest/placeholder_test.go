package manifest

import (
	"encoding/json"
	"strings"
	"testing"
)

var someValues = Values{
	"name": Text("oslo"), "labels.a.io/b": Text("3"), "values.n": Typed("3"), "values.on": Typed("true"), "values.s": Text(`a: "b" ${cluster.name}`),
	"values.huge": Typed("9007199254740993"), "secrets.k": Text("hunter2"),
}

func TestSubstitute(t *testing.T) {
	const secret = `{"apiVersion":"v1","kind":"Secret",`
	for object, want := range map[string]string{
		`{"a":["${cluster.values.n}","${cluster.values.on}","${cluster.values.huge}"]}`: `{"a":[3,true,9007199254740993]}`,
		`{"a":"${cluster.name}-${cluster.values.n}","b":"${cluster.labels.a.io/b}"}`:    `{"a":"oslo-3","b":"3"}`,
		`{"a":"${cluster.values.s}"}`: `{"a":"a: \"b\" ${cluster.name}"}`,
		`{"a":["${cluster.values.x:-2}","${cluster.values.x:-0755}","${cluster.values.x:-}","${cluster.labels.x:-2}","${cluster.values.n:-2}"]}`: `{"a":[2,"0755","","2",3]}`,
		`{"a":"$${cluster.name} $${VAR} ${cluster} $cluster.name {{ x }}"}`:                                                                      `{"a":"${cluster.name} $${VAR} ${cluster} $cluster.name {{ x }}"}`,
		`{"spec":{"args":["${cluster.values.n}"],"env":[{"value":"${cluster.values.n}"}],"labels":{"a":"${cluster.values.on}"}}}`:                `{"spec":{"args":["3"],"env":[{"value":"3"}],"labels":{"a":"true"}}}`,
		secret + `"stringData":{"a":"${cluster.secrets.k}","b":"${cluster.values.n}"}}`:                                                          secret + `"stringData":{"a":"hunter2","b":"3"}}`,

		`{"a":{"b":"${cluster.values.x}"}}`:                      "a.b: the cluster has no values.x",
		`{"a":"${cluster.name"}`:                                 "is not one of",
		`{"a":"${cluster.values.x:-${cluster.name}}"}`:           "is not one of",
		`{"a":{"${cluster.name}":1}}`:                            "a key has a placeholder",
		`{"stringData":{"a":"${cluster.secrets.k}"}}`:            "only in a Secret's stringData",
		secret + `"metadata":{"name":"${cluster.secrets.k}"}}`:   "only in a Secret's stringData",
		secret + `"data":{"a":"${cluster.secrets.k}"}}`:          "cannot stand in base64",
		secret + `"stringData":{"a":"${cluster.hunter2} rest"}}`: "is not one of",
	} {
		fields, err := Decode([]byte(object))
		if err != nil {
			t.Fatal(object, err)
		}
		err = Substitute(fields, someValues)
		got, _ := json.Marshal(fields)
		if err == nil && string(got) != want || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s becomes %s (%v), want %s", object, got, err, want)
		}
	}
}

func TestValuesCannotGrowAnObjectWithoutBound(t *testing.T) {
	fields := map[string]any{"a": strings.Repeat("${cluster.values.big}", 100_000)}
	if err := Substitute(fields, Values{"values.big": Text(strings.Repeat("x", 4<<10))}); err == nil || !strings.Contains(err.Error(), "3 MiB") {
		t.Errorf("got %v", err)
	}
}

func FuzzPlaceholders(f *testing.F) {
	for _, seed := range []string{"", "${cluster.name}", "a${cluster.values.n:-1}b", "$${cluster.name}", "$$${cluster.labels.x}", "${cluster.", "${VAR} $$ {{x}}"} {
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
		if got, isText := fields["a"].(string); (hubErr == nil) != (agentErr == nil) || agentErr == nil && (!isText || len(placeholders) > 0 && !strings.Contains(got, value)) {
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
