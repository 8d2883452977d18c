package bed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/towline-io/towline/test/tools"
)

var sources = map[string]string{
	"towline-hub": "./cmd/hub", "towline-agent": "./cmd/agent", "towline": "./cmd/towline", "demo": "./test/demo",
	"controller": "./examples/controller", "deploy": "./examples/deploy", "sandbox": "./test/bed/sandbox/run", "release": "./deploy/release",
}

// Build builds some of the repository's programs into a folder of the bed's own, which becomes its Bin.
func (b *Bed) Build(ctx context.Context, race bool, programs ...string) error {
	root, err := tools.Root()
	if err != nil {
		return err
	}
	b.Bin = filepath.Join(b.Dir, "bin")
	for _, program := range programs {
		cmd := exec.CommandContext(ctx, "go", "build", fmt.Sprintf("-race=%t", race), fmt.Sprintf("-trimpath=%t", !race), "-o", filepath.Join(b.Bin, program), sources[program])
		if cmd.Dir = root; !race {
			cmd.Env = append(os.Environ(), "CGO_ENABLED=0") // As `make build` does.
		}
		if err := Run(cmd, "").Err(); err != nil {
			return fmt.Errorf("building %s: %w", program, err)
		}
	}
	return nil
}
