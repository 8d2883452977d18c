package cli

import (
	"context"
	"iter"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

// each yields the items of a list that comes whole.
func each[T any](items []T, err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err != nil {
			yield(*new(T), err)
			return
		}
		for _, item := range items {
			if !yield(item, nil) {
				return
			}
		}
	}
}

func (a *app) replicaKind() kind[*towlinev1.Replica] {
	return kind[*towlinev1.Replica]{
		names: []string{"replicas", "replica"}, short: "List the processes that serve the hub", example: "  towline get replicas",
		name: (*towlinev1.Replica).GetId,
		columns: []column[*towlinev1.Replica]{
			{title: "ID", value: (*towlinev1.Replica).GetId},
			{title: "ADDRESS", value: (*towlinev1.Replica).GetAddress},
			{title: "VERSION", value: (*towlinev1.Replica).GetVersion},
			{title: "CLUSTERS", value: func(r *towlinev1.Replica) string { return number(r.GetClusterCount()) }},
			{title: "AGE", value: func(r *towlinev1.Replica) string { return display.Age(r.GetStartTime()) }},
		},
		list: func(ctx context.Context, _ listFilter) iter.Seq2[*towlinev1.Replica, error] {
			resp, err := a.hub.Hub.ListReplicas(ctx, &towlinev1.ListReplicasRequest{})
			return each(resp.GetReplicas(), err)
		},
		wrap: func(items []*towlinev1.Replica) proto.Message {
			return &towlinev1.ListReplicasResponse{Replicas: items}
		},
	}
}

func (a *app) authorityKind() kind[*towlinev1.Authority] {
	name := func(ca *towlinev1.Authority) string { return number(ca.GetNumber()) }
	return kind[*towlinev1.Authority]{
		names: []string{"cas", "ca"}, short: "List the hub's certificate authorities", example: "  towline get cas",
		name: name, newestFirst: true,
		columns: []column[*towlinev1.Authority]{
			{title: "CA", value: name},
			{title: "STATE", value: func(ca *towlinev1.Authority) string { return text.Word(ca.GetState()) }},
			{title: "CLUSTERS", value: func(ca *towlinev1.Authority) string { return number(ca.GetClusterCount()) }},
			{title: "AGE", value: func(ca *towlinev1.Authority) string { return display.Age(ca.GetCreateTime()) }},
			{title: "EXPIRES", value: func(ca *towlinev1.Authority) string { return display.When(ca.GetExpireTime()) }},
			{title: "FINGERPRINT", wide: true, value: (*towlinev1.Authority).GetFingerprint},
		},
		list: func(ctx context.Context, _ listFilter) iter.Seq2[*towlinev1.Authority, error] {
			resp, err := a.hub.Hub.ListAuthorities(ctx, &towlinev1.ListAuthoritiesRequest{})
			return each(resp.GetAuthorities(), err)
		},
		wrap: func(items []*towlinev1.Authority) proto.Message {
			return &towlinev1.ListAuthoritiesResponse{Authorities: items}
		},
	}
}

func (a *app) rotateCommand() *cobra.Command {
	return group("rotate ca", "Replace the hub's certificate authority", "  towline rotate ca", &cobra.Command{
		Use: "ca", Short: "Make a new CA, which signs from now on", Example: "  towline rotate ca", Args: arguments(0, 0),
		Long: `Make a new CA, which signs from now on.

No cluster has to join again, even if it is offline meanwhile, and users' configurations keep working.
The earlier CAs stay trusted until "towline retire cas".`,
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, _ []string) error {
			ca, err := a.hub.Hub.RotateAuthority(ctx, &towlinev1.RotateAuthorityRequest{})
			if err != nil {
				return err
			}
			a.say("CA %d signs from now on; `towline get cas` shows the clusters changing over", ca.GetNumber())
			a.say("next, take a backup, and then end the trust in earlier CAs with `towline retire cas`")
			return nil
		}),
	})
}

func (a *app) retireCommand() *cobra.Command {
	const question = "Agents will refuse a hub from any backup older than the newest CA. Retire the earlier CAs?"
	cmd := &cobra.Command{
		Use: "cas", Aliases: []string{"ca"}, Args: arguments(0, 0),
		Short:   "Tell agents to trust only the newest CA",
		Example: "  towline retire cas",
		Long: `Tell agents to trust only the newest CA. Those that are offline hear of it when they come back.

They will then refuse a hub that is restored from a backup older than that CA.`,
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, _ []string) error {
			if err := a.confirm(ctx, question); err != nil {
				return err
			}
			resp, err := a.hub.Hub.RetireAuthorities(ctx, &towlinev1.RetireAuthoritiesRequest{})
			if len(resp.GetAuthorities()) > 0 {
				a.say("only CA %d is trusted now; users' configurations and kubeconfigs trust the CAs in them until they are replaced",
					resp.GetAuthorities()[0].GetNumber())
			}
			return err
		}),
	}
	return group("retire cas", "End the trust in the hub's earlier certificate authorities", cmd.Example, a.withYesFlag(cmd))
}
