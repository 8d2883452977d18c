package auth

import (
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	peerv1 "github.com/towline-io/towline/gen/towline/peer/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// audience is who may call a method.
type audience struct {
	anyone, agents, replicas bool
	// unvouched also lets in an agent whose key is on record, and whose certificate is from a CA that is not trusted.
	// A link that outlasts a rotation goes on presenting such a one.
	unvouched bool
	// role is the least role of the users who may, if any may.
	role towlinev1.Role
}

var (
	anyone       = audience{anyone: true}
	agents       = audience{agents: true}
	keysOnRecord = audience{agents: true, unvouched: true}
	replicas     = audience{replicas: true}
	viewers      = audience{role: towlinev1.Role_ROLE_VIEWER}
	editors      = audience{role: towlinev1.Role_ROLE_EDITOR}
	admins       = audience{role: towlinev1.Role_ROLE_ADMIN}
)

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
	agentv1.AgentService_Connect_FullMethodName:      agents,
	agentv1.AgentService_FetchContent_FullMethodName: keysOnRecord,
	agentv1.AgentService_Tunnel_FullMethodName:       keysOnRecord,

	peerv1.PeerService_Challenge_FullMethodName:  replicas,
	peerv1.PeerService_LastHeard_FullMethodName:  replicas,
	peerv1.PeerService_AskObjects_FullMethodName: replicas,
	peerv1.PeerService_Dial_FullMethodName:       replicas,

	towlinev1.HubService_ListReplicas_FullMethodName:      admins,
	towlinev1.HubService_ListAuthorities_FullMethodName:   admins,
	towlinev1.HubService_RotateAuthority_FullMethodName:   admins,
	towlinev1.HubService_RetireAuthorities_FullMethodName: admins,

	towlinev1.ClusterService_GetCluster_FullMethodName:          viewers,
	towlinev1.ClusterService_ListClusters_FullMethodName:        viewers,
	towlinev1.ClusterService_WatchClusters_FullMethodName:       viewers,
	towlinev1.ClusterService_ListNodes_FullMethodName:           viewers,
	towlinev1.ClusterService_CreateCluster_FullMethodName:       admins,
	towlinev1.ClusterService_UpdateCluster_FullMethodName:       admins,
	towlinev1.ClusterService_BatchUpdateClusters_FullMethodName: admins,
	towlinev1.ClusterService_ApproveCluster_FullMethodName:      admins,
	towlinev1.ClusterService_DeleteCluster_FullMethodName:       admins,

	towlinev1.DistributionService_GetDistribution_FullMethodName:    viewers,
	towlinev1.DistributionService_ListDistributions_FullMethodName:  viewers,
	towlinev1.DistributionService_WatchDistributions_FullMethodName: viewers,
	towlinev1.DistributionService_ListRevisions_FullMethodName:      viewers,
	towlinev1.DistributionService_ListDeliveries_FullMethodName:     viewers,
	towlinev1.DistributionService_WatchDeliveries_FullMethodName:    viewers,
	towlinev1.DistributionService_ListObjects_FullMethodName:        viewers,
	towlinev1.DistributionService_DiffRevisions_FullMethodName:      viewers,
	towlinev1.DistributionService_DiffDistribution_FullMethodName:   viewers,
	towlinev1.DistributionService_RenderDistribution_FullMethodName: viewers,
	towlinev1.DistributionService_UploadManifests_FullMethodName:    viewers, // For those two.
	towlinev1.DistributionService_ApplyDistribution_FullMethodName:  editors,

	towlinev1.DistributionService_DeleteDistribution_FullMethodName: editors,

	towlinev1.RolloutService_GetRollout_FullMethodName:     viewers,
	towlinev1.RolloutService_WatchRollout_FullMethodName:   viewers,
	towlinev1.RolloutService_PauseRollout_FullMethodName:   editors,
	towlinev1.RolloutService_ResumeRollout_FullMethodName:  editors,
	towlinev1.RolloutService_PromoteRollout_FullMethodName: editors,
	towlinev1.RolloutService_UndoRollout_FullMethodName:    editors,

	towlinev1.AccessService_GetHub_FullMethodName:              viewers,
	towlinev1.AccessService_CreateDashboardLink_FullMethodName: viewers,
	towlinev1.AccessService_CreateJoinToken_FullMethodName:     admins,
	towlinev1.AccessService_CreateJoinManifest_FullMethodName:  admins,
	towlinev1.AccessService_ListJoinTokens_FullMethodName:      admins,
	towlinev1.AccessService_DeleteJoinToken_FullMethodName:     admins,
	towlinev1.AccessService_CreateUser_FullMethodName:          admins,
	towlinev1.AccessService_ListUsers_FullMethodName:           admins,
	towlinev1.AccessService_UpdateUser_FullMethodName:          admins,
	towlinev1.AccessService_DeleteUser_FullMethodName:          admins,
	towlinev1.AccessService_CreateUserToken_FullMethodName:     admins,
	towlinev1.AccessService_ListUserTokens_FullMethodName:      admins,
	towlinev1.AccessService_DeleteUserToken_FullMethodName:     admins,
	towlinev1.AccessService_ListAuditRecords_FullMethodName:    admins,

	towlinev1.QueryService_Query_FullMethodName: viewers, // Each cluster's RBAC decides the rest.

	towlinev1.EventService_ListEvents_FullMethodName:  viewers,
	towlinev1.EventService_WatchEvents_FullMethodName: viewers,
}
