package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text/display"
)

func (a *app) dashboardCommand() *cobra.Command {
	req := &towlinev1.CreateDashboardLinkRequest{}
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Print a sign-in link for the dashboard",
		Long: `Print a sign-in link for the dashboard. It signs one browser in as you.

It works once. The session lasts 12 hours, or until your token ends.`,
		Example: "  towline dashboard\n  towline dashboard --ttl 1h",
		Args:    arguments(0, 0),
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, _ []string) error {
			endpoint, err := a.hub.Endpoint(ctx)
			if err != nil {
				return err
			}
			link, err := a.hub.Access.CreateDashboardLink(ctx, req)
			if err != nil {
				return err
			}
			address, err := url.Parse(link.GetUrl())
			if err != nil {
				return errors.New("the hub's link is no URL")
			}
			address.Host = strings.TrimSuffix(endpoint.Address, ":443") // With wss://, that is not what the hub advertises.
			a.say("The link signs one browser in as %s, and expires %s.", endpoint.User, display.When(link.GetExpireTime()))
			_, err = fmt.Fprintln(a.stdout, address)
			return err
		}),
	}
	cmd.Flags().Var(lifetime{&req.Ttl}, "ttl", "how long the sign-in link can wait to be used, up to 12h (default 10m)")
	return cmd
}
