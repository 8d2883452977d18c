package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/trust"
)

// adminFlags say who gets a token.
type adminFlags struct {
	datadir.Location
	user string
	ttl  time.Duration
}

// command returns one that gives an admin a new token, and prints what render makes of it.
func (f *adminFlags) command(cmd *cobra.Command, check func() error, render func(datadir.Credentials) ([]byte, error)) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if f.ttl <= 0 {
			return errors.New("--ttl must be more than zero")
		} else if err := check(); err != nil {
			return err
		}
		issued, err := datadir.IssueAdminToken(cmd.Context(), f.Location, f.user, f.ttl)
		if err != nil {
			return errors.New(status.Convert(err).Message())
		}
		data, err := render(issued)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(data)
		}
		return err
	}
	folderFlags(cmd.Flags(), &f.Location)
	cmd.Flags().StringVar(&f.user, "user", "admin", "the admin's name")
	cmd.Flags().DurationVar(&f.ttl, "ttl", datadir.AdminTokenTTL, "how long the token is valid")
	return cmd
}

func adminTokenCommand() *cobra.Command {
	return new(adminFlags).command(&cobra.Command{
		Use:   "admin-token --data-dir DIR",
		Short: "Print a new token for an admin",
		Long: `Print a new token for an admin, who is made if there is none of that name.

This is the way back in when every token is lost. It works while the hub serves.
Put the token after "token:" in admin.yaml.`,
		Example: "  towline-hub admin-token --data-dir /var/lib/towline",
	}, func() error { return nil }, func(a datadir.Credentials) ([]byte, error) { return []byte(a.Token + "\n"), nil })
}

func adminConfigCommand() *cobra.Command {
	var (
		address, caFile string
		proxyCA         []byte
	)
	cmd := new(adminFlags).command(&cobra.Command{
		Use:   "admin-config --data-dir DIR --address HOST:PORT",
		Short: "Print a configuration for an admin, with a new token",
		Long: `Print a configuration for the towline command, with a new token for an admin, who is made if there is
none of that name. It is for where admin.yaml cannot be read, as in a pod. It works while the hub serves.`,
		Example: "  kubectl -n towline exec svc/towline-hub -- towline-hub admin-config > admin.yaml",
	}, func() (err error) {
		if _, err := protocol.ParseAddress(address); err != nil {
			return fmt.Errorf("--address: %w", err)
		} else if caFile == "" {
			return nil
		}
		if proxyCA, err = trust.ReadCertificates(caFile); err != nil {
			return fmt.Errorf("--proxy-ca: %w", err)
		}
		return nil
	}, func(a datadir.Credentials) ([]byte, error) { return a.ConfigFile(address, proxyCA) })
	cmd.Flags().StringVar(&caFile, "proxy-ca", "", "a PEM file with the private CA of a load balancer that ends TLS at that address")
	cmd.Flags().StringVar(&address, "address", "", "where the towline command is to dial the hub: HOST:PORT, or wss://HOST[:PORT]")
	return cmd
}
