package client

import (
	"context"
	"iter"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
)

// Query yields the parts of Queries.Query as they arrive: one resource across the fleet. A cluster that
// does not answer is no error here. Its end says so.
func (c *Client) Query(ctx context.Context, req *towlinev1.QueryRequest) iter.Seq2[*towlinev1.QueryResponse, error] {
	return seq.Messages(ctx, func(ctx context.Context) (towlinev1.QueryService_QueryClient, error) {
		return c.Queries.Query(ctx, req)
	})
}
