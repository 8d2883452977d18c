package fleet

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/token"
)

// CheckToken refuses a join token as Enroll would, and changes nothing.
func (f *Fleet) CheckToken(ctx context.Context, req *agentv1.CheckTokenRequest) (*agentv1.CheckResponse, error) {
	presented, err := token.ParseJoin(req.GetToken())
	if err != nil {
		return nil, rpcerr.TokenInvalid("%v", err)
	}
	grant, err := findGrant(ctx, f.Store.ForAgents, presented, f.Now())
	if err != nil {
		return nil, err
	}
	resp := &agentv1.CheckResponse{Time: timestamppb.New(f.Now()), Cluster: cmp.Or(req.GetName(), grant.GetCluster()), Pending: grant.GetRequireApproval()}
	if resp.GetCluster() == "" {
		return resp, nil
	}
	if err := checkGranted(grant.JoinToken, resp.GetCluster()); err != nil {
		return nil, err
	}
	cluster, err := f.Store.ForAgents.Cluster(ctx, resp.GetCluster())
	found, err := exists(err)
	if found && cluster.Key != nil && !grant.GetReplace() {
		err = nameInUse(resp.GetCluster())
	}
	return resp, err
}

// CheckKey refuses an agent that could open no link, and changes nothing.
func (f *Fleet) CheckKey(ctx context.Context, agent Agent) (*agentv1.CheckResponse, error) {
	cluster, err := recognise(ctx, f.Store.ForAgents, agent)
	if rpcerr.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_KEY_REVOKED && !f.Now().After(agent.Certificate.NotAfter) {
		cluster, err = f.wouldRecord(ctx, agent, err)
	}
	if err != nil {
		return nil, err
	}
	return &agentv1.CheckResponse{
		Time: timestamppb.New(f.Now()), Cluster: cluster.GetName(), Pending: cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_PENDING,
	}, f.checkGrace(certifiedUntil(agent, cluster))
}

// wouldRecord returns the cluster that a link would give an agent that the hub does not know, or else unknown.
func (f *Fleet) wouldRecord(ctx context.Context, agent Agent, unknown error) (*store.Cluster, error) {
	revoked, revokedErr := f.Store.ForAgents.KeyRevoked(ctx, agent.Key())
	cluster, err := f.Store.ForAgents.Cluster(ctx, agent.Cluster)
	if found, err := exists(err); revokedErr != nil || err != nil || revoked || found && cluster.Key != nil {
		return nil, cmp.Or(revokedErr, err, unknown)
	}
	return &store.Cluster{Cluster: &towlinev1.Cluster{Name: agent.Cluster, Mode: towlinev1.ClusterMode_CLUSTER_MODE_PENDING}}, nil
}
