//go:build linux

package node

import "fmt"

// probed is a setting of a container: it is ready only while it serves.
const probed = "readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 10}"

// podSpec returns the fields of a pod's spec, whose one container has an image and some settings.
func podSpec(tag, settings string) string {
	return fmt.Sprintf("containers: [{name: main, image: %q, %s}]", image(tag), settings)
}

// workload returns a Deployment, a StatefulSet or a DaemonSet, with any further fields of its spec.
func workload(kind, name, podSpec, fields string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %[2]s}, spec: {selector: {matchLabels: {app: %[2]s}},
  template: {metadata: {labels: {app: %[2]s}}, spec: {%s}}, %s}}`, kind, name, podSpec, fields)
}

// web is a Deployment whose pod is ready once it serves.
func web(tag string) string { return workload("Deployment", "web", podSpec(tag, probed), "") }

func configMap(name, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {value: %q}}", name, value)
}

// configMaps returns many, whose names start with a prefix.
func configMaps(prefix string, count int, value string) (objects []string) {
	for i := range count {
		objects = append(objects, configMap(fmt.Sprint(prefix, "-", i), value))
	}
	return objects
}
