package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
	"github.com/towline-io/towline/pkg/client"
)

func roleFlag(flags *pflag.FlagSet, role *towlinev1.Role) {
	roles := map[string]towlinev1.Role{
		"viewer":   towlinev1.Role_ROLE_VIEWER,
		"operator": towlinev1.Role_ROLE_OPERATOR,
		"editor":   towlinev1.Role_ROLE_EDITOR,
		"admin":    towlinev1.Role_ROLE_ADMIN,
	}
	flags.Var(choice[towlinev1.Role]{role, roles}, "role",
		"a viewer reads, an operator also sees the state of everything on their clusters, "+
			"an editor distributes and writes through the tunnel, "+
			"and an admin also manages clusters, tokens and users")
}

const groupUsage = "a group, which clusters see as towline:GROUP; can be repeated"

// rightsFlags are those that a new user and a grant share.
func rightsFlags(flags *pflag.FlagSet, rights *towlinev1.User) {
	roleFlag(flags, &rights.Role)
	flags.StringVar(&rights.ClusterSelector, "cluster-selector", "",
		"confine anybody but an admin to the clusters whose labels match")
	flags.BoolVar(&rights.ManageClusters, manageClustersFlag, false, manageClustersUsage)
	teamFlags(flags, &rights.Namespaces, &rights.Secrets)
}

// checkRightsFlags refuses a limit that is empty. An unset shell variable must not make a user who sees everything.
func checkRightsFlags(cmd *cobra.Command, rights *towlinev1.User) error {
	if cmd.Flags().Changed("cluster-selector") && rights.GetClusterSelector() == "" {
		return usage(cmd, "--cluster-selector is empty; leave it out for a user who sees every cluster")
	}
	return checkTeamFlags(cmd, rights.GetNamespaces())
}

func (a *app) createUserCommand() *cobra.Command {
	req := &towlinev1.CreateUserRequest{User: &towlinev1.User{}}
	cmd := &cobra.Command{
		Use:   "user NAME --role ROLE",
		Short: "Create a user, and print their configuration file",
		Example: `  towline create user ci --role editor --ttl 365d > ci.yaml
  towline create user shop-team --role editor --namespace shop --secret db > shop-team.yaml
  towline create user support --role viewer --group helpdesk --cluster-selector country=no > support.yaml`,
		Args: arguments(1, 1),
		RunE: a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
			if err := checkRightsFlags(cmd, req.GetUser()); err != nil {
				return err
			}
			hub, err := a.hub.Access.GetHub(ctx, &towlinev1.GetHubRequest{})
			if err != nil {
				return err
			}
			req.User.Name = args[0]
			resp, err := a.hub.Access.CreateUser(ctx, req)
			if err != nil {
				return err
			}
			if err := a.checkManagesClusters(ctx, req.GetUser(), resp.GetUser()); err != nil {
				return err
			}
			config := client.Config{Hub: hub.GetGrpcAddress(), CA: hub.GetCaBundle(), Token: resp.GetToken(), ProxyCA: a.config.ProxyCA}
			if strings.HasPrefix(a.config.Hub, protocol.WebSocketScheme) {
				config.Hub = a.config.Hub
			}
			data, err := config.Marshal()
			if err != nil {
				return err
			}
			a.say("user %s created; the token in this configuration expires %s", args[0], display.When(resp.GetExpireTime()))
			_, err = a.stdout.Write(data)
			return err
		}),
	}
	rightsFlags(cmd.Flags(), req.User)
	cmd.Flags().StringSliceVar(&req.User.Groups, "group", nil, groupUsage)
	cmd.Flags().Var(lifetime{&req.Ttl}, "ttl", "how long the user's token is valid, as in 12h or 365d (default 90d)")
	return cmd
}

func (a *app) setUserCommand() *cobra.Command {
	var (
		req      = &towlinev1.UpdateUserRequest{}
		selector string
		all      bool
		team     teamChange
	)
	cmd := &cobra.Command{
		Use: "user NAME", Aliases: aliases["user"], Args: arguments(1, 1),
		Short:   "Set a user's role, groups, clusters or namespaces, and end their open streams",
		Example: "  towline set user support --role editor --group on-call\n  towline set user support --all-clusters",
		RunE: a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("cluster-selector") && (all || selector == "") {
				return usage(cmd, "give either a --cluster-selector that is not empty, or --all-clusters")
			}
			req.ManageClusters = manageClustersChange(cmd)
			if all || selector != "" {
				req.ClusterSelector = &selector
			}
			var err error
			if req.Namespaces, req.Secrets, err = team.lists(cmd); err != nil {
				return err
			}
			if proto.Size(req) == 0 {
				return usage(cmd, "give at least one of --role, --group, --remove-group, --cluster-selector, --all-clusters, "+
					"--manage-clusters, --namespace, --all-namespaces, --secret and --no-secrets")
			}
			req.Name = args[0]
			updated, err := a.hub.Access.UpdateUser(ctx, req)
			if err != nil {
				return err
			}
			if req.GetManageClusters() && !updated.GetManageClusters() {
				return hubTooOld("--" + manageClustersFlag)
			}
			a.say("user %s updated", args[0])
			return nil
		}),
	}
	roleFlag(cmd.Flags(), &req.Role)
	cmd.Flags().Bool(manageClustersFlag, false, manageClustersUsage+"; =false takes that away")
	cmd.Flags().StringSliceVar(&req.AddGroups, "group", nil, groupUsage)
	cmd.Flags().StringSliceVar(&req.RemoveGroups, "remove-group", nil, "a group to leave")
	cmd.Flags().StringVar(&selector, "cluster-selector", "", "confine them to the clusters whose labels match")
	cmd.Flags().BoolVar(&all, "all-clusters", false, "let them see every cluster")
	team.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&team.allNamespaces, "all-namespaces", false, "take them out of their team, so that no namespace confines them")
	return cmd
}

func (a *app) createUserToken(ctx context.Context, req *towlinev1.CreateUserTokenRequest) error {
	resp, err := a.hub.Access.CreateUserToken(ctx, req)
	if err != nil {
		return err
	}
	a.say("token %s for %s expires %s; it goes after \"token:\" in their configuration",
		resp.GetUserToken().GetId(), req.GetUser(), display.When(resp.GetUserToken().GetExpireTime()))
	_, err = fmt.Fprintln(a.stdout, resp.GetToken())
	return err
}

func (a *app) userKind() kind[*towlinev1.User] {
	return kind[*towlinev1.User]{
		names: []string{"users", "user"}, short: "List users", example: "  towline get users",
		name: (*towlinev1.User).GetName,
		columns: []column[*towlinev1.User]{
			{title: "NAME", value: (*towlinev1.User).GetName},
			{title: "ROLE", value: func(u *towlinev1.User) string { return text.Word(u.GetRole()) }},
			{title: "CLUSTERS", value: func(u *towlinev1.User) string { return cmp.Or(u.GetClusterSelector(), "all") }},
			{title: "GROUPS", value: func(u *towlinev1.User) string { return strings.Join(u.GetGroups(), ",") }},
			{title: "AGE", value: func(u *towlinev1.User) string { return display.Age(u.GetCreateTime()) }},
			{title: "NAMESPACES", value: func(u *towlinev1.User) string { return cmp.Or(strings.Join(u.GetNamespaces(), ","), "all") }},
			{title: "SECRETS", value: func(u *towlinev1.User) string { return strings.Join(u.GetSecrets(), ",") }},
			{title: "MANAGES-CLUSTERS", value: managesClusters},
		},
		list: func(ctx context.Context, _ listFilter) iter.Seq2[*towlinev1.User, error] {
			return a.hub.ListUsers(ctx, nil)
		},
		wrap: func(items []*towlinev1.User) proto.Message { return &towlinev1.ListUsersResponse{Users: items} },
	}
}

func (a *app) userTokenKind() kind[*towlinev1.UserToken] {
	return kind[*towlinev1.UserToken]{
		names: []string{"user-tokens", "user-token"}, short: "List users' tokens, without their secrets",
		example: "  towline get user-tokens --user ci",
		name:    (*towlinev1.UserToken).GetId, flags: []string{"user"},
		columns: []column[*towlinev1.UserToken]{
			{title: "ID", value: (*towlinev1.UserToken).GetId},
			{title: "USER", value: (*towlinev1.UserToken).GetUser},
			{title: "EXPIRES", value: func(t *towlinev1.UserToken) string { return display.When(t.GetExpireTime()) }},
		},
		list: func(ctx context.Context, q listFilter) iter.Seq2[*towlinev1.UserToken, error] {
			return a.hub.ListUserTokens(ctx, &towlinev1.ListUserTokensRequest{User: q.user})
		},
		wrap: func(items []*towlinev1.UserToken) proto.Message {
			return &towlinev1.ListUserTokensResponse{UserTokens: items}
		},
	}
}

// hintAtCapitals names any user whose name differs from what was typed only by its capitals.
func (a *app) hintAtCapitals(ctx context.Context, typed string) {
	if typed == "" {
		return
	}
	for user, err := range a.hub.ListUsers(ctx, &towlinev1.ListUsersRequest{}) {
		if err != nil {
			return // It is only a hint.
		}
		if user.GetName() != typed && strings.EqualFold(user.GetName(), typed) {
			a.say("There is a user %q. Capitals matter in a user's name.", user.GetName())
		}
	}
}
