package cli

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	rules "github.com/towline-io/towline/internal/protocol/query"
)

func TestWhere(t *testing.T) {
	for test, want := range map[string]string{
		`.spec.replicas=0`:    `path: "{.spec.replicas}" equals: "0"`,
		`spec.replicas == 0`:  `path: "{.spec.replicas}" equals: "0"`,
		`..image!~^a=b`:       `path: "{..image}" matches: "^a=b" negate: true`,
		`.a[?(@.b=="c")].d!=`: `path: "{.a[?(@.b==\"c\")].d}" equals: "" negate: true`,
		`{.spec.nodeName}`:    `path: "{.spec.nodeName}"`,
		`=0`:                  "", `.a!`: "", `.a=~b`: "", `.a>0`: "", `.a>=2`: "",
		`.a="b c"`: `path: "{.a}" equals: "b c"`,
	} {
		filter, err := parseWhere(test)
		wanted := &towlinev1.QueryFilter{}
		if (err != nil) != (want == "") || err == nil && (prototext.Unmarshal([]byte(want), wanted) != nil || !proto.Equal(filter, wanted)) {
			t.Errorf("%s: %v, %v", test, filter, err)
		}
	}
}

func TestAnImageMatchesWithOrWithoutItsRegistryAndTag(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"nginx", "nginx"}: true, {"nginx", "docker.io/library/nginx:1.25"}: true, {"nginx:1.25", "nginx:1.25@sha256:ab"}: true,
		{"docker.io/library/nginx:1.25", "nginx:1.25"}: true, {"sha256:ab", "nginx@sha256:ab"}: true,
		{"nginx:latest", "nginx"}: true, {"nginx@sha256:ab", "nginx:1.25@sha256:ab"}: true, {"host:5000/web", "host:5000/web:1"}: true,
		{"docker.io/library/nginx", "quay.io/x/nginx"}: false, {"nginx:latest", "nginx:1"}: false, {"quay.io/web", "mirror/quay.io/web"}: false,
		{"nginx:1.25", "nginx:1.25.3"}: false, {"nginx", "ingress-nginx:1"}: false,
		{"nginx", "nginx/agent:1"}: false, {"nginx", "nginx:5000/web"}: false,
	} {
		filter, err := imageFilter(pair[0])
		if err != nil {
			t.Fatal(err)
		}
		q, err := rules.Compile(&towlinev1.ResourceQuery{Resource: "deploy", Filters: []*towlinev1.QueryFilter{filter}})
		if err != nil {
			t.Fatal(err)
		}
		pod := map[string]any{"spec": map[string]any{
			"containers":     []any{map[string]any{"image": "other"}},
			"initContainers": []any{map[string]any{"image": pair[1]}},
		}}
		for _, object := range []map[string]any{pod, {"spec": map[string]any{"template": pod}}} {
			if got, err := q.Matches(object); got != want || err != nil {
				t.Errorf("%s in %v: %t, %v", pair[0], object, got, err)
			}
		}
	}
}
