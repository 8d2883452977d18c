package auth

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	peerv1 "github.com/towline-io/towline/gen/towline/peer/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// audience is who may call a method.
type audience struct {
	anyone, agents, replicas bool
	// untrustedCA also lets in an agent whose key is on record, and whose certificate is from a CA that is not trusted.
	// A link that outlasts a rotation goes on presenting such a one.
	untrustedCA bool
	// role is the least role of the users who may, if any may.
	role towlinev1.Role
	// action tells a user who lacks the role what they tried. They may have used the command, the dashboard or
	// the SDK, so it is in words that fit all three.
	action string
}

var (
	anyone       = audience{anyone: true}
	anyAgent     = audience{agents: true}
	keysOnRecord = audience{agents: true, untrustedCA: true}
	replicas     = audience{replicas: true}
	viewers      = audience{role: towlinev1.Role_ROLE_VIEWER, action: "using the hub"}
)

func operators(action string) audience {
	return audience{role: towlinev1.Role_ROLE_OPERATOR, action: action}
}

func editors(action string) audience {
	return audience{role: towlinev1.Role_ROLE_EDITOR, action: action}
}

func admins(action string) audience {
	return audience{role: towlinev1.Role_ROLE_ADMIN, action: action}
}

// checkRole refuses a user whose role is too low.
func (a audience) checkRole(user *towlinev1.User) error {
	if protocol.HasRole(user, a.role) {
		return nil
	}
	has := text.Word(user.GetRole())
	if user.GetGrant() != "" {
		has += " under the grant " + user.GetGrant()
	}
	return status.Errorf(codes.PermissionDenied, "%s needs the role %s, and %s has the role %s; ask an admin",
		a.action, text.Word(a.role), user.GetName(), has)
}

// policy has every method. One that is missing is refused to all.
var policy = map[string]audience{
	grpc_health_v1.Health_Check_FullMethodName:                                   anyone,
	grpc_health_v1.Health_List_FullMethodName:                                    anyone,
	grpc_health_v1.Health_Watch_FullMethodName:                                   anyone,
	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      anyone,
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: anyone,

	agentv1.AgentService_Enroll_FullMethodName:       anyone, // The request has a join token.
	agentv1.AgentService_CheckToken_FullMethodName:   anyone,
	agentv1.AgentService_CheckKey_FullMethodName:     keysOnRecord,
	agentv1.AgentService_Renew_FullMethodName:        keysOnRecord,
	agentv1.AgentService_Connect_FullMethodName:      anyAgent,
	agentv1.AgentService_FetchContent_FullMethodName: keysOnRecord,
	agentv1.AgentService_Tunnel_FullMethodName:       keysOnRecord,

	peerv1.PeerService_Challenge_FullMethodName:  replicas,
	peerv1.PeerService_LastHeard_FullMethodName:  replicas,
	peerv1.PeerService_AskObjects_FullMethodName: replicas,
	peerv1.PeerService_Dial_FullMethodName:       replicas,

	towlinev1.HubService_ListReplicas_FullMethodName:      admins("listing the hub's replicas"),
	towlinev1.HubService_ListAuthorities_FullMethodName:   admins("listing the hub's CAs"),
	towlinev1.HubService_RotateAuthority_FullMethodName:   admins("rotating the hub's CA"),
	towlinev1.HubService_RetireAuthorities_FullMethodName: admins("retiring the hub's earlier CAs"),

	towlinev1.ClusterService_GetCluster_FullMethodName:          viewers,
	towlinev1.ClusterService_ListClusters_FullMethodName:        viewers,
	towlinev1.ClusterService_WatchClusters_FullMethodName:       viewers,
	towlinev1.ClusterService_ListNodes_FullMethodName:           viewers,
	towlinev1.ClusterService_CreateCluster_FullMethodName:       admins("creating a cluster"),
	towlinev1.ClusterService_UpdateCluster_FullMethodName:       admins("changing a cluster"),
	towlinev1.ClusterService_BatchUpdateClusters_FullMethodName: admins("changing clusters"),
	towlinev1.ClusterService_ApproveCluster_FullMethodName:      admins("approving a cluster"),
	towlinev1.ClusterService_DeleteCluster_FullMethodName:       admins("deleting a cluster"),

	towlinev1.DistributionService_GetDistribution_FullMethodName:    viewers,
	towlinev1.DistributionService_ListDistributions_FullMethodName:  viewers,
	towlinev1.DistributionService_WatchDistributions_FullMethodName: viewers,
	towlinev1.DistributionService_ListRevisions_FullMethodName:      viewers,
	towlinev1.DistributionService_ListFailures_FullMethodName:       viewers,
	towlinev1.DistributionService_ListDeliveries_FullMethodName:     viewers,
	towlinev1.DistributionService_WatchDeliveries_FullMethodName:    viewers,
	towlinev1.DistributionService_ListObjects_FullMethodName:        viewers,
	towlinev1.DistributionService_DiffRevisions_FullMethodName:      viewers,
	towlinev1.DistributionService_DiffDistribution_FullMethodName:   viewers,
	towlinev1.DistributionService_RenderDistribution_FullMethodName: viewers,
	towlinev1.DistributionService_UploadManifests_FullMethodName:    viewers, // A diff and a render need it.
	towlinev1.DistributionService_ApplyDistribution_FullMethodName:  editors("applying a distribution"),

	towlinev1.DistributionService_PrepareChart_FullMethodName:       viewers,
	towlinev1.DistributionService_LookupChartSecrets_FullMethodName: editors("looking up a chart's secrets"),

	towlinev1.DistributionService_DeleteDistribution_FullMethodName: editors("deleting a distribution"),
	towlinev1.DistributionService_DiffLive_FullMethodName:           editors("making a live diff"),

	towlinev1.SetService_DiffSet_FullMethodName:  viewers,
	towlinev1.SetService_ApplySet_FullMethodName: editors("applying a set of files"),

	towlinev1.RolloutService_GetRollout_FullMethodName:     viewers,
	towlinev1.RolloutService_WatchRollout_FullMethodName:   viewers,
	towlinev1.RolloutService_PauseRollout_FullMethodName:   editors("pausing a rollout"),
	towlinev1.RolloutService_ResumeRollout_FullMethodName:  editors("resuming a rollout"),
	towlinev1.RolloutService_PromoteRollout_FullMethodName: editors("promoting a rollout"),
	towlinev1.RolloutService_UndoRollout_FullMethodName:    editors("undoing a rollout"),
	towlinev1.RolloutService_RestartRollout_FullMethodName: editors("restarting a distribution's workloads"),

	towlinev1.FreezeService_GetFreeze_FullMethodName:    viewers,
	towlinev1.FreezeService_ListFreezes_FullMethodName:  viewers,
	towlinev1.FreezeService_CreateFreeze_FullMethodName: operators("creating a freeze"),
	towlinev1.FreezeService_DeleteFreeze_FullMethodName: operators("deleting a freeze"),

	towlinev1.NotifierService_CreateNotifier_FullMethodName: admins("creating a notifier"),
	towlinev1.NotifierService_ListNotifiers_FullMethodName:  admins("listing notifiers"),
	towlinev1.NotifierService_DeleteNotifier_FullMethodName: admins("deleting a notifier"),
	towlinev1.NotifierService_TestNotifier_FullMethodName:   admins("testing a notifier"),

	towlinev1.ImageService_ListImages_FullMethodName: viewers,

	towlinev1.AccessService_GetHub_FullMethodName:              viewers,
	towlinev1.AccessService_CreateDashboardLink_FullMethodName: viewers,
	towlinev1.AccessService_CreateJoinToken_FullMethodName:     admins("creating a join token"),
	towlinev1.AccessService_CreateJoinManifest_FullMethodName:  admins("joining a cluster"),
	towlinev1.AccessService_ListJoinTokens_FullMethodName:      admins("listing join tokens"),
	towlinev1.AccessService_DeleteJoinToken_FullMethodName:     admins("deleting a token"),
	towlinev1.AccessService_CreateUser_FullMethodName:          admins("creating a user"),
	towlinev1.AccessService_ListUsers_FullMethodName:           admins("listing users"),
	towlinev1.AccessService_UpdateUser_FullMethodName:          admins("changing a user"),
	towlinev1.AccessService_DeleteUser_FullMethodName:          admins("deleting a user"),
	towlinev1.AccessService_CreateUserToken_FullMethodName:     admins("creating a user's token"),
	towlinev1.AccessService_ListUserTokens_FullMethodName:      admins("listing users' tokens"),
	towlinev1.AccessService_DeleteUserToken_FullMethodName:     admins("deleting a token"),
	towlinev1.AccessService_ListAuditRecords_FullMethodName:    admins("listing audit records"),
	towlinev1.AccessService_WatchAuditRecords_FullMethodName:   admins("watching audit records"),

	towlinev1.SyncService_GetSync_FullMethodName:    viewers,
	towlinev1.SyncService_ListSyncs_FullMethodName:  viewers,
	towlinev1.SyncService_ReportSync_FullMethodName: editors("reporting a sync"),
	towlinev1.SyncService_DeleteSync_FullMethodName: editors("deleting a sync"),

	towlinev1.GrantService_CreateGrant_FullMethodName: admins("creating a grant"),
	towlinev1.GrantService_ListGrants_FullMethodName:  admins("listing grants"),
	towlinev1.GrantService_DeleteGrant_FullMethodName: admins("deleting a grant"),

	towlinev1.SignInService_StartLogin_FullMethodName:      anyone,
	towlinev1.SignInService_PollLogin_FullMethodName:       anyone, // The requests of these have a secret.
	towlinev1.SignInService_RenewSession_FullMethodName:    anyone,
	towlinev1.SignInService_Logout_FullMethodName:          anyone,
	towlinev1.SignInService_ExchangeIDToken_FullMethodName: anyone,

	towlinev1.QueryService_Query_FullMethodName: viewers, // Each cluster's RBAC decides the rest.

	towlinev1.EventService_ListEvents_FullMethodName:  viewers,
	towlinev1.EventService_WatchEvents_FullMethodName: viewers,
}
