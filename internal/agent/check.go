package agent

import (
	"context"
	"io"

	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/agent/checkup"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/agent/state"
)

// Check tries each thing that the agent needs, in turn, and writes a line for each. It changes nothing.
func Check(ctx context.Context, config Config, out io.Writer) error {
	a, err := newAgent(config, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	return checkup.Run(ctx, checkup.Config{
		Link: link.New(a.linkConfig(state.New(a.core.Secrets(a.Namespace), 0))), API: a.dynamic, Namespace: a.Namespace, Out: out,
	})
}
