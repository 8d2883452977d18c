package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// aliases are the other names of the kinds that commands act on one at a time.
var aliases = map[string][]string{
	"cluster": {"clusters"}, "distribution": {"distributions", "dist"}, "token": {"tokens"}, "user": {"users"}, "sync": {"syncs"},
	"grant": {"grants"}, "freeze": {"freezes"}, "notifier": {"notifiers"},
}

func (a *app) createCommand() *cobra.Command {
	return group("create KIND", "Create a token, a user, a grant, a freeze, a notifier, or a cluster ahead of its agent",
		`  towline create token --cluster shop-1
  towline create user ci --role editor > ci.yaml
  towline create cluster shop-2 --label env=prod`,
		a.createTokenCommand(), a.createUserCommand(), a.createGrantCommand(), a.createClusterCommand(),
		a.createFreezeCommand(), a.createNotifierCommand())
}

func (a *app) createTokenCommand() *cobra.Command {
	req := &towlinev1.CreateJoinTokenRequest{JoinToken: &towlinev1.JoinToken{}}
	var user string
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Print a new join token, or one more token for a user",
		Example: `  towline create token --cluster shop-1 --label env=prod
  towline create token --uses 500 --ttl 90d --require-approval
  towline create token --user ci --ttl 12h`,
		Args: arguments(0, 0),
		RunE: a.withHub(func(ctx context.Context, cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("user") {
				if !proto.Equal(req.GetJoinToken(), &towlinev1.JoinToken{MaxUses: 1}) {
					return usage(cmd, "only --ttl can go with --user; the other flags are for join tokens")
				}
				return a.createUserToken(ctx, &towlinev1.CreateUserTokenRequest{User: user, Ttl: req.GetTtl()})
			}
			if err := checkUses(cmd, req); err != nil {
				return err
			}
			resp, err := a.hub.Access.CreateJoinToken(ctx, req)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(a.stdout, resp.GetToken())
			return err
		}),
	}
	cmd.Flags().StringVar(&req.JoinToken.Cluster, "cluster", "", "the only name that may join with the token")
	cmd.Flags().StringVar(&user, "user", "", "make a token for this user, valid for 90d by default, instead of a join token")
	tokenFlags(cmd.Flags(), req)
	return cmd
}

func (a *app) createClusterCommand() *cobra.Command {
	cluster := &towlinev1.Cluster{}
	cmd := &cobra.Command{
		Use:     "cluster NAME",
		Short:   "Create a cluster ahead of its agent, to give it labels and values",
		Example: "  towline create cluster shop-2 --label env=prod --value tills=4 --time-zone Europe/Oslo",
		Args:    arguments(1, 1),
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error {
			cluster.Name = args[0]
			if _, err := a.hub.Clusters.CreateCluster(ctx, &towlinev1.CreateClusterRequest{Cluster: cluster}); err != nil {
				return err
			}
			a.say("cluster %[1]s created; join it with `towline join %[1]s | kubectl apply -f -`", args[0])
			return nil
		}),
	}
	labelFlag(cmd.Flags(), &cluster.Labels, "a label; can be repeated")
	valueFlags(cmd.Flags(), &cluster.Values)
	modeFlag(cmd.Flags(), &cluster.Mode)
	cmd.Flags().StringVar(&cluster.TimeZone, "time-zone", "", "an IANA zone, as in Europe/Oslo (default UTC)")
	cmd.Flags().Var(windowList{&cluster.Windows}, "window", windowUsage)
	return cmd
}
