//go:build linux

package realnode

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/tools"
)

// hiddenFolders are empty inside the node.
var hiddenFolders = []string{"/run", "/var/lib", "/var/log"}

// kernelSettings are those in /proc/sys that a kubelet sets for the whole machine, with the values that it wants.
var kernelSettings = map[string]int{
	"vm/overcommit_memory":      1,
	"vm/panic_on_oom":           0,
	"kernel/panic":              10,
	"kernel/panic_on_oops":      1,
	"kernel/keys/root_maxkeys":  1_000_000,
	"kernel/keys/root_maxbytes": 25_000_000,
}

// debianPackages has the package of each program that comes from the system.
var debianPackages = map[string]string{
	"containerd":      "containerd",
	"runc":            "runc",
	"docker-registry": "docker-registry",
	"host-local":      "containernetworking-plugins",
	"busybox":         "busybox-static",
	"iptables":        "iptables",
	"ip":              "iproute2",
}

// systemFolders have programs, and may not be on PATH.
var systemFolders = []string{"/usr/sbin", "/usr/lib/cni"}

// CheckMachine says why this machine cannot run a node, whatever is installed on it.
func CheckMachine(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return errors.New("a real node needs root")
	}
	unshare := exec.CommandContext(ctx, "unshare", "--net", "--cgroup", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "true")
	if err := bed.Run(unshare, "").Err(); err != nil {
		return fmt.Errorf("a real node needs namespaces of its own, and unshare cannot make them: %w", err)
	}
	own, err := ownCgroups(ctx)
	if err != nil {
		return err
	}
	for _, c := range own {
		if err := unix.Access(c.folder, unix.W_OK); err != nil {
			return fmt.Errorf("a real node needs a cgroup of its own in %s: %w", c.folder, err)
		}
	}
	return checkFolders()
}

func checkFolders() error {
	root, err := tools.Root()
	if err != nil {
		return err
	}
	for _, hidden := range hiddenFolders {
		for _, needed := range []string{root, os.TempDir()} {
			if strings.HasPrefix(needed+"/", hidden+"/") {
				return fmt.Errorf("a real node cannot see into %s; move %s elsewhere", hidden, needed)
			}
		}
	}
	return nil
}

// findPrograms returns the path of each program that a node needs. It installs those that are in the catalog of tools.
func findPrograms(ctx context.Context) (map[string]string, error) {
	programs := map[string]string{}
	var missing []string
	for name, debianPackage := range debianPackages {
		programs[name] = findSystemProgram(name)
		if programs[name] == "" || name == "busybox" && !isStatic(programs[name]) {
			missing = append(missing, debianPackage)
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("a real node needs more programs; on Debian, run: apt-get install %s", strings.Join(missing, " "))
	}
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "kubectl"} {
		path, err := tools.Path(ctx, name)
		if err != nil {
			return nil, err
		}
		programs[name] = path
	}
	return programs, nil
}

// findSystemProgram returns "" if there is none.
func findSystemProgram(name string) string {
	candidates := []string{name}
	for _, folder := range systemFolders {
		candidates = append(candidates, filepath.Join(folder, name))
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

func isStatic(program string) bool {
	file, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return file.Section(".interp") == nil
}

// readKernelSettings returns the machine's values of the settings that a kubelet or kube-proxy would change.
func readKernelSettings() map[string]string {
	paths := []string{"/proc/sys/net/netfilter/nf_conntrack_max", "/sys/module/nf_conntrack/parameters/hashsize"}
	for name := range kernelSettings {
		paths = append(paths, "/proc/sys/"+name)
	}
	values := map[string]string{}
	for _, path := range paths {
		if value, err := os.ReadFile(path); err == nil { // Those of conntrack are missing until its module is loaded.
			values[path] = strings.TrimSpace(string(value))
		}
	}
	return values
}

func checkKernelSettings(before map[string]string) error {
	var errs []error
	after := readKernelSettings()
	for path, value := range before {
		if after[path] != value {
			errs = append(errs, fmt.Errorf("%s has changed from %s to %s while the node ran", path, value, after[path]))
		}
	}
	return errors.Join(errs...)
}
