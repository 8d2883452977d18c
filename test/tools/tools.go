// Package tools finds the programs that the tests, the demo and `make check` need. It takes each from
// PATH if a suitable version is there, and otherwise installs it under .tools in the repository:
// from conda-forge if micromamba is at hand, or else from its makers.
package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Root returns the repository that the working folder is in.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "buf.yaml")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("this must run inside the Towline repository")
}

// Path returns the path of a program, after installing it if need be.
func Path(ctx context.Context, name string) (string, error) {
	t, known := catalog[name]
	if !known {
		return "", fmt.Errorf("%s is not a known tool", name)
	}
	installed, _ := filepath.Glob(t.elsewhere)
	for _, candidate := range append([]string{name}, installed...) {
		if path, err := exec.LookPath(candidate); err == nil && t.suits(ctx, path) {
			return path, nil
		}
	}
	root, err := Root()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, ".tools")
	if err := os.MkdirAll(dir, 0o755); err != nil { //nolint:gosec // Under root, PostgreSQL runs from here as another user.
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	return t.install(ctx, dir, name)
}

func (t tool) suits(ctx context.Context, path string) bool {
	if t.accepted == nil {
		return false
	}
	cmd := exec.CommandContext(ctx, path, t.versionArgs...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull) // Some wrappers of kubectl ask the user's cluster.
	out, err := cmd.CombinedOutput()
	return err == nil && t.accepted.Match(out)
}

// source is one way to fill a folder, so that it has the program in bin.
type source struct {
	folder, from string
	fill         func(ctx context.Context, folder string) error
}

// sources returns the ways to install a program, with the best first.
func (t tool) sources(name string) (sources []source) {
	if t.conda != "" {
		sources = append(sources, source{strings.ReplaceAll(t.conda, "=", "-"), "conda-forge", t.fillFromConda})
	}
	if t.release != nil {
		sources = append(sources, source{t.release.name, "its release", t.fillFromRelease})
	}
	if t.module != "" {
		_, version, _ := strings.Cut(t.module, "@")
		sources = append(sources, source{name + "-" + version, "its Go module", t.fillFromModule})
	}
	return sources
}

func (t tool) fillFromConda(ctx context.Context, folder string) error {
	return run(exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", folder,
		"--override-channels", "--channel", "conda-forge", t.conda))
}

func (t tool) fillFromRelease(ctx context.Context, folder string) error {
	return t.release.download(ctx, runtime.GOOS+"-"+runtime.GOARCH, filepath.Join(folder, "bin"))
}

func (t tool) fillFromModule(ctx context.Context, folder string) error {
	cmd := exec.CommandContext(ctx, "go", "install", t.module)
	cmd.Env = append(os.Environ(), "GOBIN="+filepath.Join(folder, "bin"))
	return run(cmd)
}

func (t tool) install(ctx context.Context, dir, name string) (string, error) {
	sources := t.sources(name)
	for _, s := range sources {
		if _, err := os.Stat(filepath.Join(dir, s.folder)); err == nil {
			return filepath.Join(dir, s.folder, "bin", name), nil
		}
	}
	errs := []error{fmt.Errorf("cannot get %s; put it on PATH, or install micromamba", name)}
	for _, s := range sources {
		// The folder gets its name only when it is whole. The programs do not depend on where they are.
		partial := filepath.Join(dir, "partial")
		err := os.RemoveAll(partial)
		if err == nil {
			fmt.Fprintf(os.Stderr, "installing %s from %s\n", name, s.from)
			err = s.fill(ctx, partial)
		}
		if err == nil {
			return filepath.Join(dir, s.folder, "bin", name), os.Rename(partial, filepath.Join(dir, s.folder))
		}
		errs = append(errs, fmt.Errorf("from %s: %w", s.from, err))
	}
	return "", errors.Join(errs...)
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}
