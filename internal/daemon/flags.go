// Package daemon is what towline-hub and towline-agent share as programs: flags from the
// environment, logs, signals and the ops port.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/towline-io/towline/internal/text/flagerr"
	"github.com/towline-io/towline/internal/version"
)

// Main runs a program's root command and exits. The first SIGINT or SIGTERM cancels the command's
// context, and a second one ends the program at once.
func Main(root *cobra.Command) {
	root.Version = version.String()
	root.SilenceUsage, root.SilenceErrors = true, true
	root.CompletionOptions.DisableDefaultCmd = true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return flagsFromEnv(cmd.Flags()) }
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", flagerr.Reword(err), cmd.CommandPath())
	})

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
		os.Exit(1)
	}
}

// flagsFromEnv gives each flag that is not on the command line its value from the environment:
// TOWLINE_DATA_DIR for --data-dir.
func flagsFromEnv(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "TOWLINE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value, ok := os.LookupEnv(name)
		if !ok || flag.Changed || flag.Name == "help" || flag.Name == "version" {
			return
		}
		if err := flags.Set(flag.Name, value); err != nil {
			errs = append(errs, fmt.Errorf("$%s: %w", name, flagerr.Reword(err)))
		}
	})
	return errors.Join(errs...)
}
