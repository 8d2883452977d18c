package bed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/towline-io/towline/test/bed/sandbox"
)

// Image is one whose pods really run, each in a sandbox.
type Image struct {
	// Files is the folder that it is unpacked in.
	Files           string
	Entrypoint, Env []string
	// Reaches is the loopback addresses that its pods can dial, beside their member's API.
	Reaches []string
}

// Pod is one that really runs.
type Pod struct {
	*Process
	// Ports has the address on this machine of each of its ports, by name.
	Ports map[string]string
	bed   *Bed
	spec  sandbox.Spec
	// stop ends its bridges.
	stop func()
}

var sandboxCommand = []string{"unshare", "--map-root-user", "--mount", "--net"}

// CanSandbox returns ErrNoMounts unless pods can really run on this machine.
func CanSandbox(ctx context.Context) error {
	if err := Run(exec.CommandContext(ctx, sandboxCommand[0], append(sandboxCommand[1:], "true")...), "").Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrNoMounts, err)
	}
	return nil
}

// AddImage makes the member run the pods of an image from now on, and probe their readiness. Its bed must have built "sandbox".
func (m *Member) AddImage(reference string, image Image) { m.images.Store(reference, image) }

// Pod returns a pod that has really run, or nil.
func (m *Member) Pod(namespace, name string) *Pod {
	found, _ := m.pods.Load(namespace + "/" + name)
	pod, _ := found.(*Pod)
	return pod
}

// Exec returns a command that runs with the pod's files, environment and ways out.
func (p *Pod) Exec(ctx context.Context, program string, args ...string) (*exec.Cmd, error) {
	spec := p.spec
	spec.In = nil
	spec.Command = append([]string{program}, args...)
	for _, variable := range spec.Env {
		if folder, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			spec.Command[0] = filepath.Join(folder, program)
		}
	}
	command, err := p.bed.sandboxed(spec)
	if err != nil {
		return nil, err
	}
	return p.command(ctx, command[0], command[1:]...), nil
}

// sandboxed returns the command that runs a container.
func (b *Bed) sandboxed(spec sandbox.Spec) ([]string, error) {
	program, err := b.Program("sandbox")
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(spec.Sockets, "spec-")
	if err != nil {
		return nil, err
	}
	return slices.Concat(sandboxCommand, []string{program, file.Name()}), errors.Join(json.NewEncoder(file).Encode(spec), file.Close())
}

// runRealPod takes a pod that really runs one step further. Its container is not restarted.
func (m *Member) runRealPod(ctx context.Context, pod *corev1.Pod, image Image) error {
	running := m.Pod(pod.Namespace, pod.Name)
	if running == nil {
		var err error
		if running, err = m.launch(ctx, pod, image); err != nil {
			return err
		}
		m.pods.Store(pod.Namespace+"/"+pod.Name, running)
	}
	ready := corev1.ConditionFalse
	state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	select {
	case <-running.exited:
		state = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	default:
		probe := pod.Spec.Containers[0].ReadinessProbe.HTTPGet
		url := "http://" + running.Ports[probe.Port.String()] + probe.Path
		if _, err := Get(ctx, &http.Client{Timeout: startTimeout}, url); err == nil {
			ready = corev1.ConditionTrue
		}
	}
	if before := pod.Status.ContainerStatuses; len(before) > 0 {
		sameReadiness := before[0].Ready == (ready == corev1.ConditionTrue)
		sameState := (before[0].State.Running == nil) == (state.Running == nil)
		if sameReadiness && sameState {
			return nil
		}
	}
	updated := withStatus(pod, corev1.PodRunning, ready, state)
	_, err := m.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	return err
}

// endPod stops a pod that is being deleted, if it really runs.
func (m *Member) endPod(pod *corev1.Pod) {
	if found, ok := m.pods.LoadAndDelete(pod.Namespace + "/" + pod.Name); ok {
		found.(*Pod).Stop()
		found.(*Pod).stop()
	}
}

func (m *Member) launch(ctx context.Context, pod *corev1.Pod, image Image) (*Pod, error) {
	dir, err := m.bed.folder("pod")
	if err != nil {
		return nil, err
	}
	p := &Pod{
		bed:   m.bed,
		Ports: map[string]string{},
		spec:  sandbox.Spec{Root: filepath.Join(dir, "root"), Sockets: dir, User: userOf(pod)},
	}
	if err := os.CopyFS(p.spec.Root, os.DirFS(image.Files)); err != nil {
		return nil, err
	}
	if err := m.mountVolumes(ctx, pod.Namespace, pod.Spec, p.spec.Root); err != nil {
		return nil, err
	}
	c := pod.Spec.Containers[0]
	variables, err := m.variables(ctx, pod.Namespace, pod.Name, c)
	if err != nil {
		return nil, err
	}
	api := strings.TrimPrefix(m.url, "https://")
	host, port, _ := net.SplitHostPort(api)
	p.spec.Env = slices.Concat(image.Env, []string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port}, variables)
	p.spec.Command = slices.Concat(image.Entrypoint, c.Args)
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		for i, arg := range p.spec.Command {
			p.spec.Command[i] = strings.ReplaceAll(arg, "$("+name+")", value)
		}
	}
	for _, mount := range c.VolumeMounts {
		if !mount.ReadOnly {
			p.spec.Writable = append(p.spec.Writable, mount.MountPath)
		}
	}
	if err := p.connect(ctx, c.Ports, append([]string{api}, image.Reaches...)); err != nil {
		return nil, err
	}
	command, err := m.bed.sandboxed(p.spec)
	if err != nil {
		return nil, err
	}
	p.Process, err = m.bed.spawn(dir, &Process{path: command[0], Args: command[1:]})
	return p, err
}

// assignedUser runs the pods that name no user. Like an ID that OpenShift assigns, it is in no image's /etc/passwd.
const assignedUser = 1000650000

func userOf(pod *corev1.Pod) int {
	if id := pod.Spec.SecurityContext.RunAsUser; id != nil {
		return int(*id)
	}
	return assignedUser
}

// connect bridges the pod's own ports, and those that it may dial.
func (p *Pod) connect(ctx context.Context, own []corev1.ContainerPort, reaches []string) error {
	var (
		bridges   sync.WaitGroup
		listeners []net.Listener
	)
	p.stop = sync.OnceFunc(func() {
		for _, listener := range listeners {
			_ = listener.Close()
		}
		bridges.Wait()
	})
	defer p.bed.onClose(p.stop) // After an error too, for the bridges that have started.
	bridge := func(network, address, farNetwork, far string) error {
		listener, err := new(net.ListenConfig).Listen(ctx, network, address)
		if err != nil {
			return err
		}
		listeners = append(listeners, listener)
		bridges.Go(func() { sandbox.Bridge(context.WithoutCancel(ctx), listener, farNetwork, far) })
		return nil
	}
	for _, declared := range own {
		port := fmt.Sprint(declared.ContainerPort)
		p.spec.In = append(p.spec.In, port)
		p.Ports[declared.Name] = FreeAddress()
		if err := bridge("tcp", p.Ports[declared.Name], "unix", p.spec.Socket(port)); err != nil {
			return err
		}
	}
	for _, address := range reaches {
		_, port, _ := net.SplitHostPort(address)
		p.spec.Out = append(p.spec.Out, port)
		if err := bridge("unix", p.spec.Socket(port), "tcp", address); err != nil {
			return err
		}
	}
	return nil
}

// Hub returns the hub that the pod runs, for the user of a configuration file.
func (p *Pod) Hub(config string) *Hub {
	return &Hub{Process: p.Process, bed: p.bed, Config: config, Address: p.Ports["grpc"], HTTPS: p.Ports["https"], Ops: p.Ports["ops"]}
}
