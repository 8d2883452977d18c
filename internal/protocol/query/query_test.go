package query

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/jsonpath"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

const podJSON = `{
	"metadata": {"name": "web", "labels": {"app.kubernetes.io/name": "shop"}},
	"spec": {
		"priority": 9007199254740993, "hostPID": false, "nodeName": "", "gone": null,
		"containers": [{"name": "a", "image": "nginx:1.25"}, {"name": "b", "image": "redis", "cpu": 10}]
	}
}`

func pod(t testing.TB) (object map[string]any) {
	if err := kjson.Unmarshal([]byte(podJSON), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestFilters(t *testing.T) {
	for _, c := range []struct {
		filter string
		want   bool
	}{
		{`path: "{.spec.containers[*].image}" equals: "redis"`, true},
		{`path: "{.spec.containers[*].image}" equals: "redis" negate: true`, false},
		{`path: "{.spec.containers[*].image}" equals: "nginx"`, false},
		{`path: "{..image}" matches: "^nginx:"`, true},
		{`path: "{.spec.containers[?(@.name==\"b\")].image}" matches: "nginx"`, false},
		{`path: "{.spec.priority}" equals: "9007199254740993"`, true},
		{`path: "{.spec.hostPID}" equals: "false"`, true},
		{`path: "{.spec.nodeName}" equals: ""`, true},
		{`path: "{.metadata.name}" equals: ""`, false},
		{`path: "{.metadata.labels.app\\.kubernetes\\.io/name}" equals: "shop"`, true},
		{`path: "{.spec.missing}"`, false},
		{`path: "{.spec.gone}"`, false},
		{`path: "{.spec.missing}" equals: "x" negate: true`, true},
		{`path: "{.spec.containers[2]}"`, false},
		{`path: "{.spec.containers[1]}"`, true},
	} {
		filter := &towlinev1.QueryFilter{}
		if err := prototext.Unmarshal([]byte(c.filter), filter); err != nil {
			t.Fatal(err)
		}
		q, err := Compile(&towlinev1.ResourceQuery{Resource: "pods", Filters: []*towlinev1.QueryFilter{filter}})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := q.Matches(pod(t)); got != c.want || err != nil {
			t.Errorf("%s: %t, %v", c.filter, got, err)
		}
	}
}

func TestATemplateIsForAnObjectOrAListAndCanBeUsedAgain(t *testing.T) {
	for template, want := range map[string]string{
		`{.metadata.name}`: "web", `{.items[*].metadata.name}`: "web", `{..image}`: "nginx:1.25 redis",
		`{.metadata.name} {.spec.containers[2].image}{.spec.volumes[*].configMap.items}`: "web ",
		`{range .spec.containers[*]}{.name}={.image}{"\n"}{end}`:                         "a=nginx:1.25\nb=redis\n",
	} {
		q, err := Compile(&towlinev1.ResourceQuery{Resource: "pods", Format: towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH, Jsonpath: template})
		if err != nil {
			t.Fatal(err)
		}
		for range 2 {
			if got, err := q.Text(pod(t)); got != want || err != nil {
				t.Errorf("%s: %q, %v", template, got, err)
			}
		}
	}
}

func TestTemplatesGiveWhatKubectlsDo(t *testing.T) {
	for _, template := range []string{
		`{.spec.containers[-1].name}`,
		`{.spec.containers[0:2:2].name} {.spec.containers[1:].name} {.spec.containers[:-1]}`,
		`{.spec.containers[0,1].name}`,
		`{.spec.containers[0]['name','image']}`,
		`{.metadata.labels.*}`,
		`{.metadata}`,
		`a{"b"}{.spec.hostPID}`,
		`{$.spec.priority}`,
		`{..containers[*].name}`,
		`{.spec.containers[?(@.name!="a")].image}`,
		`{.spec.containers[?(@.name<"b")].image}`,
		`{.spec.containers[?(@.image)].name}`,
		`{.spec.containers[?(@.port==1)]}`,
		`{range .spec.containers[*]}[{range @}{.name}{end}]{end}!`,
		`{range .spec.containers[*]}{@.name},{end}`,
		`{.spec.containers[?(@.cpu>9)].name}`,
	} {
		var want strings.Builder
		theirs := jsonpath.New("").AllowMissingKeys(true)
		q, err := Compile(&towlinev1.ResourceQuery{Resource: "pods", Format: towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH, Jsonpath: template})
		if err != nil {
			t.Fatal(template, err)
		}
		if err := theirs.Parse(template); err != nil {
			t.Fatal(template, err)
		}
		if err := theirs.Execute(&want, pod(t)); err != nil {
			t.Fatal(template, err)
		}
		if got, err := q.Text(pod(t)); got != want.String() || err != nil {
			t.Errorf("%s: %q and %v, want %q", template, got, err, want.String())
		}
	}
}

func TestWorkIsBounded(t *testing.T) {
	object := pod(t)
	object["data"] = strings.Repeat("x", 1<<20)
	for _, template := range []string{
		strings.Repeat("{range ['','']}", 60), strings.Repeat("{@}", 340), "{.spec" + strings.Repeat("['.']", 200) + "}",
	} {
		q, err := Compile(&towlinev1.ResourceQuery{Resource: "pods", Format: towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH, Jsonpath: template})
		if err != nil {
			t.Fatal(err)
		}
		if text, err := q.Text(object); !errors.Is(err, errTooMuch) || len(text) > 10<<20 {
			t.Errorf("%.40s: %d bytes, and %v", template, len(text), err)
		}
	}
	pattern := "(?:" + strings.Repeat("a", 1000) + "){1000}"
	bomb := &towlinev1.QueryFilter{Path: "{@}", Test: &towlinev1.QueryFilter_Matches{Matches: pattern}}
	_, err := Compile(&towlinev1.ResourceQuery{Resource: "pods", Filters: []*towlinev1.QueryFilter{bomb}})
	if !strings.Contains(fmt.Sprint(err), "too large") {
		t.Errorf("a million instructions give %v", err)
	}
}

func FuzzJSONPath(f *testing.F) {
	for _, seed := range []string{
		"{..*}", "{.spec.containers[::-1]}", "{range ..*}{..*}{end}", "{end}", "{range}", "{[?(@.a", "{.spec.gone.x}", "{.spec.gone[0]}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, template string) {
		q, err := Compile(&towlinev1.ResourceQuery{
			Resource: "pods", Format: towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH, Jsonpath: template,
			Filters: []*towlinev1.QueryFilter{{Path: template}},
		})
		if err != nil {
			return
		}
		object := pod(t)
		_, _ = q.Matches(object)
		if text, _ := q.Text(object); len(text) > maxSteps*2*bytesPerStep || !reflect.DeepEqual(object, pod(t)) {
			t.Errorf("it made %d bytes, and left %v", len(text), object)
		}
	})
}

func TestAnAnswerThatIsCutShortOrTooLargeIsAnError(t *testing.T) {
	var whole, huge bytes.Buffer
	w := NewWriter(&whole, func() error { return nil })
	if err := w.Add(&towlinev1.QueryRow{Name: "a"}); err != nil {
		t.Fatal(err)
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	if err := w.Add(&towlinev1.QueryRow{Text: strings.Repeat("x", MaxRow)}); !errors.Is(err, ErrRowTooLarge) {
		t.Errorf("a row that is too large gives %v", err)
	}
	compressed := gzip.NewWriter(&huge)
	_, _ = compressed.Write(binary.AppendUvarint(nil, 1<<40))
	_ = compressed.Close()
	for answer, want := range map[*bytes.Buffer]string{
		&whole: "<nil> unexpected EOF", &huge: ErrRowTooLarge.Error(), {}: "unexpected EOF",
	} {
		var got []string
		for _, err := range Parts(answer) {
			got = append(got, fmt.Sprint(err))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
