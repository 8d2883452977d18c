// Package cli is the towline command. Data goes to stdout, and everything else to stderr.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/flagerr"
	"github.com/towline-io/towline/internal/version"
	"github.com/towline-io/towline/pkg/client"
)

// defaultConfig says where the configuration is, if nothing names another.
const defaultConfig = "towline/config.yaml in your configuration folder"

// app is what all commands share.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	configPath     string
	grant          string
	config         client.Config
	hub            *client.Client
	// yes answers every question.
	yes bool
	// detailedExitCodes gives each kind of failure its own exit code.
	detailedExitCodes bool
	// report is what apply, diff and describe have to say with -o.
	report report
	// subject is the one distribution of a set that this app follows, while others follow the rest.
	subject string
}

// Run runs the command with args, and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	ran, err := root.ExecuteContextC(ctx)
	if a.hub != nil {
		defer func() { _ = a.hub.Close() }()
	}
	return a.finish(ctx, ran, args, err)
}

// errorMessage returns what to tell the user. The hub knows only the call that it has refused, and not
// the command that made it, so the command's name is added here.
func errorMessage(cmd *cobra.Command, err error) string {
	failure := status.Convert(err)
	if failure.Code() == codes.PermissionDenied {
		return fmt.Sprintf("`%s` was refused: %s", cmd.CommandPath(), failure.Message())
	}
	return failure.Message()
}

func (a *app) rootCommand() *cobra.Command {
	const example = `  towline join shop-1 --label env=prod | kubectl apply -f -
  towline apply shop -f manifests/ --cluster-selector env=prod --wait
  towline get clusters`
	root := group("towline", "Run a fleet of Kubernetes clusters that nobody can dial into", example,
		a.joinCommand(), a.createCommand(), a.getCommand(), a.describeCommand(), a.labelCommand(), a.setCommand(),
		a.approveCommand(), a.applyCommand(), a.diffCommand(), a.renderCommand(), a.rolloutCommand(), a.waitCommand(),
		a.deleteCommand(), a.queryCommand(), a.kubeconfigCommand(), a.forwardCommand(), a.dashboardCommand(),
		a.loginCommand(), a.logoutCommand(), a.whoamiCommand(), a.credentialCommand(),
		a.testCommand(), a.syncCommand(), a.upgradeCommand(), a.rotateCommand(), a.retireCommand(), a.versionCommand(), completionCommand())
	root.Version = version.String()
	root.SilenceUsage, root.SilenceErrors = true, true
	root.PersistentFlags().StringVar(&a.configPath, "config", "",
		"the configuration file (default: $"+client.ConfigEnv+", or else "+defaultConfig+")")
	root.PersistentFlags().StringVar(&a.grant, "grant", "", "act under this grant alone, if you have signed in and have several")
	root.PersistentFlags().BoolVar(&a.detailedExitCodes, "detailed-exit-codes", false, detailedExitCodesHelp)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usage(cmd, "%v", flagerr.Reword(err)) })
	return root
}

// group returns a command that only has others below it.
func group(use, short, example string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Example: example, Args: cobra.ArbitraryArgs}
	cmd.AddCommand(commands...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var names []string
		for _, sub := range commands {
			names = append(names, sub.Name())
		}
		switch {
		case len(args) > 0:
			return usage(cmd, "%q is not one of %s", args[0], strings.Join(names, ", "))
		case cmd.HasParent():
			return usage(cmd, "name one of: %s", strings.Join(names, ", "))
		}
		return cmd.Help()
	}
	return cmd
}

// usage returns the error for a command that was not written right.
func usage(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s; see `%s --help`", fmt.Sprintf(format, args...), cmd.CommandPath())
}

// arguments accepts from least to most arguments, none of them empty.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most || slices.Contains(args, "") {
			return usage(cmd, "write it as: %s %s", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

// withHub makes the RunE of a command that calls the hub.
func (a *app) withHub(run func(ctx context.Context, cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := a.connect(); err != nil {
			return err
		}
		return run(cmd.Context(), cmd, args)
	}
}

func (a *app) connect() (err error) {
	if a.config, err = client.LoadConfig(a.configPath); err != nil {
		return err
	}
	a.config.Grant = cmp.Or(a.grant, a.config.Grant)
	if a.hub, err = client.New(a.config); err != nil {
		file := cmp.Or(a.configPath, os.Getenv(client.ConfigEnv), defaultConfig)
		return fmt.Errorf("cannot connect with %s: %w", file, err)
	}
	return nil
}

// say writes one line for the user. Whatever it quotes stays text, and no token is quoted.
func (a *app) say(format string, args ...any) {
	_, _ = fmt.Fprintln(a.stderr, text.Printable(token.Redact(fmt.Sprintf(format, args...))))
}

func (a *app) warn(warnings ...string) {
	for _, warning := range warnings {
		a.say("warning: %s", warning)
		a.report.addWarning(warning)
	}
}

// terminal returns the width of the terminal that a stream is, or false.
func terminal(stream any) (width int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	width, _, err := term.GetSize(int(file.Fd()))
	return cmp.Or(width, 80), err == nil
}

// confirm asks before something destructive, if there is a person to ask.
func (a *app) confirm(ctx context.Context, question string) error {
	if !a.asks() {
		return nil
	}
	_, _ = fmt.Fprintf(a.stderr, "%s [y/N] ", text.Printable(question))
	answers := make(chan string, 1)
	go func() { // If Ctrl-C comes first, this ends with the program.
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed")
}

// withYesFlag gives a command that calls confirm the flag that answers for the user.
func (a *app) withYesFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask, even on a terminal")
	return cmd
}

// asks reports whether confirm puts its question to somebody.
func (a *app) asks() bool {
	_, reads := terminal(a.stdin)
	_, writes := terminal(a.stderr)
	return !a.yes && reads && writes
}
