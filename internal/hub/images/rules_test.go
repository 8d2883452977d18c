package images

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestASearchFindsAnImageHoweverEitherIsWritten(t *testing.T) {
	for _, test := range []struct {
		search, image string
		want          bool
	}{
		{"nginx", "docker.io/library/nginx:1.25", true},
		{"docker.io/library/nginx", "nginx:1.25", true},
		{"docker.io/nginx:1.25", "nginx:1.25", true},
		{"index.docker.io/bitnami/redis", "bitnami/redis", true},
		{"docker.io/library/nginx", "registry-1.docker.io/nginx", true},
		{" NGINX:latest ", "nginx", true},
		{"nginx:1.25", "mirror.example:5000/library/nginx:1.25.3", true},
		{"localhost:5000/app:latest", "localhost:5000/app", true},
		{"nginx@sha256:abc", "nginx:1.25@sha256:abc", true},
		{"sha256:abc", "mirror.example/web@sha256:abcdef", true},
		{"nginx:1.25@sha256:abc", "nginx:1.25", true},
		{"nginx:1.25@sha256:abc", "mirror.example/nginx:1.25", true},
		{"nginx:latest", "nginx@sha256:abc", false},
		{"nginx:1.25", "nginx:1.27", false},
		{"docker.io/library/nginx", "ghcr.io/nginx", false},
		{"nginx@sha256:abc", "nginx@sha256:def", false},
	} {
		if got := newSearch(test.search).matches(test.image); got != test.want {
			t.Errorf("a search for %q matches %q: %t", test.search, test.image, got)
		}
	}
}

func TestTheImagesOfAnObject(t *testing.T) {
	const custom = "apiVersion: example.com/v1, kind: Thing, "
	for object, want := range map[string]string{
		"apiVersion: v1, kind: Pod, spec: {initContainers: [{image: b}], containers: [{image: a}, {image: b}]}":           "a b",
		"apiVersion: v1, kind: Pod, metadata: {annotations: {towline.io/hook: before}}, spec: {containers: [{image: a}]}": "a(hook)",
		"apiVersion: v1, kind: Secret, stringData: {image: private}":                                                      "",
		custom + "spec: {image: a, imageName: b, sidecars: [{initImage: c}], containers: [{image: d}]}":                   "a b c d",
		custom + "spec: {values: {image: {registry: r.io, repository: a, tag: 7, digest: 'sha256:1'}}}":                   "r.io/a:7@sha256:1",
		custom + "spec: {image: {tag: v1}, logoImage: 'https://example.com/a.png', imagePullPolicy: Always}":              "",
		custom + "metadata: {labels: {image: a}}, status: {image: b}":                                                     "",
		"apiVersion: towline.io/v1, kind: AgentImage, spec: {image: r.io/agent:2}":                                        "r.io/agent:2",
		"apiVersion: towline.io/v1, kind: AgentImage, spec: {tag: v2}":                                                    "towline-agent:v2",
	} {
		var decoded map[string]any
		if err := yaml.Unmarshal([]byte("{"+object+"}"), &decoded); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, u := range usesOf(decoded) {
			if u.hook {
				u.image += "(hook)"
			}
			got = append(got, u.image)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s\nhas %q, want %q", object, got, want)
		}
	}
}

func TestTooManyImagesAreUnknownAndTheCacheIsBounded(t *testing.T) {
	all := merger{places: map[string]int{}}
	kept := &cache{maxBytes: 10_000}
	for i := range maxCatalogImages + 1 {
		u := use{image: fmt.Sprint("image-", i)}
		all.add(u)
		kept.put([]byte(u.image), &catalog{uses: []use{u}})
		if kept.bytes > kept.maxBytes || kept.get([]byte(u.image)) == nil {
			t.Fatalf("after %s, the cache has %d bytes", u.image, kept.bytes)
		}
	}
	if len(all.uses) != maxCatalogImages || all.incomplete != whyTooMany {
		t.Errorf("%d images are listed, and the rest are %q", len(all.uses), all.incomplete)
	}
}
