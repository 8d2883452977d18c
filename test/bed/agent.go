package bed

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/towline-io/towline/internal/install"
)

// Agent is a running towline-agent.
type Agent struct {
	*Process
	Namespace, Ops string
	// TokenFile has its ServiceAccount's token, which a kubelet would replace now and then.
	TokenFile string
}

// Install is `towline join ARGS | kubectl apply -f -`.
func (m *Member) Install(ctx context.Context, hub *Hub, args ...string) error {
	manifest := Run(hub.CLI(ctx, append([]string{"join"}, args...)...), "")
	if err := manifest.Err(); err != nil {
		return fmt.Errorf("towline join: %w", err)
	}
	if err := Run(m.Kubectl(ctx, "apply", "-f", "-"), manifest.Stdout).Err(); err != nil {
		return fmt.Errorf("kubectl apply: %w", err)
	}
	return nil
}

// StartAgent runs the agent that is installed in a namespace, as its pod would: with the arguments,
// environment and Secret volumes of its container, and the token of its ServiceAccount. flags come last, and so override.
func (m *Member) StartAgent(ctx context.Context, namespace string, flags ...string) (*Agent, error) {
	return m.StartProgram(ctx, filepath.Join(m.bed.Bin, "towline-agent"), namespace, flags...)
}

// StartProgram is StartAgent for an agent that is not the bed's own.
func (m *Member) StartProgram(ctx context.Context, program, namespace string, flags ...string) (*Agent, error) {
	pod, err := m.agentPod(ctx, namespace)
	if err != nil {
		return nil, err
	}
	token, err := m.token(ctx, namespace, pod.ServiceAccountName)
	if err != nil {
		return nil, err
	}
	dir, err := m.bed.folder("agent")
	if err != nil {
		return nil, err
	}
	a := &Agent{Namespace: namespace, Ops: FreeAddress(), TokenFile: filepath.Join(dir, "token")}
	if err := os.WriteFile(a.TokenFile, token, 0o600); err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := m.writeKubeconfig(kubeconfig, &clientcmdapi.AuthInfo{TokenFile: a.TokenFile}); err != nil {
		return nil, err
	}
	p, err := m.container(ctx, namespace, dir, pod)
	if err != nil {
		return nil, err
	}
	p.path = program
	p.Args = slices.Concat(p.Args, []string{"--kubeconfig", kubeconfig, "--ops-listen", a.Ops, "--replica-id", filepath.Base(dir)}, flags)
	a.Process, err = m.bed.spawn(dir, p)
	return a, err
}

// container returns the process of a pod's one container, whose files it puts in dir.
func (m *Member) container(ctx context.Context, namespace, dir string, pod corev1.PodSpec) (*Process, error) {
	c := pod.Containers[0]
	env, err := m.variables(ctx, namespace, filepath.Base(dir), c)
	if err != nil {
		return nil, err
	}
	for _, mount := range c.VolumeMounts {
		for i, variable := range env {
			env[i] = strings.Replace(variable, "="+mount.MountPath+"/", "="+dir+mount.MountPath+"/", 1)
		}
	}
	return &Process{Args: c.Args, Env: env}, m.mountVolumes(ctx, namespace, pod, dir)
}

func (m *Member) agentPod(ctx context.Context, namespace string) (corev1.PodSpec, error) {
	deployment, err := m.Client.AppsV1().Deployments(namespace).Get(ctx, install.AgentName, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return deployment.Spec.Template.Spec, err
	}
	daemonSet, err := m.Client.AppsV1().DaemonSets(namespace).Get(ctx, install.AgentName, metav1.GetOptions{})
	return daemonSet.Spec.Template.Spec, err
}
