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
	if err := config.check(); err != nil {
		return err
	}
	routeKlog(hclog.NewNullLogger())
	clients, err := newClients(config)
	if err != nil {
		return err
	}
	dialer, err := config.dialer()
	if err != nil {
		return err
	}
	a := &agent{Config: config, clients: clients, dialer: dialer, log: hclog.NewNullLogger()}
	return checkup.Run(ctx, checkup.Config{
		Link: link.New(a.linkConfig(state.New(a.core.Secrets(a.Namespace), 0))), API: a.dynamic, Namespace: a.Namespace, Out: out,
	})
}
