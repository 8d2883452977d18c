package manifest_test

import (
	"strings"
	"testing"

	"github.com/towline-io/towline/internal/manifest"
)

func TestAssignedFields(t *testing.T) {
	const (
		service = "apiVersion: v1, kind: Service, metadata: {name: a}, "
		claim   = "apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a"
	)
	for _, c := range []struct{ object, want string }{
		{service + "spec: {clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1]}", "spec.clusterIP spec.clusterIPs"},
		{
			service + "spec: {clusterIP: 10.0.0.1, healthCheckNodePort: 30001, ports: [{port: 1}, {nodePort: 30000}]}",
			"spec.clusterIP spec.ports[*].nodePort spec.healthCheckNodePort",
		},
		{service + "spec: {ports: [{nodePort: 30000}]}", ""},
		{service + "spec: {clusterIP: None, clusterIPs: [None]}", ""},
		{service + "spec: {clusterIP: ''}", ""},
		{service + "spec: {clusterIP: '${cluster.values.dns}'}", ""},
		{service + "spec: words", ""},
		{service + "spec: {clusterIP: 10.0.0.1, ports: [words]}", "spec.clusterIP"},
		{claim + "}, spec: {volumeName: pvc-1234}", "spec.volumeName"},
		{claim + "}, spec: {volumeName: chosen}", ""},
		{
			claim + ", annotations: {pv.kubernetes.io/bind-completed: 'yes'}}, spec: {volumeName: chosen}",
			"spec.volumeName metadata.annotations[pv.kubernetes.io/bind-completed]",
		},
		{"apiVersion: v1, kind: PersistentVolume, metadata: {name: a}, spec: {claimRef: {uid: u}}", "spec.claimRef.uid"},
		{"apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {nodeName: one}", "spec.nodeName"},
		{
			"apiVersion: v1, kind: Secret, metadata: {name: a, annotations: {kubernetes.io/service-account.uid: u}}",
			"metadata.annotations[kubernetes.io/service-account.uid]",
		},
		{
			"apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {selector: {matchLabels: {controller-uid: u}}}",
			"spec.selector.matchLabels.controller-uid",
		},
		{"apiVersion: example.com/v1, kind: Service, metadata: {name: a}, spec: {clusterIP: 10.0.0.1}", ""},
	} {
		objects, err := manifest.Parse([]manifest.File{{Name: "a.yaml", Data: []byte("---\n{" + c.object + "}")}}, "")
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(manifest.AssignedFields(objects[0]), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.object, got, c.want)
		}
	}
}
