package client

import (
	"context"
	"iter"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
)

// ListNotifiers yields notifiers from every page.
func (c *Client) ListNotifiers(ctx context.Context, req *towlinev1.ListNotifiersRequest) iter.Seq2[*towlinev1.Notifier, error] {
	return seq.Pages(ctx, c.Notifiers.ListNotifiers, req, (*towlinev1.ListNotifiersResponse).GetNotifiers)
}
