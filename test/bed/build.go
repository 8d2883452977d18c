package bed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"

	"github.com/towline-io/towline/test/tools"
)

// sources has the package of each program that a bed can build.
var sources = map[string]string{
	"towline-hub":   "./cmd/hub",
	"towline-agent": "./cmd/agent",
	"towline":       "./cmd/towline",
	"demo":          "./test/demo",
	"controller":    "./examples/controller",
	"deploy":        "./examples/deploy",
	"sandbox":       "./test/bed/sandbox/run",
	"release":       "./deploy/release",
}

// Build has the bed run programs that are built from this checkout. It builds those that are named at once,
// and any other when it is first used.
//
// The bed's Bin becomes a folder under the checkout's bin. It outlives the bed, so that the next run
// links only the programs that have changed.
func (b *Bed) Build(ctx context.Context, race bool, programs ...string) error {
	root, err := tools.Root()
	if err != nil {
		return err
	}
	bin := filepath.Join(root, "bin", "test")
	if race {
		bin += "-race"
	}
	if err := os.MkdirAll(bin, 0o750); err != nil {
		return err
	}
	b.Bin = bin
	b.builds = map[string]func() error{}
	for program := range sources {
		b.builds[program] = sync.OnceValue(func() error { return build(ctx, root, bin, program, race) })
	}
	for _, program := range programs {
		if _, err := b.Program(program); err != nil {
			return err
		}
	}
	return nil
}

// Program returns the path of one of Towline's programs, after building it if the bed builds its programs.
func (b *Bed) Program(name string) (string, error) {
	path := filepath.Join(b.Bin, name)
	if buildOnce := b.builds[name]; buildOnce != nil {
		return path, buildOnce()
	}
	return path, nil
}

func build(ctx context.Context, root, bin, program string, race bool) error {
	// The tests of several packages may want the same program at the same moment.
	lock := flock.New(filepath.Join(bin, "."+program+".lock"))
	if _, err := lock.TryLockContext(ctx, pollInterval); err != nil {
		return fmt.Errorf("waiting for another build of %s: %w", program, err)
	}
	defer func() { _ = lock.Close() }()

	// Each kind of build shares its compiled packages: with `go test -race`, or else with `make build`.
	mode, cgo := "-trimpath", "CGO_ENABLED=0"
	if race {
		mode, cgo = "-race", "CGO_ENABLED=1"
	}
	cmd := exec.CommandContext(ctx, "go", "build", mode, "-o", filepath.Join(bin, program), sources[program])
	cmd.Dir = root
	cmd.Env = append(os.Environ(), cgo)
	if err := Run(cmd, "").Err(); err != nil {
		return fmt.Errorf("building %s: %w", program, err)
	}
	return nil
}
