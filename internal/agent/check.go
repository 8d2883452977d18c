package agent

import (
	"context"
	"io"

	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/agent/checkup"
)

// Check tries each thing that the agent needs, one after another, and writes a line for each. It changes nothing.
func Check(ctx context.Context, config Config, out io.Writer) error {
	a, err := newAgent(config, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	return checkup.Run(ctx, checkup.Config{Link: a.idleLink(), API: a.dynamic, Namespace: a.Namespace, Out: out})
}
