package cli

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// completionTimeout keeps a hub that is down from hanging the user's shell.
const completionTimeout = 3 * time.Second

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish|powershell",
		Short: "Print a script that completes commands and names in a shell",
		Example: `  source <(towline completion bash)
  towline completion zsh > "${fpath[1]}/_towline"
  towline completion fish > ~/.config/fish/completions/towline.fish`,
		Args:      arguments(1, 1),
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(out)
			}
			return usage(cmd, "%q is not a known shell", args[0])
		},
	}
}

// completeName completes a command's first argument from the names that list yields.
func completeName[T interface{ GetName() string }](a *app, list func(context.Context) iter.Seq2[T, error]) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		if len(args) == 0 && a.connect() == nil {
			ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
			defer cancel()
			for item, err := range list(ctx) {
				if err == nil && strings.HasPrefix(item.GetName(), prefix) {
					names = append(names, item.GetName())
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFlag completes a flag's value as complete does a first argument.
func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	value := func(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		return complete(cmd, nil, prefix)
	}
	_ = cmd.RegisterFlagCompletionFunc(flag, value) // It fails only for a flag that the command lacks.
}

func (a *app) completeCluster() cobra.CompletionFunc {
	return completeName(a, func(ctx context.Context) iter.Seq2[*towlinev1.Cluster, error] { return a.hub.ListClusters(ctx, nil) })
}

func (a *app) completeDistribution() cobra.CompletionFunc {
	return completeName(a, func(ctx context.Context) iter.Seq2[*towlinev1.Distribution, error] {
		return a.hub.ListDistributions(ctx, nil)
	})
}
