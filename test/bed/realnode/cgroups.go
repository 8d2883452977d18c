//go:build linux

package realnode

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/towline-io/towline/test/bed"
)

// cgroup is a folder in one hierarchy of cgroup v1.
type cgroup struct {
	controllers []string
	folder      string
}

func (c cgroup) has(controller string) bool { return slices.Contains(c.controllers, controller) }

// ownCgroups returns this process's cgroup in each hierarchy.
func ownCgroups(ctx context.Context) ([]cgroup, error) {
	list, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var own []cgroup
	for line := range strings.Lines(string(list)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controllers, path := fields[1], fields[2]
		if controllers == "" {
			continue // This is cgroup v2, which the node does not mount.
		}
		findmnt := exec.CommandContext(ctx, "findmnt", "--noheadings", "--first-only", "-t", "cgroup", "-O", controllers, "-o", "TARGET")
		mount := bed.Run(findmnt, "")
		if err := mount.Err(); err != nil {
			return nil, fmt.Errorf("a real node needs the cgroups of %s to be mounted: findmnt: %w", controllers, err)
		}
		own = append(own, cgroup{strings.Split(controllers, ","), filepath.Join(strings.TrimSpace(mount.Stdout), path)})
	}
	if !slices.ContainsFunc(own, func(c cgroup) bool { return c.has("memory") }) {
		return nil, errors.New("a real node needs cgroup v1, and this machine has no memory controller there")
	}
	return own, nil
}

// nodeCgroups returns the cgroups of the node that has a folder.
// They are children of this process's own, so whatever limits the tests also limits the node.
func nodeCgroups(ctx context.Context, dir string) ([]cgroup, error) {
	cgroups, err := ownCgroups(ctx)
	for i, own := range cgroups {
		cgroups[i].folder = filepath.Join(own.folder, filepath.Base(dir))
	}
	return cgroups, err
}

func (c cgroup) create() error {
	if err := os.Mkdir(c.folder, 0o750); err != nil {
		return err
	}
	if c.has("cpu") {
		if err := c.inheritNiceness(); err != nil {
			return err
		}
	}
	if c.has("cpuset") { // An empty one takes no process.
		return errors.Join(c.inherit("cpuset.cpus"), c.inherit("cpuset.mems"))
	}
	return nil
}

func (c cgroup) inherit(setting string) error {
	value, err := os.ReadFile(filepath.Join(filepath.Dir(c.folder), setting))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c.folder, setting), value, 0o600)
}

// inheritNiceness makes `nice` count for the node. The kernel weighs a cgroup by its shares, however nice its processes are.
func (c cgroup) inheritNiceness() error {
	const (
		defaultShares = 1024 // As much as one process that is not nice.
		step          = 1.25 // Each step of niceness divides the weight of a process by this.
		servers       = 8    // boot.sh starts this many, and the node weighs as much as they would.
	)
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0)
	if err != nil {
		return err
	}
	niceness := float64(20 - priority)
	shares := min(defaultShares, int(servers*defaultShares/math.Pow(step, niceness)))
	return os.WriteFile(filepath.Join(c.folder, "cpu.shares"), []byte(strconv.Itoa(shares)), 0o600)
}

// removeCgroups removes some cgroups and all below them. The kernel refuses while one has a process, so it waits for those too.
func removeCgroups(ctx context.Context, cgroups []cgroup) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	var errs []error
	for _, c := range cgroups {
		errs = append(errs, bed.Poll(ctx, func() error { return removeFolders(c.folder) }))
	}
	return errors.Join(errs...)
}

// removeFolders removes a cgroup's folder and those in it. Their files cannot be removed, and go with them.
func removeFolders(folder string) error {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if err := removeFolders(filepath.Join(folder, entry.Name())); err != nil {
			return err
		}
	}
	return os.Remove(folder)
}
