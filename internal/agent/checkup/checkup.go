// Package checkup finds out why an agent cannot work: it tries each thing that a link needs, one after another.
package checkup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/dynamic"

	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/text"
)

// stepTimeout is long enough for a satellite link.
const stepTimeout = 20 * time.Second

// Config is what a checkup works with.
type Config struct {
	// Link has the agent's settings, and is never run.
	Link      *link.Link
	API       dynamic.Interface
	Namespace string
	Out       io.Writer
}

// step is one check. It returns what it found, or an error that says what to do.
type step struct {
	name string
	try  func(context.Context) (string, error)
}

// errUnknowable is the end of a step that cannot be tried, for a cause that another step reports.
var errUnknowable = errors.New("not tried")

// Run writes a line for each step. It fails unless all succeed for some address of the hub, and for the cluster.
func Run(ctx context.Context, c Config) error {
	reading, cancel := context.WithTimeout(ctx, stepTimeout)
	credentials, credentialsErr := c.Link.Credentials(reading)
	cancel()

	failed := c.checkHubs(ctx, credentials, credentialsErr)
	if name := c.section(ctx, "The cluster", []step{{"RBAC", c.rights}}); name != "" {
		failed = append(failed, name)
	}
	if len(failed) > 0 {
		return fmt.Errorf("failed: %s", strings.Join(failed, ", "))
	}
	if credentialsErr != nil {
		return fmt.Errorf("failed: the agent's key and token cannot be read: %w", credentialsErr)
	}
	_, err := fmt.Fprintln(c.Out, "The agent has all that it needs.")
	return err
}

// checkHubs tries every address of the hub. If none of them works, it returns the names of the steps that failed.
func (c Config) checkHubs(ctx context.Context, credentials link.Credentials, credentialsErr error) []string {
	var failed []string
	for _, hub := range c.Link.Hubs {
		r := &route{link: c.Link, hub: hub, credentials: credentials, credentialsErr: credentialsErr}
		failed = append(failed, c.section(ctx, "The hub at "+hub, r.steps()))
	}
	if slices.Contains(failed, "") {
		return nil
	}
	return slices.Compact(failed)
}

// section runs steps until one fails, and returns the name of that, or "".
func (c Config) section(ctx context.Context, title string, steps []step) (failed string) {
	_, _ = fmt.Fprintln(c.Out, title)
	for _, s := range steps {
		if failed != "" {
			c.writeLine("-", s.name, errUnknowable.Error())
			continue
		}
		found, err := s.run(ctx)
		switch {
		case err == nil:
			c.writeLine("ok", s.name, found)
		case errors.Is(err, errUnknowable):
			c.writeLine("-", s.name, err.Error())
		default:
			c.writeLine("FAILED", s.name, err.Error())
			failed = s.name
		}
	}
	return failed
}

func (s step) run(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return s.try(ctx)
}

func (c Config) writeLine(outcome, name, detail string) {
	_, _ = fmt.Fprintf(c.Out, "  %-6s  %-15s  %s\n", outcome, name, text.Printable(token.Redact(detail)))
}
