// Package checkup finds out why an agent cannot work: it tries each thing that a link needs, in turn.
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

// Run writes a line for each step. It fails unless some address of the hub passes all, and the cluster does.
func Run(ctx context.Context, c Config) error {
	reading, cancel := context.WithTimeout(ctx, stepTimeout)
	papers, papersErr := c.Link.Papers(reading)
	cancel()
	var failed []string
	reached := false
	for _, hub := range c.Link.Hubs {
		r := &route{link: c.Link, hub: hub, papers: papers, papersErr: papersErr}
		name := c.section(ctx, "The hub at "+hub, r.steps())
		reached, failed = reached || name == "", append(failed, name)
	}
	if reached {
		failed = nil
	}
	failed = append(failed, c.section(ctx, "The cluster", []step{{"RBAC", c.rights}}))
	if failed = slices.Compact(slices.DeleteFunc(failed, func(name string) bool { return name == "" })); len(failed) > 0 {
		return fmt.Errorf("failed: %s", strings.Join(failed, ", "))
	}
	if papersErr != nil {
		return fmt.Errorf("failed: the agent's key and token cannot be read: %w", papersErr)
	}
	_, err := fmt.Fprintln(c.Out, "The agent has all that it needs.")
	return err
}

// section runs steps until one fails, and returns the name of that.
func (c Config) section(ctx context.Context, title string, steps []step) (failed string) {
	_, _ = fmt.Fprintln(c.Out, title)
	for _, s := range steps {
		outcome, said, err := "ok", "", errUnknowable
		if failed == "" {
			ctx, cancel := context.WithTimeout(ctx, stepTimeout)
			said, err = s.try(ctx)
			cancel()
		}
		if errors.Is(err, errUnknowable) {
			outcome, said = "-", err.Error()
		} else if err != nil {
			outcome, said, failed = "FAILED", err.Error(), s.name
		}
		_, _ = fmt.Fprintf(c.Out, "  %-6s  %-15s  %s\n", outcome, s.name, text.Printable(token.Redact(said)))
	}
	return failed
}
