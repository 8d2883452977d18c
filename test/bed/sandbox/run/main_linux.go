// Command run is the first process of a sandbox. It is started as root of new user, mount and network
// namespaces, with the path of a Spec.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/towline-io/towline/test/bed/sandbox"
)

func main() {
	code, err := run(os.Args[1])
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		code = 125
	}
	os.Exit(code)
}

func run(path string) (int, error) {
	var spec sandbox.Spec
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	if err := json.Unmarshal(data, &spec); err != nil {
		return 0, err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := mount(spec); err != nil {
		return 0, err
	}
	if err := connect(context.WithoutCancel(ctx), spec); err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, spec.Command[0], spec.Command[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Dir = "/"
	cmd.Env = spec.Env
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// In one more user namespace it is its user, and has no capability once it runs.
	as := []syscall.SysProcIDMap{{ContainerID: spec.User, HostID: 0, Size: 1}}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Chroot: spec.Root, Cloneflags: syscall.CLONE_NEWUSER, UidMappings: as, GidMappings: as, Pdeathsig: syscall.SIGKILL,
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

// mount makes all of the root read-only but its writable folders.
func mount(spec sandbox.Spec) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(spec.Root, &fs); err != nil {
		return err
	}
	for _, folder := range append(spec.Writable, "/") {
		path := filepath.Join(spec.Root, folder)
		if err := unix.Mount(path, path, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return err
		}
	}
	locked := uintptr(fs.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	return unix.Mount("", spec.Root, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|locked, "")
}

// connect brings loopback up, and bridges its ports for as long as this process runs.
func connect(ctx context.Context, spec sandbox.Spec) error {
	if err := bringLoopbackUp(); err != nil {
		return err
	}
	bridge := func(network, address, farNetwork, far string) error {
		listener, err := new(net.ListenConfig).Listen(ctx, network, address)
		if err != nil {
			return err
		}
		go sandbox.Bridge(ctx, listener, farNetwork, far)
		return nil
	}
	for _, port := range spec.In {
		if err := bridge("unix", spec.Socket(port), "tcp", "127.0.0.1:"+port); err != nil {
			return err
		}
	}
	for _, port := range spec.Out {
		if err := bridge("tcp", "127.0.0.1:"+port, "unix", spec.Socket(port)); err != nil {
			return err
		}
	}
	return nil
}

func bringLoopbackUp() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback)
}
