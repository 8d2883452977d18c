package manifest

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func decodeYAML(t *testing.T, text string) map[string]any {
	t.Helper()
	var object map[string]any
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestPodSpecsAndTheirImages(t *testing.T) {
	const pod = `{containers: [{name: c, image: web}]}`
	for _, test := range []struct{ object, want string }{
		{`{apiVersion: v1, kind: Pod, spec: ` + pod + `}`, "template c=web"},
		{`{apiVersion: apps/v1, kind: DaemonSet, spec: {template: {spec: ` + pod + `}}}`, "template c=web"},
		{`{apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: ` + pod + `}}}}}`, "template c=web"},
		{
			`{apiVersion: v1, kind: Pod, spec: {containers: [{name: c, image: web, imagePullPolicy: Never}, {name: none}],
			  initContainers: [{name: i, image: init}], volumes: [{name: tmp}, {name: v, image: {reference: model, pullPolicy: Always}}]}}`,
			"template i=init c=webNever v=modelAlways",
		},
		{`{apiVersion: argoproj.io/v1, kind: Rollout, spec: {template: {spec: ` + pod + `}}}`, "custom template c=web"},
		{`{apiVersion: monitoring.coreos.com/v1, kind: Prometheus, spec: ` + pod + `}`, "custom c=web"},
		{`{apiVersion: ray.io/v1, kind: Cluster, spec: {groups: [{spec: ` + pod + `}, ` + pod + `]}}`, "custom template c=web custom c=web"},
		{`{apiVersion: example.com/v1, kind: Pod, status: ` + pod + `}`, ""},
		{`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: ` + pod + `}`, ""},
		{`{apiVersion: apps/v1, kind: Deployment, spec: {template: 3}}`, ""},
		{`{apiVersion: v1, kind: Pod, spec: {containers: [3, {image: 4}], volumes: x}}`, "template"},
	} {
		var got []string
		for _, spec := range PodSpecs(decodeYAML(t, strings.ReplaceAll(test.object, "\t", " "))) {
			if spec.Custom {
				got = append(got, "custom")
			}
			if spec.Template != nil {
				got = append(got, "template")
			}
			for _, image := range spec.Images() {
				got = append(got, fmt.Sprint(image.Name, "=", image.Image, image.PullPolicy))
			}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s\ngave %q, want %q", test.object, got, test.want)
		}
	}
}
