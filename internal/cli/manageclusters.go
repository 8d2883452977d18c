package cli

import (
	"context"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

const (
	manageClustersFlag  = "manage-clusters"
	manageClustersUsage = "let an editor apply Cluster files, within their cluster selector"
)

// manageClustersChange returns the value of --manage-clusters, or nil if it was not given.
func manageClustersChange(cmd *cobra.Command) *bool {
	if !cmd.Flags().Changed(manageClustersFlag) {
		return nil
	}
	on, _ := cmd.Flags().GetBool(manageClustersFlag) // The flag is known to be one.
	return &on
}

// checkManagesClusters takes back a user whom an older hub has made without that right.
func (a *app) checkManagesClusters(ctx context.Context, wanted, made *towlinev1.User) error {
	if !wanted.GetManageClusters() || made.GetManageClusters() {
		return nil
	}
	if _, err := a.hub.Access.DeleteUser(ctx, &towlinev1.DeleteUserRequest{Name: made.GetName()}); err != nil {
		a.warn("the user was created without that right; run `towline delete user " + made.GetName() + "`")
	}
	return hubTooOld("--" + manageClustersFlag)
}

func managesClusters(user *towlinev1.User) string {
	if user.GetManageClusters() || user.GetRole() == towlinev1.Role_ROLE_ADMIN {
		return "yes"
	}
	return "no"
}
