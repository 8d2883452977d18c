package facts

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

func TestVendorAndCloud(t *testing.T) {
	for _, c := range []struct{ version, label, providerID, want string }{
		{"v1.31.4-eks-2d5f260", "", "aws:///eu-north-1a/i-1", "EKS,v1.31.4-eks-2d5f260,AWS"},
		{"v1.31.5-gke.1023000", "", "gce://project/zone/name", "GKE,v1.31.5-gke.1023000,GCP"},
		{"v1.31.2", "kubernetes.azure.com/cluster", "azure:///subscriptions/1", "AKS,,Azure"},
		{"v1.31.2", "node.openshift.io/os_id", "", "OpenShift,,"},
		{"v1.31.2+k3s1", "", "k3s://till", "k3s,v1.31.2+k3s1,"},
		{"v1.31.2+rke2r1", "", "", "RKE2,v1.31.2+rke2r1,"},
		{"v1.31.2", "minikube.k8s.io/version", "", "minikube,value,"},
		{"v1.31.2", "", "kind://docker/kind/kind-control-plane", "kind,,"},
		{"v1.31.2", "", "", ",,"},
	} {
		nodes := []*node{slim(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{c.label: "value"}},
			Spec:       corev1.NodeSpec{ProviderID: c.providerID},
		})}
		if name, version := vendor(c.version, nodes); name+","+version+","+cloud(nodes) != c.want {
			t.Errorf("%v gives %s,%s,%s", c, name, version, cloud(nodes))
		}
	}
}

func TestAnUntaintedControlPlaneIsAWorker(t *testing.T) {
	single := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{rolePrefix + "control-plane": ""}}}
	single.Status.Capacity = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
	facts := &agentv1.Facts{}
	count(facts, []*node{slim(single)})
	if facts.GetWorkerCapacity().GetCpuMillis() != 2000 {
		t.Errorf("got %v", facts)
	}
}
