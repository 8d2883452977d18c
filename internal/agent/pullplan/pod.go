package pullplan

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Label marks the pods and the Secrets of a pre-pull. Its value is the distribution's name.
	Label = "towline.io/pre-pull"

	containerName = "pull"
	// noProgram is a path that no image can have. The kubelet pulls the image, and then fails to start anything.
	noProgram = "/dev/null/towline-pre-pull"
)

// Pods returns the pod that does the pull, in several sizes. Each is for a namespace that refuses the ones before.
func (p Pull) Pods() []*corev1.Pod {
	// Zeros fit on a full node, and in a full quota that has every pod state its resources. A LimitRange may ask for more.
	sizes := []corev1.ResourceRequirements{fixedSize("0", "0"), fixedSize("10m", "32Mi")}
	if containers := p.workload.Spec.Containers; len(containers) > 0 {
		own := containers[0].Resources
		sizes = append(sizes, corev1.ResourceRequirements{Requests: cpuAndMemory(own.Requests), Limits: cpuAndMemory(own.Limits)})
	}
	pods := make([]*corev1.Pod, len(sizes))
	for i, size := range sizes {
		pods[i] = &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: p.podMeta(), Spec: p.podSpec(size)}
	}
	return pods
}

func fixedSize(cpu, memory string) corev1.ResourceRequirements {
	list := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	return corev1.ResourceRequirements{Requests: list, Limits: list}
}

func cpuAndMemory(all corev1.ResourceList) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if quantity, ok := all[name]; ok {
			list[name] = quantity
		}
	}
	return list
}

// podMeta has none of the workload's labels, so that no Service selects the pod.
func (p Pull) podMeta() metav1.ObjectMeta {
	meta := metav1.ObjectMeta{
		Name:      p.Pod.Name,
		Namespace: p.Pod.Namespace,
		Labels:    map[string]string{Label: p.distribution},
		// A mesh's containers would really run.
		Annotations: map[string]string{"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"},
	}
	if p.accountUID != "" {
		// No controller adopts a pod that has one, whatever its selector.
		meta.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: "v1", Kind: "ServiceAccount", Name: p.account.Name, UID: p.accountUID, Controller: new(true)},
		}
	}
	return meta
}

// podSpec meets the Pod Security level restricted. It names no user, since some clusters allow only their own.
// The kubelet refuses an image that runs as root only after it has pulled it.
func (p Pull) podSpec(size corev1.ResourceRequirements) corev1.PodSpec {
	spec := corev1.PodSpec{
		NodeName:                      p.Node,
		Tolerations:                   p.tolerations,
		ServiceAccountName:            p.account.Name,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		RestartPolicy:                 corev1.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(0)),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot:   new(true),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name:            containerName,
			Image:           p.Image,
			ImagePullPolicy: corev1.PullIfNotPresent,
			Command:         []string{noProgram},
			Resources:       size,
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false),
				ReadOnlyRootFilesystem:   new(true),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
	}
	for _, name := range p.secrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	if p.isVolume() {
		p.mountImage(&spec)
	}
	return spec
}

// mountImage has a pod get the image as a volume, of a container that the workload needs anyway.
func (p Pull) mountImage(spec *corev1.PodSpec) {
	const name = "image"
	volume := &corev1.ImageVolumeSource{Reference: p.Image, PullPolicy: corev1.PullIfNotPresent}
	spec.Volumes = []corev1.Volume{{Name: name, VolumeSource: corev1.VolumeSource{Image: volume}}}
	container := &spec.Containers[0]
	container.Image = p.workload.Spec.Containers[0].Image
	container.VolumeMounts = []corev1.VolumeMount{{Name: name, MountPath: "/towline-image"}}
}
