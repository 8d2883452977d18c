//go:build linux

// Package realnode runs a cluster of one node with a real kubelet, containerd, kube-proxy and image registry.
// It needs root and cgroup v1.
//
// A kubelet's defaults reach for the whole machine: its kernel settings, its cgroups, conntrack and its disk.
// The node therefore has namespaces of its own. The files in the folder "files" shield the rest, and each says how.
//
// A program first calls [Isolate], which runs it again on a network with no uplink. There it calls [Start].
// The program shares that network with the node, so a hub that it starts outlives a power cut.
package realnode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/towline-io/towline/test/bed"
)

const (
	// Name is the node's name.
	Name = "node"
	// Address is the node's own. Pods reach a server that listens on it.
	Address = "10.244.0.1"
	// Registry is where the node pulls images from.
	Registry = "localhost:5000"

	podRange     = "10.244.0.0/24"
	serviceRange = "10.96.0.0/24"
	apiService   = "10.96.0.1"
	bootTimeout  = 4 * time.Minute
)

// Node is a running node, with its control plane.
type Node struct {
	// Kubeconfig and Client are its admin's.
	Kubeconfig string
	Client     *kubernetes.Clientset

	dir      string
	programs map[string]string
	cgroups  []cgroup
	// first is the node's first process. ended is closed once that, and so every other, has ended.
	first *os.Process
	ended chan struct{}
}

// Start starts the node, and waits until it can run pods. It ends with this process.
func Start(ctx context.Context) (n *Node, err error) {
	if !Isolated() {
		return nil, errors.New("a real node starts only in a program that realnode.Isolate runs")
	}
	n = &Node{dir: os.Getenv(dirVariable)}
	n.Kubeconfig = n.file("kubeconfig")
	if n.programs, err = findPrograms(ctx); err != nil {
		return nil, err
	}
	if n.cgroups, err = nodeCgroups(ctx, n.dir); err != nil {
		return nil, err
	}
	if err := errors.Join(n.writeFiles(), n.linkPrograms()); err != nil {
		return nil, err
	}
	if err := bed.Run(exec.CommandContext(ctx, n.programs["ip"], "-batch", n.file("network.ip")), "").Err(); err != nil {
		return nil, fmt.Errorf("making the node's network: %w", err)
	}
	config, err := clientcmd.BuildConfigFromFlags("", n.Kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	if n.Client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	return n, n.Boot(ctx)
}

func (n *Node) file(name string) string { return filepath.Join(n.dir, name) }

// Boot starts the node after a power cut, and waits until it can run pods.
func (n *Node) Boot(ctx context.Context) error {
	if err := n.startFirstProcess(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	pushPause := func(ctx context.Context) error { return n.PushScript(ctx, "pause:1", "exec sleep 2147483647") }
	for _, step := range []func(context.Context) error{pushPause, n.ready} {
		err := bed.Poll(ctx, func() error {
			select {
			case <-n.ended:
				cancel()
				return errors.New("its first process has ended")
			default:
				return step(ctx)
			}
		})
		if err != nil {
			return fmt.Errorf("booting the node: %w\n%s", err, n.Logs())
		}
	}
	return nil
}

// enterNode joins the cgroups that are its arguments. Only then does it make the cgroup namespace, whose root they become.
const enterNode = `for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done
exec unshare --cgroup --uts --ipc --mount --propagation private --mount-proc bash boot.sh`

func (n *Node) startFirstProcess(ctx context.Context) error {
	args := []string{"-euc", enterNode, "bash"}
	for _, c := range n.cgroups {
		if err := c.create(); err != nil {
			return err
		}
		args = append(args, c.folder)
	}
	log, err := os.Create(n.file("log/boot"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	path := slices.Concat([]string{n.file("bin"), os.Getenv("PATH")}, systemFolders)
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "bash", args...)
	cmd.Dir = n.dir
	cmd.Env = []string{"PATH=" + strings.Join(path, ":"), "HOME=" + n.dir}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	n.first, n.ended = cmd.Process, ended
	go func() {
		_ = cmd.Wait() // It never ends well.
		close(ended)
	}()
	return nil
}

func (n *Node) ready(ctx context.Context) error {
	core := n.Client.CoreV1()
	if _, err := core.ServiceAccounts("default").Get(ctx, "default", metav1.GetOptions{}); err != nil {
		return err
	}
	// After a power cut the Node's own condition is stale, so ask the kubelet too.
	if _, err := core.RESTClient().Get().AbsPath("/api/v1/nodes", Name, "proxy/healthz").DoRaw(ctx); err != nil {
		return fmt.Errorf("asking the kubelet: %w", err)
	}
	node, err := core.Nodes().Get(ctx, Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	isReady := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	if !slices.ContainsFunc(node.Status.Conditions, isReady) {
		return fmt.Errorf("the node is not ready: %v", node.Status.Conditions)
	}
	return nil
}

// CutPower kills every process of the node at once. Its disk and its network stay.
func (n *Node) CutPower(ctx context.Context) error {
	if err := n.first.Kill(); err != nil {
		return err
	}
	<-n.ended
	return removeCgroups(ctx, n.cgroups)
}

// MemoryLimit returns the bytes to which the kernel holds a pod of the class Burstable.
func (n *Node) MemoryLimit(pod *corev1.Pod) (int64, error) {
	memory := n.cgroups[slices.IndexFunc(n.cgroups, func(c cgroup) bool { return c.has("memory") })]
	limit, err := os.ReadFile(filepath.Join(memory.folder, "kubepods/burstable/pod"+string(pod.UID), "memory.limit_in_bytes"))
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(limit)), 10, 64)
}

// Logs returns the end of the log of each of the node's programs.
func (n *Node) Logs() string {
	var logs strings.Builder
	paths, _ := filepath.Glob(n.file("log/*"))
	for _, path := range paths {
		if log, _ := os.ReadFile(path); len(log) > 0 {
			fmt.Fprintf(&logs, "--- the log of %s ends:\n%s\n", filepath.Base(path), log[max(len(log)-1500, 0):])
		}
	}
	return logs.String()
}
