package bed

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// A simulated pod becomes ready, or completes if it is one that does not restart. One of these words
// in an image makes it do something else.
const (
	// ImageBroken cannot be pulled.
	ImageBroken = "broken"
	// ImageFailing exits with an error.
	ImageFailing = "failing"
	// ImageEndless never completes.
	ImageEndless = "endless"
	// ImageManual gets a node and no status, so that a test can write one.
	ImageManual = "manual"
)

// probeInterval is between the probes of a pod that really runs.
const probeInterval = 250 * time.Millisecond

// NewNode returns a ready node with 4 CPUs and 16 GiB.
func NewNode(name string) *corev1.Node {
	amount := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory), "pods": resource.MustParse("110")}
	}
	ready := corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "Simulated", LastTransitionTime: metav1.Now(),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Capacity: amount("4", "16Gi"), Allocatable: amount("3800m", "15Gi"),
			Conditions: []corev1.NodeCondition{ready},
			NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: "simulated", OSImage: "Simulated", Architecture: "amd64"},
		},
	}
}

func (m *Member) nodeName(i int) string { return fmt.Sprintf("%s-node-%d", m.Name, i+1) }

// startNodes makes the member's nodes, and stands in for their kubelets and for the scheduler.
func (m *Member) startNodes(ctx context.Context) error {
	port, stopKubelet, err := m.startKubelet(ctx)
	if err != nil {
		return err
	}
	m.bed.onClose(stopKubelet)
	for i := range m.Nodes {
		node := NewNode(m.nodeName(i))
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = port
		if _, err := m.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
			return err
		}
	}

	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	key := func(object any) string {
		key, _ := cache.MetaNamespaceKeyFunc(object)
		return key
	}
	pods, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(m.Client.CoreV1().RESTClient(), "pods", "", fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(pod any) { queue.AddAfter(key(pod), m.StartDelay) },
			UpdateFunc: func(_, pod any) { queue.Add(key(pod)) },
		},
	})

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	group.Go(func() { informer.RunWithContext(ctx) })
	group.Go(func() { m.runLoadBalancer(ctx) })
	group.Go(func() {
		for key, stopped := queue.Get(); !stopped; key, stopped = queue.Get() {
			object, _, _ := pods.GetByKey(key)
			if pod, ok := object.(*corev1.Pod); ok {
				if err := m.runPod(ctx, pod); err != nil && !apierrors.IsNotFound(err) {
					queue.AddRateLimited(key)
				} else if m.Pod(pod.Namespace, pod.Name) != nil {
					queue.AddAfter(key, probeInterval)
				}
			}
			queue.Done(key)
		}
	})
	m.stopNodes = func() {
		cancel()
		queue.ShutDown()
		group.Wait()
		stopKubelet()
	}
	m.bed.onClose(m.stopNodes)
	return nil
}

// runPod takes a pod one step further.
func (m *Member) runPod(ctx context.Context, pod *corev1.Pod) error {
	pods := m.Client.CoreV1().Pods(pod.Namespace)
	image, runs := m.images.Load(pod.Spec.Containers[0].Image)
	switch {
	case pod.DeletionTimestamp != nil:
		m.endPod(pod)
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
		})
	case pod.Spec.NodeName == "":
		return pods.Bind(ctx, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: m.nodeFor(pod)},
		}, metav1.CreateOptions{})
	case runs:
		return m.runRealPod(ctx, pod, image.(Image))
	case len(pod.Status.ContainerStatuses) == 0 && !strings.Contains(pod.Spec.Containers[0].Image, ImageManual):
		_, err := pods.UpdateStatus(ctx, started(pod), metav1.UpdateOptions{})
		return err
	}
	return nil
}

func (m *Member) nodeFor(pod *corev1.Pod) string {
	// A DaemonSet's pod names its node this way.
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			if len(term.MatchFields) > 0 {
				return term.MatchFields[0].Values[0]
			}
		}
	}
	return m.nodeName(int(crc32.ChecksumIEEE([]byte(pod.Name))>>1) % m.Nodes)
}

// started returns a pod with the status that its images lead to.
func started(pod *corev1.Pod) *corev1.Pod {
	has := func(word string) bool {
		return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return strings.Contains(c.Image, word) })
	}
	now := metav1.Now()
	once := pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
	phase := corev1.PodRunning
	ready := corev1.ConditionFalse
	var state corev1.ContainerState
	switch {
	case has(ImageBroken):
		phase = corev1.PodPending
		state.Waiting = &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}
	case has(ImageFailing) && once:
		phase = corev1.PodFailed
		state.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", FinishedAt: now}
	case has(ImageFailing):
		state.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
	case once && !has(ImageEndless):
		phase = corev1.PodSucceeded
		state.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", FinishedAt: now}
	default:
		ready = corev1.ConditionTrue
		state.Running = &corev1.ContainerStateRunning{StartedAt: now}
	}

	return withStatus(pod, phase, ready, state)
}

func withStatus(pod *corev1.Pod, phase corev1.PodPhase, ready corev1.ConditionStatus, state corev1.ContainerState) *corev1.Pod {
	now := metav1.Now()
	pod = pod.DeepCopy()
	status := &pod.Status
	status.Phase = phase
	status.StartTime = &now
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	status.Conditions = append(status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: ready, LastTransitionTime: now})
	status.ContainerStatuses = nil
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, State: state, Ready: ready == corev1.ConditionTrue,
		})
	}
	return pod
}
