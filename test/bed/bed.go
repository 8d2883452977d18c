// Package bed runs a fleet on loopback, for the end-to-end tests and the demo: Towline's own
// programs, and clusters with a real etcd, kube-apiserver and kube-controller-manager.
//
// Only nodes are simulated. An agent runs here as a process, with the arguments and the ServiceAccount
// that its join manifest gives it. The pods of an [Image] really run, in a sandbox.
// Package realnode has a node that is not simulated.
package bed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towline-io/towline/test/tools"
)

const (
	pollInterval = 50 * time.Millisecond
	// startTimeout is generous, since several API servers may be starting on two cores.
	startTimeout = 3 * time.Minute
)

// Bed owns a folder and the processes that it starts.
type Bed struct {
	// Dir is the bed's own folder, and Bin has Towline's programs.
	Dir, Bin string
	// Tools has the path of each other program.
	Tools map[string]string
	// builds has the function that builds each program once. It is empty unless Build was called.
	builds map[string]func() error

	mu       sync.Mutex
	cleanups []func()
}

// New returns an empty bed. Close it.
func New(ctx context.Context, bin string) (*Bed, error) {
	b := &Bed{Bin: bin, Tools: map[string]string{}}
	var err error
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kubectl"} {
		if b.Tools[name], err = tools.Path(ctx, name); err != nil {
			return nil, err
		}
	}
	b.Dir, err = os.MkdirTemp("", "towline-")
	return b, err
}

// Close ends every process, and deletes the folder.
func (b *Bed) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
	b.cleanups = nil
	return os.RemoveAll(b.Dir)
}

func (b *Bed) onClose(cleanup func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cleanups = append(b.cleanups, cleanup)
}

// folder makes a new folder for one thing.
func (b *Bed) folder(name string) (string, error) { return os.MkdirTemp(b.Dir, name+"-") }

// Result is how a command went.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Err returns nil if the command succeeded.
func (r Result) Err() error {
	if r.Code != 0 {
		return fmt.Errorf("exit code %d: %s", r.Code, strings.TrimSpace(r.Stderr))
	}
	return nil
}

// Run runs a command to its end.
func Run(cmd *exec.Cmd, stdin string) Result {
	var stdout, stderr bytes.Buffer
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		stderr.WriteString(err.Error())
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Command returns a command for one of Towline's programs, untouched by the user's own settings.
func (b *Bed) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	path, err := b.Program(program)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = environment()
	if err != nil {
		cmd.Err = err // Starting the command returns it.
	}
	return cmd
}

func environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		isProxy := strings.Contains(strings.ToUpper(variable), "_PROXY=")
		return isProxy || strings.HasPrefix(variable, "TOWLINE_") || strings.HasPrefix(variable, "KUBE")
	})
	// Builds with the race detector would otherwise pause for a second at exit.
	return append(env, "GORACE=atexit_sleep_ms=0")
}

// Poll calls check until it returns nil. If ctx ends first, it returns check's last error.
func Poll(ctx context.Context, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
	}
}

// Ports come from below the range that the kernel hands out, so that one which is free stays free
// while its server restarts.
const firstPort, portCount = 20000, 12000

var lastPort = func() *atomic.Int32 {
	var port atomic.Int32
	port.Store(rand.Int32N(portCount))
	return &port
}()

// FreeAddress returns a loopback address that nothing listens on, and that it will not return again.
func FreeAddress() string {
	for {
		address := "127.0.0.1:" + strconv.Itoa(firstPort+int(lastPort.Add(1))%portCount)
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
		if err == nil && listener.Close() == nil {
			return address
		}
	}
}
