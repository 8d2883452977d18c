package bed

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Process is a server that can be stopped and started again. One goroutine uses it at a time.
type Process struct {
	// Args, and Env, which adds to the environment, can be changed before Start.
	Args, Env []string
	path      string
	logFile   string
	// These three may be left out: its working folder, who it runs as, and what kills it.
	dir        string
	user       *syscall.Credential
	killSignal syscall.Signal

	cmd    *exec.Cmd
	exited chan struct{}
}

// Spawn starts a program, whose output goes to a file in dir.
func (b *Bed) Spawn(dir, path string, args ...string) (*Process, error) {
	return b.spawn(dir, &Process{Args: args, path: path})
}

func (b *Bed) spawn(dir string, p *Process) (*Process, error) {
	p.logFile = filepath.Join(dir, filepath.Base(p.path)+".log")
	if err := p.Start(); err != nil {
		return nil, err
	}
	b.onClose(p.Kill)
	return p, nil
}

// Start starts a process that is not running.
func (p *Process) Start() error {
	log, err := os.OpenFile(p.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := p.command(context.Background(), p.path, p.Args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome.
		close(exited)
	}()
	return nil
}

// command returns a command that runs as the process does.
func (p *Process) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = p.dir
	cmd.Env = append(environment(), p.Env...)
	cmd.SysProcAttr = childAttributes()
	cmd.SysProcAttr.Credential = p.user
	return cmd
}

// Signal sends a signal, such as SIGSTOP to freeze the process.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// PID returns the ID of the latest run.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill is kill -9. It returns once the process is gone.
func (p *Process) Kill() { p.end(cmp.Or(p.killSignal, syscall.SIGKILL)) }

// Stop asks the process to stop, and returns its exit code.
func (p *Process) Stop() int { return p.end(syscall.SIGTERM) }

func (p *Process) end(signal os.Signal) int {
	_ = p.cmd.Process.Signal(signal) // It may have ended already.
	return p.Wait()
}

// Wait returns the exit code, once the process has ended.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Log returns the output of every run so far.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.logFile)
	return string(data)
}

// AwaitPort waits until the process listens on an address.
func (p *Process) AwaitPort(ctx context.Context, address string) error {
	return p.await(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// await polls until the process is ready, and gives up at once if it ends.
func (p *Process) await(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	err := Poll(ctx, func() error {
		select {
		case <-p.exited:
			cancel()
			return errors.New("it has ended")
		default:
			return ready(ctx)
		}
	})
	if err != nil {
		log := p.Log()
		return fmt.Errorf("starting %s: %w\n%s", filepath.Base(p.path), err, log[max(len(log)-2000, 0):])
	}
	return nil
}

// Get returns the body of a URL that answers 200.
func Get(ctx context.Context, client *http.Client, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, resp.Status, body)
	}
	return string(body), err
}

// Metric returns a figure from the metrics at an ops address.
func Metric(ctx context.Context, ops, name string) (figure float64, err error) {
	metrics, err := Get(ctx, http.DefaultClient, "http://"+ops+"/metrics")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
	if _, err := fmt.Sscan(rest, &figure); err != nil {
		return 0, fmt.Errorf("reading the metric %s: %w", name, err)
	}
	return figure, nil
}

// Memory returns a line of the process's status, such as VmRSS, in MiB.
func (p *Process) Memory(field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		return 0, err
	}
	var kib float64
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}

// CPU returns the processor time that the process has used.
func (p *Process) CPU() (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
	if err != nil {
		return 0, err
	}
	var user, system time.Duration // In hundredths of a second.
	afterName := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	_, err = fmt.Sscan(strings.Join(afterName[11:], " "), &user, &system)
	return (user + system) * 10 * time.Millisecond, err
}
