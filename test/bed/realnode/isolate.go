//go:build linux

package realnode

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

// dirVariable names the node's folder to the program that Isolate runs.
const dirVariable = "TOWLINE_TEST_NODE_DIR"

// Isolated says whether Isolate has started this process.
func Isolated() bool { return os.Getenv(dirVariable) != "" && os.Getpid() == 1 }

// Isolate runs this program again, in network and PID namespaces of its own, and returns its exit code.
// There it has no uplink, and may call [Start].
//
// However that program ends, the kernel ends all that it has started. Isolate then removes its cgroups and its files.
func Isolate(ctx context.Context) (code int, err error) {
	if err := CheckMachine(ctx); err != nil {
		return 0, err
	}
	// Nothing can be installed later, for lack of an uplink.
	if _, err := findPrograms(ctx); err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "towline-node-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	cgroups, err := nodeCgroups(ctx, dir)
	if err != nil {
		return 0, err
	}

	settings := readKernelSettings()
	code, err = runAgain(ctx, dir)
	return code, errors.Join(err, removeCgroups(ctx, cgroups), checkKernelSettings(settings))
}

func runAgain(ctx context.Context, dir string) (int, error) {
	program, err := os.Executable()
	if err != nil {
		return 0, err
	}
	isProxy := func(variable string) bool { return strings.Contains(strings.ToUpper(variable), "_PROXY=") }
	cmd := exec.CommandContext(ctx, program, os.Args[1:]...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isProxy), dirVariable+"="+dir, "TMPDIR="+dir)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}
