package client

import (
	"context"
	"iter"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
)

// ListClusters yields clusters from every page.
func (c *Client) ListClusters(ctx context.Context, req *towlinev1.ListClustersRequest) iter.Seq2[*towlinev1.Cluster, error] {
	return seq.Pages(ctx, c.Clusters.ListClusters, req, (*towlinev1.ListClustersResponse).GetClusters)
}

// ListNodes yields a cluster's nodes from every page.
func (c *Client) ListNodes(ctx context.Context, req *towlinev1.ListNodesRequest) iter.Seq2[*towlinev1.Node, error] {
	return seq.Pages(ctx, c.Clusters.ListNodes, req, (*towlinev1.ListNodesResponse).GetNodes)
}

// ListDistributions yields distributions from every page.
func (c *Client) ListDistributions(ctx context.Context, req *towlinev1.ListDistributionsRequest) iter.Seq2[*towlinev1.Distribution, error] {
	return seq.Pages(ctx, c.Distributions.ListDistributions, req, (*towlinev1.ListDistributionsResponse).GetDistributions)
}

// ListRevisions yields a distribution's revisions from every page, newest first.
func (c *Client) ListRevisions(ctx context.Context, req *towlinev1.ListRevisionsRequest) iter.Seq2[*towlinev1.Revision, error] {
	return seq.Pages(ctx, c.Distributions.ListRevisions, req, (*towlinev1.ListRevisionsResponse).GetRevisions)
}

// ListFailures yields the clusters on which a revision has failed, from every page.
func (c *Client) ListFailures(ctx context.Context, req *towlinev1.ListFailuresRequest) iter.Seq2[*towlinev1.Failure, error] {
	return seq.Pages(ctx, c.Distributions.ListFailures, req, (*towlinev1.ListFailuresResponse).GetFailures)
}

// ListDeliveries yields deliveries from every page.
func (c *Client) ListDeliveries(ctx context.Context, req *towlinev1.ListDeliveriesRequest) iter.Seq2[*towlinev1.Delivery, error] {
	return seq.Pages(ctx, c.Distributions.ListDeliveries, req, (*towlinev1.ListDeliveriesResponse).GetDeliveries)
}

// ListObjects yields a delivery's objects from every page.
func (c *Client) ListObjects(ctx context.Context, req *towlinev1.ListObjectsRequest) iter.Seq2[*towlinev1.ObjectStatus, error] {
	return seq.Pages(ctx, c.Distributions.ListObjects, req, (*towlinev1.ListObjectsResponse).GetObjects)
}

// ListSyncs yields syncs from every page.
func (c *Client) ListSyncs(ctx context.Context, req *towlinev1.ListSyncsRequest) iter.Seq2[*towlinev1.Sync, error] {
	return seq.Pages(ctx, c.Syncs.ListSyncs, req, (*towlinev1.ListSyncsResponse).GetSyncs)
}

// ListFreezes yields the freezes and pins that have not ended, from every page.
func (c *Client) ListFreezes(ctx context.Context, req *towlinev1.ListFreezesRequest) iter.Seq2[*towlinev1.Freeze, error] {
	return seq.Pages(ctx, c.Freezes.ListFreezes, req, (*towlinev1.ListFreezesResponse).GetFreezes)
}

// ListEvents yields events from every page, newest first.
func (c *Client) ListEvents(ctx context.Context, req *towlinev1.ListEventsRequest) iter.Seq2[*towlinev1.Event, error] {
	return seq.Pages(ctx, c.Events.ListEvents, req, (*towlinev1.ListEventsResponse).GetEvents)
}

// ListJoinTokens yields join tokens from every page.
func (c *Client) ListJoinTokens(ctx context.Context, req *towlinev1.ListJoinTokensRequest) iter.Seq2[*towlinev1.JoinToken, error] {
	return seq.Pages(ctx, c.Access.ListJoinTokens, req, (*towlinev1.ListJoinTokensResponse).GetJoinTokens)
}

// ListUsers yields users from every page.
func (c *Client) ListUsers(ctx context.Context, req *towlinev1.ListUsersRequest) iter.Seq2[*towlinev1.User, error] {
	return seq.Pages(ctx, c.Access.ListUsers, req, (*towlinev1.ListUsersResponse).GetUsers)
}

// ListGrants yields grants from every page.
func (c *Client) ListGrants(ctx context.Context, req *towlinev1.ListGrantsRequest) iter.Seq2[*towlinev1.Grant, error] {
	return seq.Pages(ctx, c.Grants.ListGrants, req, (*towlinev1.ListGrantsResponse).GetGrants)
}

// ListUserTokens yields users' tokens from every page.
func (c *Client) ListUserTokens(ctx context.Context, req *towlinev1.ListUserTokensRequest) iter.Seq2[*towlinev1.UserToken, error] {
	return seq.Pages(ctx, c.Access.ListUserTokens, req, (*towlinev1.ListUserTokensResponse).GetUserTokens)
}

// ListAuditRecords yields audit records from every page, newest first. Set All for the whole trail.
func (c *Client) ListAuditRecords(ctx context.Context, req *towlinev1.ListAuditRecordsRequest) iter.Seq2[*towlinev1.AuditRecord, error] {
	return seq.Pages(ctx, c.Access.ListAuditRecords, req, (*towlinev1.ListAuditRecordsResponse).GetAuditRecords)
}
