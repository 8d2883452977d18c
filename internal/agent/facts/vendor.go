package facts

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// vendorsByVersion put their mark in the API server's version, which is then also their own.
var vendorsByVersion = []struct{ mark, name string }{
	{"-eks-", "EKS"}, {"-gke.", "GKE"}, {"+k3s", "k3s"}, {"+rke2", "RKE2"}, {"+k0s", "k0s"}, {"+IKS", "IKS"}, {"-aliyun", "ACK"},
}

// vendorsByLabel put a label on nodes. For some, its value is their version.
var vendorsByLabel = []struct {
	key, name string
	isVersion bool
}{
	{"node.openshift.io/os_id", "OpenShift", false},
	{"kubernetes.azure.com/cluster", "AKS", false},
	{"doks.digitalocean.com/version", "DOKS", true},
	{"minikube.k8s.io/version", "minikube", true},
	{"microk8s.io/cluster", "MicroK8s", false},
}

// clouds names the schemes of a node's provider ID.
var clouds = map[string]string{
	"aws": "AWS", "gce": "GCP", "azure": "Azure", "digitalocean": "DigitalOcean", "hcloud": "Hetzner", "ibm": "IBM",
	"linode": "Linode", "openstack": "OpenStack", "scaleway": "Scaleway", "vsphere": "vSphere",
}

// vendor returns the make of Kubernetes and its own version, where there is a sign of them.
func vendor(kubernetesVersion string, nodes []*node) (name, version string) {
	for _, v := range vendorsByVersion {
		if strings.Contains(kubernetesVersion, v.mark) {
			return v.name, kubernetesVersion
		}
	}
	for _, n := range nodes {
		for _, v := range vendorsByLabel {
			value, ok := n.report.GetLabels()[v.key]
			if ok && v.isVersion {
				return v.name, value
			}
			if ok {
				return v.name, ""
			}
		}
		if release, ok := strings.CutPrefix(n.report.GetOsImage(), "Talos"); ok {
			return "Talos", strings.Trim(release, " ()")
		}
		if strings.HasPrefix(n.providerID, "kind://") {
			return "kind", ""
		}
	}
	return "", ""
}

func cloud(nodes []*node) string {
	return commonest(nodes, func(n *node) string {
		scheme, _, _ := strings.Cut(n.providerID, "://")
		return clouds[scheme]
	})
}

func region(nodes []*node) string {
	return commonest(nodes, func(n *node) string { return n.report.GetLabels()[corev1.LabelTopologyRegion] })
}

// commonest returns the value that most nodes have, and of several the first in order.
func commonest(nodes []*node, value func(*node) string) (best string) {
	counts := map[string]int{}
	for _, n := range nodes {
		counts[value(n)]++
	}
	delete(counts, "")
	for _, candidate := range slices.Sorted(maps.Keys(counts)) {
		if counts[candidate] > counts[best] {
			best = candidate
		}
	}
	return best
}
