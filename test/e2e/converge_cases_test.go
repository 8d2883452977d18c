package e2e

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// family is some manifests for one object, any of which may follow any other.
type family struct {
	name, kind string
	resource   schema.GroupVersionResource
	variants   []variant
}

// variant is the fields of a manifest, with edits by hand that each change something that it sets.
type variant struct {
	fields string
	edits  []string
}

func withEdits(fields string, edits ...string) variant { return variant{fields, edits} }

// workload returns the fields of a workload, with more for its spec, its pod and its container.
func workload(spec, pod, container string) string {
	const format = "spec: {%s selector: {matchLabels: {app: a}}, " +
		"template: {metadata: {labels: {app: a}}, spec: {%s containers: [{name: main, %s}]}}}"
	return fmt.Sprintf(format, spec, pod, container)
}

// idle is a Deployment's fields. It has no pods, so that only the API server is at work.
func idle(pod, container string) string { return workload("replicas: 0,", pod, container) }

func setAt(path, value string) string {
	return fmt.Sprintf("[{op: add, path: %s, value: %s}]", path, value)
}

func removeAt(path string) string { return fmt.Sprintf("[{op: remove, path: %s}]", path) }

const (
	podPath       = "/spec/template/spec"
	containerPath = podPath + "/containers/0"
	anImage       = "image: 'a:1'"
	mounted       = anImage + ", volumeMounts: [{name: v, mountPath: /v}]"
	// noNode keeps a DaemonSet from making pods.
	noNode = "nodeSelector: {such: node},"
)

var (
	deployments = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	budgets     = schema.GroupVersionResource{Group: "policy", Version: "v1", Resource: "poddisruptionbudgets"}

	families = []family{
		{"strategy", "Deployment", deployments, []variant{
			withEdits(idle("", anImage), setAt("/spec/replicas", "1")),
			withEdits(workload("", "", anImage), setAt(containerPath+"/image", "'a:2'")),
			withEdits(workload("replicas: 0, strategy: {type: Recreate},", "", anImage),
				setAt("/spec/strategy", "{type: RollingUpdate, rollingUpdate: {maxSurge: 3}}"), removeAt("/spec/strategy")),
			withEdits(workload("replicas: 0, strategy: {rollingUpdate: {maxSurge: 2}},", "", anImage),
				setAt("/spec/strategy", "{type: Recreate}"), setAt("/spec/strategy/rollingUpdate/maxSurge", "5")),
		}},
		{"probe", "Deployment", deployments, []variant{
			withEdits(idle("", anImage), setAt(containerPath+"/name", "renamed")),
			withEdits(idle("", anImage+", livenessProbe: {httpGet: {port: 80}}"),
				setAt(containerPath+"/livenessProbe", "{tcpSocket: {port: 80}}"), setAt(containerPath+"/livenessProbe/httpGet/port", "81")),
			withEdits(idle("", anImage+", livenessProbe: {tcpSocket: {port: 80}, periodSeconds: 3}"),
				setAt(containerPath+"/livenessProbe", "{exec: {command: [ok]}}"), removeAt(containerPath+"/livenessProbe")),
			withEdits(idle("", anImage+", livenessProbe: {exec: {command: [a]}}"),
				setAt(containerPath+"/livenessProbe", "{grpc: {port: 80}}"), setAt(containerPath+"/livenessProbe/exec/command/-", "b")),
		}},
		{"env", "Deployment", deployments, []variant{
			withEdits(idle("", anImage)),
			withEdits(idle("", anImage+", env: [{name: A, value: a}, {name: B, value: b}]"),
				setAt(containerPath+"/env/0/name", "C"), setAt(containerPath+"/env/1/value", "c"), removeAt(containerPath+"/env/0"),
				"[{op: replace, path: "+containerPath+"/env/0, value: {name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}}]"),
			withEdits(idle("", anImage+", env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]"),
				setAt(containerPath+"/env", "[{name: A, value: plain}]"),
				setAt(containerPath+"/env/0/valueFrom", "{configMapKeyRef: {name: c, key: k}}")),
			withEdits(idle("", anImage+", ports: [{containerPort: 80}]"),
				setAt(containerPath+"/ports/0/containerPort", "81"), setAt(containerPath+"/ports/0/protocol", "UDP")),
		}},
		{"volume", "Deployment", deployments, []variant{
			withEdits(idle("", anImage)),
			withEdits(idle("volumes: [{name: v}],", mounted), setAt(containerPath+"/volumeMounts/0/mountPath", "/w")),
			withEdits(idle("volumes: [{name: v, emptyDir: {}}],", mounted), setAt(podPath+"/volumes", "[{name: v, hostPath: {path: /v}}]")),
			withEdits(idle("volumes: [{name: v, configMap: {name: c}}],", mounted),
				setAt(podPath+"/volumes", "[{name: v, secret: {secretName: s}}]"), setAt(podPath+"/volumes/0/configMap/name", "d")),
			withEdits(idle("volumes: [{name: v, secret: {secretName: s}}],", mounted), setAt(podPath+"/volumes", "[{name: v, emptyDir: {}}]")),
		}},
		{"derived", "Deployment", deployments, []variant{
			withEdits(idle("", anImage), setAt(containerPath+"/image", "'a:latest'")),
			withEdits(idle("", "image: a"), setAt(containerPath+"/image", "'a:2'")),
			withEdits(idle("serviceAccountName: one,", anImage), setAt(podPath+"/serviceAccountName", "other")),
			withEdits(idle("serviceAccount: two,", anImage), setAt(podPath+"/serviceAccountName", "other")),
			withEdits(idle("serviceAccount: three,", "image: a, imagePullPolicy: Never"), setAt(containerPath+"/imagePullPolicy", "Always")),
		}},
		{"daemons", "DaemonSet", deployments.GroupVersion().WithResource("daemonsets"), []variant{
			withEdits(workload("", noNode, anImage), setAt(podPath+"/nodeSelector/more", "labels")),
			withEdits(workload("updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 2}},", noNode, anImage),
				setAt("/spec/updateStrategy", "{type: OnDelete}")),
		}},
		{"set", "StatefulSet", deployments.GroupVersion().WithResource("statefulsets"), []variant{
			withEdits(idle("", anImage), setAt(containerPath+"/image", "'a:2'")),
			withEdits(workload("replicas: 0, updateStrategy: {type: OnDelete},", "", anImage),
				setAt("/spec/updateStrategy", "{type: RollingUpdate, rollingUpdate: {partition: 2}}")),
			withEdits(workload("replicas: 0, updateStrategy: {rollingUpdate: {partition: 1}},", "", anImage),
				setAt("/spec/updateStrategy", "{type: OnDelete}")),
		}},
		{"service", "Service", schema.GroupVersionResource{Version: "v1", Resource: "services"}, []variant{
			withEdits("spec: {ports: [{port: 80}]}", setAt("/spec/ports/0/port", "81"), setAt("/spec/ports/0/protocol", "UDP")),
			withEdits("spec: {selector: {a: b}, ports: [{name: http, port: 80, targetPort: 8080}, {name: dns, port: 53, protocol: UDP}]}",
				setAt("/spec/ports/0/port", "81"), setAt("/spec/ports/0/name", "web"), removeAt("/spec/ports/1"), setAt("/spec/selector/c", "d")),
			withEdits("spec: {type: NodePort, ports: [{name: http, port: 8080}]}",
				setAt("/spec/type", "ClusterIP"), setAt("/spec/type", "LoadBalancer"), setAt("/spec/ports/0/port", "81")),
			withEdits("spec: {type: NodePort, externalTrafficPolicy: Local, sessionAffinity: ClientIP, ports: [{port: 80}]}",
				setAt("/spec/sessionAffinity", "None"), setAt("/spec/externalTrafficPolicy", "Cluster")),
			withEdits("spec: {type: ExternalName, externalName: a.example.com}", setAt("/spec/externalName", "b.example.com")),
		}},
		{"budget", "PodDisruptionBudget", budgets, []variant{
			withEdits("spec: {minAvailable: 0}", setAt("/spec", "{maxUnavailable: 1}")),
			withEdits("spec: {maxUnavailable: 2}", setAt("/spec/maxUnavailable", "3")),
		}},
		{"secret", "Secret", schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, []variant{
			withEdits("stringData: {a: one, b: two}", "{stringData: {a: changed}}", "{data: {b: eA==}}", removeAt("/data/b")),
			withEdits("data: {a: eQ==}", "{stringData: {a: changed}}", setAt("/data/a", "eA==")),
			withEdits("stringData: {c: three}", "{stringData: {c: changed}}"),
		}},
	}
)
