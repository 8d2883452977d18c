package bed

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/towline-io/towline/internal/install"
)

// Agent is a running towline-agent.
type Agent struct {
	*Process
	Namespace, Ops string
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

// StartAgent runs the agent that is installed in a namespace, as its pod would: with the arguments
// of its container and the token of its ServiceAccount. flags come last, and so override.
func (m *Member) StartAgent(ctx context.Context, namespace string, flags ...string) (*Agent, error) {
	pod, err := m.agentPod(ctx, namespace)
	if err != nil {
		return nil, err
	}
	token, err := m.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, pod.ServiceAccountName,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(30 * 24 * 3600))}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	dir, err := m.bed.folder("agent")
	if err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := m.writeKubeconfig(kubeconfig, token.Status.Token); err != nil {
		return nil, err
	}

	a := &Agent{Namespace: namespace, Ops: FreeAddress()}
	args := slices.Concat(pod.Containers[0].Args, []string{"--kubeconfig", kubeconfig, "--ops-listen", a.Ops, "--replica-id", filepath.Base(dir)}, flags)
	a.Process, err = m.bed.Spawn(dir, filepath.Join(m.bed.Bin, "towline-agent"), args...)
	return a, err
}

func (m *Member) agentPod(ctx context.Context, namespace string) (corev1.PodSpec, error) {
	deployment, err := m.Client.AppsV1().Deployments(namespace).Get(ctx, install.AgentName, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return deployment.Spec.Template.Spec, err
	}
	daemonSet, err := m.Client.AppsV1().DaemonSets(namespace).Get(ctx, install.AgentName, metav1.GetOptions{})
	return daemonSet.Spec.Template.Spec, err
}
