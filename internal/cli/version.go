package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/version"
	"github.com/towline-io/towline/pkg/client"
)

func (a *app) versionCommand() *cobra.Command {
	var clientOnly bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the versions of this command and of the hub",
		Example: "  towline version\n  towline version --client",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := fmt.Fprintln(a.stdout, "client:", version.String()); err != nil || clientOnly {
				return err
			}
			// Having no hub yet is no failure, but having one that does not answer is.
			err := a.connect()
			if errors.Is(err, client.ErrNoConfig) {
				a.say("no hub to ask: %v", err)
				return nil
			}
			if err != nil {
				return err
			}
			hub, err := a.hub.Access.GetHub(cmd.Context(), &towlinev1.GetHubRequest{})
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(a.stdout, text.Printable(fmt.Sprintf("hub:    %s at %s, as %s (%s)",
				hub.GetVersion(), hub.GetGrpcAddress(), hub.GetCaller().GetName(), text.Word(hub.GetCaller().GetRole()))))
			return err
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "do not ask the hub")
	return cmd
}
