package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
)

const (
	// maxInline leaves room for the rest of a request within gRPC's 4 MiB.
	maxInline = 2 << 20
	pieceSize = 512 << 10
)

// Apply is Distributions.ApplyDistribution for manifests of any size: it uploads the files first if
// they would not fit in one message.
func (c *Client) Apply(ctx context.Context, req *towlinev1.ApplyDistributionRequest) (*towlinev1.ApplyDistributionResponse, error) {
	req, err := c.fit(ctx, req)
	if err != nil {
		return nil, err
	}
	return c.Distributions.ApplyDistribution(ctx, req)
}

// Diff yields the parts of Distributions.DiffDistribution, for manifests of any size.
func (c *Client) Diff(ctx context.Context, req *towlinev1.ApplyDistributionRequest) iter.Seq2[*towlinev1.DiffDistributionResponse, error] {
	return seq.Messages(ctx, func(ctx context.Context) (towlinev1.DistributionService_DiffDistributionClient, error) {
		req, err := c.fit(ctx, req)
		if err != nil {
			return nil, err
		}
		return c.Distributions.DiffDistribution(ctx, &towlinev1.DiffDistributionRequest{Apply: req})
	})
}

// DiffRevisions yields the parts of Distributions.DiffRevisions.
func (c *Client) DiffRevisions(ctx context.Context, req *towlinev1.DiffRevisionsRequest) iter.Seq2[*towlinev1.DiffDistributionResponse, error] {
	return seq.Messages(ctx, func(ctx context.Context) (towlinev1.DistributionService_DiffRevisionsClient, error) {
		return c.Distributions.DiffRevisions(ctx, req)
	})
}

// Render yields the parts of Distributions.RenderDistribution, for manifests of any size.
func (c *Client) Render(ctx context.Context, req *towlinev1.RenderDistributionRequest) iter.Seq2[*towlinev1.RenderDistributionResponse, error] {
	return seq.Messages(ctx, func(ctx context.Context) (towlinev1.DistributionService_RenderDistributionClient, error) {
		if req.GetApply() == nil {
			return c.Distributions.RenderDistribution(ctx, req)
		}
		apply, err := c.fit(ctx, req.GetApply())
		if err != nil {
			return nil, err
		}
		return c.Distributions.RenderDistribution(ctx, &towlinev1.RenderDistributionRequest{
			Cluster: req.GetCluster(), Distribution: &towlinev1.RenderDistributionRequest_Apply{Apply: apply},
		})
	})
}

// fit returns a request that fits in one message, once it has uploaded the largest sets of files.
func (c *Client) fit(ctx context.Context, req *towlinev1.ApplyDistributionRequest) (*towlinev1.ApplyDistributionRequest, error) {
	if proto.Size(req) <= maxInline {
		return req, nil
	}
	req = proto.CloneOf(req)
	sets := []*towlinev1.Manifests{req.GetManifests()}
	for _, override := range req.GetOverrides() {
		sets = append(sets, override.GetManifests())
	}
	slices.SortFunc(sets, func(a, b *towlinev1.Manifests) int { return proto.Size(b) - proto.Size(a) })
	for _, set := range sets {
		if len(set.GetFiles()) > 0 && proto.Size(req) > maxInline {
			id, err := c.upload(ctx, set.GetFiles())
			if err != nil {
				return nil, err
			}
			set.Files, set.UploadId = nil, id
		}
	}
	return req, nil
}

func (c *Client) upload(ctx context.Context, files []*towlinev1.ManifestFile) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Distributions.UploadManifests(ctx)
	if err != nil {
		return "", err
	}
	for i := 0; i < len(files) && err == nil; i++ {
		name, data := files[i].GetName(), files[i].GetData()
		if name == "" {
			name = "(unnamed)" // A name is what starts a file.
		}
		if text := files[i].GetText(); text != "" {
			data = []byte(text)
		}
		for ; len(data) > 0 && err == nil; name = "" {
			size := min(len(data), pieceSize)
			err = stream.Send(&towlinev1.UploadManifestsRequest{Name: name, Data: data[:size]})
			data = data[size:]
		}
	}
	// EOF says that the hub has answered already, and the answer has the reason.
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	resp, err := stream.CloseAndRecv()
	return resp.GetUploadId(), err
}
