package bed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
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
	a, kubeconfig := &Agent{Namespace: namespace, Ops: FreeAddress(), TokenFile: filepath.Join(dir, "token")}, filepath.Join(dir, "kubeconfig")
	p, err := m.container(ctx, namespace, dir, pod)
	if err := errors.Join(err, os.WriteFile(a.TokenFile, []byte(token.Status.Token), 0o600), m.writeKubeconfig(kubeconfig, &clientcmdapi.AuthInfo{TokenFile: a.TokenFile})); err != nil {
		return nil, err
	}
	p.Args = slices.Concat(p.Args, []string{"--kubeconfig", kubeconfig, "--ops-listen", a.Ops, "--replica-id", filepath.Base(dir)}, flags)
	a.Process, err = m.bed.spawn(dir, p)
	return a, err
}

// container returns the process of a pod's one container, whose files it puts in dir.
func (m *Member) container(ctx context.Context, namespace, dir string, pod corev1.PodSpec) (_ *Process, err error) {
	secret := func(name, key string) []byte {
		found, getErr := m.Client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		if getErr == nil && found.Data[key] == nil {
			getErr = fmt.Errorf("the Secret %s has no key %s", name, key)
		}
		err = errors.Join(err, getErr)
		return found.Data[key]
	}
	c := pod.Containers[0]
	p := &Process{path: filepath.Join(m.bed.Bin, "towline-agent"), Args: c.Args}
	for _, variable := range c.Env {
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			variable.Value = string(secret(from.SecretKeyRef.Name, from.SecretKeyRef.Key))
		}
		p.Env = append(p.Env, variable.Name+"="+variable.Value)
	}
	for _, mount := range c.VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })].Secret
		for _, item := range volume.Items {
			data := secret(volume.SecretName, item.Key)
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, item.Path), data, 0o600))
		}
		for i, arg := range p.Args {
			p.Args[i] = strings.Replace(arg, "="+mount.MountPath+"/", "="+dir+"/", 1)
		}
	}
	return p, err
}

func (m *Member) agentPod(ctx context.Context, namespace string) (corev1.PodSpec, error) {
	deployment, err := m.Client.AppsV1().Deployments(namespace).Get(ctx, install.AgentName, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return deployment.Spec.Template.Spec, err
	}
	daemonSet, err := m.Client.AppsV1().DaemonSets(namespace).Get(ctx, install.AgentName, metav1.GetOptions{})
	return daemonSet.Spec.Template.Spec, err
}
