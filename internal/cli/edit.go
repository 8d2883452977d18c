package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/source"
)

// selection is the clusters that a command acts on: one by name, or those that match -l.
type selection struct {
	name, selector string
}

// clusterVerb returns a verb's "cluster (NAME | -l SELECTOR)". run gets the arguments after the name.
func (a *app) clusterVerb(
	more, short, example string, run func(context.Context, *cobra.Command, selection, []string) error,
) *cobra.Command {
	var s selection
	cmd := &cobra.Command{
		Use: strings.TrimSpace("cluster (NAME | -l SELECTOR) " + more), Aliases: aliases["cluster"], Short: short, Example: example,
		Args: arguments(0, math.MaxInt), ValidArgsFunction: a.completeCluster(),
		RunE: a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("selector") && len(args) > 0 {
				s.name, args = args[0], args[1:]
			}
			if s.name == "" && strings.TrimSpace(s.selector) == "" || more == "" && len(args) > 0 {
				return usage(cmd, "name one cluster, or select some with -l")
			}
			return run(ctx, cmd, s, args)
		}),
	}
	cmd.Flags().StringVarP(&s.selector, "selector", "l", "", "act on every cluster whose labels match, as in env=prod")
	return cmd
}

func noMatch(selector string) error {
	if selector == "" {
		return errors.New("there are no clusters yet; `towline join` adds one")
	}
	return fmt.Errorf("no cluster matches %q; `towline get clusters` shows their labels", selector)
}

func (a *app) labelCommand() *cobra.Command {
	change := &towlinev1.ClusterChange{SetLabels: map[string]string{}}
	req := &towlinev1.BatchUpdateClustersRequest{Change: change}
	cmd := a.clusterVerb("KEY=VALUE... KEY-...", "Set and remove the labels of clusters",
		`  towline label cluster shop-1 env=prod size=small
  towline label cluster -l env=staging canary-
  towline label cluster shop-1 env=prod --dry-run
  towline label cluster shop-1 env=retired --max-removals 1`,
		func(ctx context.Context, cmd *cobra.Command, s selection, args []string) error {
			for _, arg := range args {
				if key, value, ok := strings.Cut(arg, "="); ok {
					change.SetLabels[key] = value
				} else if key, ok := strings.CutSuffix(arg, "-"); ok {
					change.RemoveLabels = append(change.RemoveLabels, key)
				} else {
					return usage(cmd, "%q is neither KEY=VALUE nor KEY-", arg)
				}
			}
			if len(args) == 0 {
				return usage(cmd, "give at least one KEY=VALUE or KEY-, after the cluster")
			}
			return a.change(ctx, s, req, "labelled")
		})
	cmd.Flags().BoolVar(&req.ValidateOnly, "dry-run", false, "say what the clusters would gain and lose, and change nothing")
	cmd.Flags().Int32Var(&req.MaxRemovals, "max-removals", 0, "the most clusters that the new labels may take any distribution off")
	return group("label cluster", cmd.Short, cmd.Example, cmd)
}

func (a *app) setCommand() *cobra.Command {
	var (
		change  = &towlinev1.ClusterChange{}
		zone    string
		secrets []string
		windows windowChange
	)
	cmd := a.clusterVerb("", "Set the mode, values, secrets, time zone or windows of clusters", `  towline set cluster shop-1 --mode suspended
  towline set cluster -l country=no --time-zone Europe/Oslo --value currency=NOK
  towline set cluster shop-1 --secret db-password=@password.txt
  towline set cluster shop-1 --window 'Mon-Sat 23:00-05:00' --window 'Sun 00:00-24:00'
  towline set cluster shop-1 --now`,
		func(ctx context.Context, cmd *cobra.Command, s selection, _ []string) error {
			if cmd.Flags().Changed("time-zone") {
				change.TimeZone = &zone
			}
			var err error
			if change.SetSecrets, err = a.readSecrets(cmd, secrets); err != nil {
				return err
			}
			if change.Windows, err = windows.list(cmd); err != nil {
				return err
			}
			if proto.Size(change) == 0 {
				return usage(cmd, "give at least one of --mode, --value, --remove-value, --secret, --remove-secret, --time-zone, "+
					"--window, --no-windows and --now")
			}
			return a.change(ctx, s, &towlinev1.BatchUpdateClustersRequest{Change: change}, "updated")
		})
	modeFlag(cmd.Flags(), &change.Mode)
	valueFlags(cmd.Flags(), &change.SetValues)
	cmd.Flags().StringSliceVar(&change.RemoveValues, "remove-value", nil, "the key of a value to remove")
	cmd.Flags().StringArrayVar(&secrets, "secret", nil,
		"a secret to set to all the bytes of a file, as `key=@FILE`, or key=@- for stdin; it cannot be read back")
	cmd.Flags().StringSliceVar(&change.RemoveSecrets, "remove-secret", nil, "the key of a secret to remove")
	cmd.Flags().StringVar(&zone, "time-zone", "", "an IANA zone, as in Europe/Oslo")
	windows.addFlags(cmd)
	cmd.Flags().BoolVar(&change.IgnoreWindows, "now", false, "send what waits for a window on the clusters now, this change included")
	example := cmd.Example + "\n  towline set user support --role editor\n  towline set distribution shop --scope env=prod"
	const short = "Change the settings of clusters, a user's rights, or a distribution's scope"
	return group("set KIND", short, example, cmd, a.setUserCommand(), a.setDistributionCommand())
}

// readSecrets reads the values of --secret. Its errors quote none, in case one is the secret itself.
func (a *app) readSecrets(cmd *cobra.Command, given []string) (map[string][]byte, error) {
	secrets := map[string][]byte{}
	for _, pair := range given {
		key, path, ok := strings.Cut(pair, "=@")
		if !ok || strings.Contains(key, "=") {
			return nil, usage(cmd, "write --secret as key=@FILE, or key=@- for stdin, so that it stays out of the shell's history")
		}
		secret, err := a.readSecretFile(path)
		if failure, ok := errors.AsType[*fs.PathError](err); ok {
			err = failure.Err
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the file of the secret %s: %w", key, err)
		}
		secrets[key] = secret
	}
	return secrets, nil
}

func (a *app) readSecretFile(path string) ([]byte, error) {
	const limit = 256 << 10
	from := a.stdin
	if path != source.Stdin {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		from = file
	}
	secret, err := io.ReadAll(io.LimitReader(from, limit+1)) // The hub refuses one that is over.
	if err != nil {
		return nil, err
	}
	if len(secret) == 0 {
		return nil, errors.New("it is empty")
	}
	return secret, nil
}

func (a *app) approveCommand() *cobra.Command {
	cmd := a.clusterVerb("", "Let pending clusters have deliveries",
		"  towline approve cluster shop-1\n  towline approve cluster -l batch=2",
		func(ctx context.Context, _ *cobra.Command, s selection, _ []string) error {
			clusters, err := a.selected(ctx, s)
			if err != nil {
				return err
			}
			for _, cluster := range clusters {
				if cluster.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_PENDING {
					a.say("cluster %s is not pending: it is %s", cluster.GetName(), text.Word(cluster.GetMode()))
					continue
				}
				req := &towlinev1.ApproveClusterRequest{Name: cluster.GetName(), Etag: cluster.GetEtag()}
				if _, err := a.hub.Clusters.ApproveCluster(ctx, req); err != nil {
					return err
				}
				a.say("cluster %s approved", cluster.GetName())
			}
			return nil
		})
	return group("approve cluster", cmd.Short, cmd.Example, cmd)
}

// selected returns the clusters of a selection: at least one.
func (a *app) selected(ctx context.Context, s selection) ([]*towlinev1.Cluster, error) {
	if s.name != "" {
		cluster, err := a.hub.Clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: s.name})
		return []*towlinev1.Cluster{cluster}, err
	}
	clusters, err := seq.Collect(a.hub.ListClusters(ctx, &towlinev1.ListClustersRequest{LabelSelector: s.selector, PageSize: largePage}), 0)
	if err == nil && len(clusters) == 0 {
		return nil, noMatch(s.selector)
	}
	return clusters, err
}
