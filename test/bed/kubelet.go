package bed

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"
)

// streamTimeout is how long a session may be idle, or take to open its streams.
const streamTimeout = 10 * time.Minute

// kubelet serves what the API server asks of a member's nodes, with the streaming code of real
// container runtimes. Each pod has a folder on this machine, in which its commands really run. Its
// log is the file "log" there, an attach echoes, and its ports are loopback's.
type kubelet struct{ dir string }

func (k kubelet) folder(pod string) (string, error) {
	dir := filepath.Join(k.dir, filepath.Base(pod))
	return dir, os.MkdirAll(dir, 0o750)
}

// startKubelet returns the port that it serves on. Only the API server's certificate gets in.
func (m *Member) startKubelet(ctx context.Context) (port int32, stop func(), err error) {
	pair, err := tls.LoadX509KeyPair(m.file("tls.crt"), m.file("tls.key"))
	if err != nil {
		return 0, nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return 0, nil, err
	}
	server := &http.Server{Handler: kubelet{m.file("pods")}.handler(), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	var serving sync.WaitGroup
	serving.Go(func() {
		_ = server.Serve(tls.NewListener(listener, &tls.Config{
			Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert,
			VerifyConnection: func(state tls.ConnectionState) error {
				if !state.PeerCertificates[0].Equal(pair.Leaf) {
					return errors.New("only the API server may call")
				}
				return nil
			},
		}))
	})
	stop = func() {
		_ = server.Close()
		serving.Wait()
	}
	return int32(listener.Addr().(*net.TCPAddr).Port), stop, nil
}

func (k kubelet) handler() http.Handler {
	pod := func(r *http.Request) string { return r.PathValue("namespace") + "_" + r.PathValue("pod") }
	mux := http.NewServeMux()
	mux.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		k.serveLog(w, r, pod(r))
	})
	mux.HandleFunc("/{verb}/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		options, err := remotecommand.NewOptions(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		protocols := remotecommand.SupportedStreamingProtocols
		if r.PathValue("verb") == "exec" {
			remotecommand.ServeExec(w, r, k, pod(r), "", "", r.URL.Query()["command"], options, streamTimeout, streamTimeout, protocols)
		} else {
			remotecommand.ServeAttach(w, r, k, pod(r), "", "", options, streamTimeout, streamTimeout, protocols)
		}
	})
	mux.HandleFunc("/portForward/{namespace}/{pod}", func(w http.ResponseWriter, r *http.Request) {
		options := &portforward.V4Options{}
		portforward.ServePortForward(w, r, k, pod(r), "", options, streamTimeout, streamTimeout, portforward.SupportedProtocols)
	})
	return mux
}

func (k kubelet) openLog(pod string) (*os.File, error) {
	dir, err := k.folder(pod)
	if err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, "log"), os.O_CREATE|os.O_RDONLY, 0o600)
}

func (k kubelet) serveLog(w http.ResponseWriter, r *http.Request, pod string) {
	file, err := k.openLog(pod)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer func() { _ = file.Close() }()
	_ = Poll(r.Context(), func() error {
		if _, err := io.Copy(w, file); err != nil || r.FormValue("follow") != "true" || http.NewResponseController(w).Flush() != nil {
			return nil //nolint:nilerr // The reader has gone.
		}
		return io.EOF
	})
}

func (k kubelet) ExecInContainer(
	ctx context.Context, pod, _, _ string, command []string,
	in io.Reader, out, errOut io.WriteCloser, _ bool, _ <-chan remotecommand.TerminalSize, _ time.Duration,
) error {
	dir, err := k.folder(pod)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir = dir
	cmd.Stdout, cmd.Stderr = out, errOut
	cmd.SysProcAttr = childAttributes()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() { // It ends with the session, which may outlast the command.
		if in != nil {
			_, _ = io.Copy(stdin, in)
		}
		_ = stdin.Close()
	}()
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return utilexec.CodeExitError{Err: exit, Code: exit.ExitCode()}
	}
	return err
}

func (kubelet) AttachContainer(
	_ context.Context, _, _, _ string, in io.Reader, out, _ io.WriteCloser, _ bool, _ <-chan remotecommand.TerminalSize,
) error {
	if in == nil || out == nil {
		return errors.New("a simulated pod only echoes; attach with -i")
	}
	_, err := io.Copy(out, in)
	return err
}

func (kubelet) PortForward(ctx context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	go func() {
		_, _ = io.Copy(conn, stream)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_, err = io.Copy(stream, conn)
	return err
}

// StartPod runs a pod in a namespace, which it makes if need be, and returns the pod's folder.
func (m *Member) StartPod(ctx context.Context, namespace, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	core := m.Client.CoreV1()
	_, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", err
	}
	want := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "shell", Stdin: true}}},
	}
	err = Poll(ctx, func() error {
		pod, err := core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			// This is refused until the namespace has its ServiceAccount.
			pod, err = core.Pods(namespace).Create(ctx, want, metav1.CreateOptions{})
		}
		if err != nil {
			return err
		}
		if pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("the pod is %s", pod.Status.Phase)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return kubelet{m.file("pods")}.folder(namespace + "_" + name)
}
