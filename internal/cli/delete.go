package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

func (a *app) deleteCommand() *cobra.Command {
	return group("delete KIND NAME", "Delete a distribution, a cluster, a freeze, a token, a user, a grant, a notifier or a sync",
		`  towline delete distribution shop --wait
  towline delete cluster shop-1
  towline delete user ci`,
		a.deleteDistributionCommand(), a.deleteClusterCommand(), a.deleteTokenCommand(), a.deleteUserCommand(), a.deleteSyncCommand(),
		a.deleteGrantCommand(), a.deleteFreezeCommand(), a.deleteNotifierCommand())
}

// deletion returns "delete KIND NAME", which first asks the question that ask returns, unless ask is nil.
func (a *app) deletion(
	kind, short, example string, ask func(name string) string, run func(ctx context.Context, name string) error,
) *cobra.Command {
	cmd := &cobra.Command{
		Use: kind + " NAME", Aliases: aliases[kind], Short: short, Example: example, Args: arguments(1, 1),
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error {
			if ask == nil {
				return run(ctx, args[0])
			}
			if err := a.confirm(ctx, ask(args[0])); err != nil {
				return err
			}
			return run(ctx, args[0])
		}),
	}
	return a.withYesFlag(cmd)
}

func (a *app) deleteDistributionCommand() *cobra.Command {
	var (
		req        = &towlinev1.DeleteDistributionRequest{}
		timeout    time.Duration
		shouldWait bool
	)
	cmd := a.deletion("distribution", "Take a distribution off its clusters", `  towline delete distribution shop --wait
  towline delete distribution shop --dry-run    # say what it would touch
  towline delete distribution shop --orphan     # leave its objects running
  towline delete distribution shop --run-hooks  # run its charts' delete hooks
  towline delete distribution shop --force      # do not wait for clusters that are gone`,
		nil,
		func(ctx context.Context, name string) error {
			req.Name = name
			if req.GetValidateOnly() {
				return a.sayReach(ctx, req)
			}
			if err := a.confirmDeletion(ctx, req); err != nil {
				return err
			}
			resp, err := a.hub.Distributions.DeleteDistribution(ctx, req)
			if err != nil {
				return err
			}
			a.warnOfDeleteHooks(req, resp)
			remaining := resp.GetRemainingClusters()
			switch {
			case len(remaining) == 0:
				a.say("distribution %s deleted", name)
			case req.GetForce():
				a.say("distribution %s deleted; it is left on %s, until each hears of it", name, text.List(remaining))
			default:
				a.say("distribution %s is being deleted from %s", name, countAndList(remaining))
			}
			a.warnOfDependents(req, resp)
			if len(remaining) > 0 && !a.asks() { // Or else the question has said it.
				a.warnOfFreezes(ctx, nil, name)
			}
			if !shouldWait || len(remaining) == 0 {
				return nil
			}
			return a.await(ctx, wait{
				goal: goalDeleted, name: name, uid: resp.GetUid(), removals: len(remaining), forced: req.GetForce(), timeout: timeout,
			})
		})
	cmd.ValidArgsFunction = a.completeDistribution()
	cmd.Flags().BoolVar(&req.Orphan, "orphan", false, "leave the objects running, and only stop managing them")
	cmd.Flags().BoolVar(&req.Force, "force", false, "free the name now; clusters still remove their copy when they can")
	cmd.Flags().BoolVar(&req.RunHooks, "run-hooks", false, "run its charts' delete hooks, which may delete data")
	cmd.Flags().BoolVar(&req.ValidateOnly, "dry-run", false, "say how many clusters and which dependents it would touch, and change nothing")
	cmd.Flags().BoolVar(&shouldWait, "wait", false, "wait for the connected, active clusters")
	timeoutFlag(cmd, &timeout)
	return cmd
}

// warnOfDeleteHooks names the delete hooks that a deletion runs, or leaves out.
func (a *app) warnOfDeleteHooks(req *towlinev1.DeleteDistributionRequest, resp *towlinev1.DeleteDistributionResponse) {
	hooks := resp.GetDeleteHooks()
	switch {
	case len(hooks) == 0, len(resp.GetRemainingClusters()) == 0, req.GetOrphan():
	case req.GetRunHooks():
		a.warn("each cluster runs its delete hooks: " + text.List(hooks))
	default:
		a.warn("it has delete hooks, which are not run without --run-hooks: " + text.List(hooks))
	}
}

func (a *app) deleteClusterCommand() *cobra.Command {
	var (
		req     = &towlinev1.DeleteClusterRequest{}
		timeout time.Duration
	)
	const example = `  towline delete cluster shop-1                    # its workloads keep running
  towline delete cluster shop-1 --purge            # remove them first
  towline delete cluster shop-1 --purge --force    # and go on if that takes too long`
	cmd := a.deletion("cluster", "Forget a cluster, and revoke its agent's key", example,
		nil,
		func(ctx context.Context, name string) error {
			req.Name = name
			if err := a.confirmClusterDeletion(ctx, req); err != nil {
				return err
			}
			if req.GetPurge() {
				req.PurgeTimeout = durationpb.New(cmp.Or(timeout, 365*24*time.Hour))
				a.say("waiting for %s to remove its distributions", name)
			}
			resp, err := a.hub.Clusters.DeleteCluster(ctx, req)
			if err != nil {
				return err
			}
			a.say("cluster %s deleted, and its key revoked", name)
			if left := resp.GetLeftDistributions(); len(left) > 0 {
				a.say("left on it: %s", strings.Join(left, ", "))
			}
			return nil
		})
	cmd.ValidArgsFunction = a.completeCluster()
	cmd.Flags().BoolVar(&req.Purge, "purge", false, "first take every distribution off the cluster")
	cmd.Flags().BoolVar(&req.Force, "force", false, "revoke the key even if the purge does not end in time")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the purge, or 0 for no limit")
	return cmd
}

func (a *app) confirmClusterDeletion(ctx context.Context, req *towlinev1.DeleteClusterRequest) error {
	if !req.GetPurge() {
		return a.confirm(ctx, fmt.Sprintf("Revoke the key of %s, and leave its workloads running?", req.GetName()))
	}
	a.warnOfFrozenPurge(ctx, req.GetName())
	return a.confirm(ctx, fmt.Sprintf("Remove every distribution from %s, and revoke its key?", req.GetName()))
}

func (a *app) deleteTokenCommand() *cobra.Command {
	return a.deletion("token", "Void a join token or a user's token, by its ID",
		"  towline get tokens\n  towline get user-tokens\n  towline delete token mfrggzdfmz",
		func(string) string {
			return "Void the token? Clusters that have joined with it stay, and a user's streams end."
		},
		func(ctx context.Context, id string) error {
			_, err := a.hub.Access.DeleteJoinToken(ctx, &towlinev1.DeleteJoinTokenRequest{Id: id})
			if status.Code(err) == codes.NotFound {
				_, err = a.hub.Access.DeleteUserToken(ctx, &towlinev1.DeleteUserTokenRequest{Id: id})
			}
			if status.Code(err) == codes.NotFound {
				return fmt.Errorf("there is no token %.128q; `towline get tokens` and `towline get user-tokens` list them", id)
			}
			if err != nil {
				return err
			}
			a.say("token deleted")
			return nil
		})
}

func (a *app) deleteUserCommand() *cobra.Command {
	return a.deletion("user", "Delete a user, and end their open streams", "  towline delete user ci",
		func(name string) string { return fmt.Sprintf("Delete the user %s, and void their tokens?", name) },
		func(ctx context.Context, name string) error {
			if _, err := a.hub.Access.DeleteUser(ctx, &towlinev1.DeleteUserRequest{Name: name}); err != nil {
				return err
			}
			a.say("user %s deleted", name)
			return nil
		})
}
