package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
)

// aliases are the other names of the kinds that commands act on one at a time.
var aliases = map[string][]string{
	"cluster": {"clusters"}, "distribution": {"distributions", "dist"}, "token": {"tokens"}, "user": {"users"},
}

func (a *app) createCommand() *cobra.Command {
	return group("create KIND", "Create a join token, a user, or a cluster ahead of its agent", `  towline create token --cluster shop-1
  towline create user ci --role editor > ci.yaml
  towline create cluster shop-2 --label env=prod`,
		a.createTokenCommand(), a.createUserCommand(), a.createClusterCommand())
}

func (a *app) createTokenCommand() *cobra.Command {
	req := &towlinev1.CreateJoinTokenRequest{JoinToken: &towlinev1.JoinToken{}}
	cmd := &cobra.Command{
		Use:     "token",
		Short:   "Print a new join token",
		Example: "  towline create token --cluster shop-1 --label env=prod\n  towline create token --uses 500 --ttl 90d --require-approval",
		Args:    arguments(0, 0),
		RunE: a.withHub(func(ctx context.Context, cmd *cobra.Command, _ []string) error {
			if err := checkUses(cmd, req); err != nil {
				return err
			}
			resp, err := a.hub.Access.CreateJoinToken(ctx, req)
			if err == nil {
				_, err = fmt.Fprintln(a.stdout, resp.GetToken())
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&req.JoinToken.Cluster, "cluster", "", "the only name that may join with the token")
	tokenFlags(cmd.Flags(), req)
	return cmd
}

func (a *app) createUserCommand() *cobra.Command {
	req := &towlinev1.CreateUserRequest{User: &towlinev1.User{}}
	cmd := &cobra.Command{
		Use:     "user NAME --role ROLE",
		Short:   "Create a user, and print their configuration file",
		Example: "  towline create user ci --role editor --ttl 365d > ci.yaml",
		Args:    arguments(1, 1),
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error {
			hub, err := a.hub.Access.GetHub(ctx, &towlinev1.GetHubRequest{})
			if err != nil {
				return err
			}
			req.User.Name = args[0]
			resp, err := a.hub.Access.CreateUser(ctx, req)
			if err != nil {
				return err
			}
			data, err := client.Config{Hub: hub.GetGrpcAddress(), CA: hub.GetCaBundle(), Token: resp.GetToken()}.Marshal()
			if err != nil {
				return err
			}
			a.say("user %s created; the token in this configuration expires %s", args[0], when(resp.GetExpireTime()))
			_, err = a.stdout.Write(data)
			return err
		}),
	}
	cmd.Flags().Var(choice[towlinev1.Role]{&req.User.Role, map[string]towlinev1.Role{"viewer": towlinev1.Role_ROLE_VIEWER, "editor": towlinev1.Role_ROLE_EDITOR, "admin": towlinev1.Role_ROLE_ADMIN}},
		"role", "a viewer reads, an editor also distributes, and an admin also manages clusters, tokens and users")
	cmd.Flags().Var(lifetime{&req.Ttl}, "ttl", "how long the user's token is valid, as in 12h or 365d (default 90d)")
	return cmd
}

func (a *app) createClusterCommand() *cobra.Command {
	cluster := &towlinev1.Cluster{}
	cmd := &cobra.Command{
		Use:     "cluster NAME",
		Short:   "Create a cluster ahead of its agent, to hold labels and values",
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
	return cmd
}
