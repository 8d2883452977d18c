package main

import (
	"github.com/spf13/cobra"

	"github.com/towline-io/towline/internal/hub/datadir"
)

func rotateKeyCommand() *cobra.Command {
	var (
		location   datadir.Location
		newKeyFile string
	)
	cmd := &cobra.Command{
		Use:   "rotate-key --data-dir DIR",
		Short: "Encrypt the database with a new key",
		Long: `Encrypt the database with a new key, and replace the key file. Make a backup, and stop every replica first.

It changes no workload. People who have signed in through an identity provider must do so again.
If it is cut short, run it again.

Where the key file is read-only, as in a Kubernetes Secret, make the new key yourself and give
--new-key-file. No key file is then written, and you put the new key in the old one's place.`,
		Example: `  towline-hub rotate-key --data-dir /var/lib/towline
  towline-hub rotate-key --data-dir /var/lib/towline --database-file db.url --key-file hub.key --new-key-file new.key`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			rotation, err := datadir.RotateKey(cmd.Context(), location, newKeyFile)
			if rotation.KeyFile != "" { // Even after an error, the hub then needs the new key.
				reportRotation(cmd, rotation, newKeyFile != "")
			}
			return err
		},
	}
	folderFlags(cmd.Flags(), &location)
	cmd.Flags().StringVar(&newKeyFile, "new-key-file", "",
		"a file with the new key, from 'openssl rand -hex 32' (default: make a key, and replace the key file)")
	return cmd
}

func reportRotation(cmd *cobra.Command, r datadir.Rotation, keyWasGiven bool) {
	if r.Resumed {
		cmd.PrintErrf("An earlier run had encrypted the database with the new key, which is in %s.\n", r.KeyFile)
	} else {
		cmd.PrintErrf("Encrypted %d values with the new key, which is in %s.\n", r.Values, r.KeyFile)
	}
	if r.Shared {
		cmd.PrintErrln("Make that the key file of every replica before you start them.")
	} else if keyWasGiven {
		cmd.PrintErrln("Make that the hub's key file before you start it.")
	}
	cmd.PrintErrln("People who had signed in through an identity provider must do so again.")
	cmd.PrintErrln("Older backups and snapshots still open with the old key. Make a new backup.")
	if r.Shared {
		cmd.PrintErrln("PostgreSQL's write-ahead log and its archives have data under the old key until they are recycled.")
	}
	for _, path := range r.OldCopies {
		cmd.PrintErrf("An old key may still open %s. Delete that, or move it to where you keep backups.\n", path)
	}
}
