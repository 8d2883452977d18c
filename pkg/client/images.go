package client

import (
	"context"
	"iter"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
)

// ListImages yields the images that clusters last reported as applied, from every page.
// A search also yields every entry in the state UNKNOWN. A hub that is too old for this gives the code Unimplemented.
func (c *Client) ListImages(ctx context.Context, req *towlinev1.ListImagesRequest) iter.Seq2[*towlinev1.Image, error] {
	return seq.Pages(ctx, c.Images.ListImages, req, (*towlinev1.ListImagesResponse).GetImages)
}
