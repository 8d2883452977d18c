package client

import (
	"context"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// pages yields the items of every page of a List method. It stops after an error.
func pages[Req proto.Message, Resp interface{ GetNextPageToken() string }, T any](
	ctx context.Context, list func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req, items func(Resp) []T,
) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		message := req.ProtoReflect().New()
		next, _ := message.Interface().(Req)
		proto.Merge(next, req)
		for {
			resp, err := list(ctx, next)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range items(resp) {
				if !yield(item, nil) {
					return
				}
			}
			if resp.GetNextPageToken() == "" {
				return
			}
			message.Set(message.Descriptor().Fields().ByName("page_token"), protoreflect.ValueOfString(resp.GetNextPageToken()))
		}
	}
}

// ListClusters yields clusters from every page.
func (c *Client) ListClusters(ctx context.Context, req *towlinev1.ListClustersRequest) iter.Seq2[*towlinev1.Cluster, error] {
	return pages(ctx, c.Clusters.ListClusters, req, (*towlinev1.ListClustersResponse).GetClusters)
}

// ListNodes yields a cluster's nodes from every page.
func (c *Client) ListNodes(ctx context.Context, req *towlinev1.ListNodesRequest) iter.Seq2[*towlinev1.Node, error] {
	return pages(ctx, c.Clusters.ListNodes, req, (*towlinev1.ListNodesResponse).GetNodes)
}

// ListDistributions yields distributions from every page.
func (c *Client) ListDistributions(ctx context.Context, req *towlinev1.ListDistributionsRequest) iter.Seq2[*towlinev1.Distribution, error] {
	return pages(ctx, c.Distributions.ListDistributions, req, (*towlinev1.ListDistributionsResponse).GetDistributions)
}

// ListRevisions yields a distribution's revisions from every page, newest first.
func (c *Client) ListRevisions(ctx context.Context, req *towlinev1.ListRevisionsRequest) iter.Seq2[*towlinev1.Revision, error] {
	return pages(ctx, c.Distributions.ListRevisions, req, (*towlinev1.ListRevisionsResponse).GetRevisions)
}

// ListDeliveries yields deliveries from every page.
func (c *Client) ListDeliveries(ctx context.Context, req *towlinev1.ListDeliveriesRequest) iter.Seq2[*towlinev1.Delivery, error] {
	return pages(ctx, c.Distributions.ListDeliveries, req, (*towlinev1.ListDeliveriesResponse).GetDeliveries)
}

// ListObjects yields a delivery's objects from every page.
func (c *Client) ListObjects(ctx context.Context, req *towlinev1.ListObjectsRequest) iter.Seq2[*towlinev1.ObjectStatus, error] {
	return pages(ctx, c.Distributions.ListObjects, req, (*towlinev1.ListObjectsResponse).GetObjects)
}

// ListEvents yields events from every page, newest first.
func (c *Client) ListEvents(ctx context.Context, req *towlinev1.ListEventsRequest) iter.Seq2[*towlinev1.Event, error] {
	return pages(ctx, c.Events.ListEvents, req, (*towlinev1.ListEventsResponse).GetEvents)
}

// ListJoinTokens yields join tokens from every page.
func (c *Client) ListJoinTokens(ctx context.Context, req *towlinev1.ListJoinTokensRequest) iter.Seq2[*towlinev1.JoinToken, error] {
	return pages(ctx, c.Access.ListJoinTokens, req, (*towlinev1.ListJoinTokensResponse).GetJoinTokens)
}

// ListUsers yields users from every page.
func (c *Client) ListUsers(ctx context.Context, req *towlinev1.ListUsersRequest) iter.Seq2[*towlinev1.User, error] {
	return pages(ctx, c.Access.ListUsers, req, (*towlinev1.ListUsersResponse).GetUsers)
}

// ListUserTokens yields users' tokens from every page.
func (c *Client) ListUserTokens(ctx context.Context, req *towlinev1.ListUserTokensRequest) iter.Seq2[*towlinev1.UserToken, error] {
	return pages(ctx, c.Access.ListUserTokens, req, (*towlinev1.ListUserTokensResponse).GetUserTokens)
}

// ListAuditRecords yields audit records from every page, newest first.
func (c *Client) ListAuditRecords(ctx context.Context, req *towlinev1.ListAuditRecordsRequest) iter.Seq2[*towlinev1.AuditRecord, error] {
	return pages(ctx, c.Access.ListAuditRecords, req, (*towlinev1.ListAuditRecordsResponse).GetAuditRecords)
}
