package client

import (
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

const (
	// maxInline leaves room for the rest of a request within gRPC's 4 MiB.
	maxInline = 2 << 20
	pieceSize = 512 << 10
)

// Apply is Distributions.ApplyDistribution for manifests of any size: it uploads the files first if
// they would not fit in one message.
func (c *Client) Apply(ctx context.Context, req *towlinev1.ApplyDistributionRequest) (*towlinev1.ApplyDistributionResponse, error) {
	if proto.Size(req.GetManifests()) > maxInline {
		id, err := c.upload(ctx, req.GetManifests().GetFiles())
		if err != nil {
			return nil, err
		}
		req = proto.CloneOf(req)
		req.Manifests = &towlinev1.Manifests{UploadId: id}
	}
	return c.Distributions.ApplyDistribution(ctx, req)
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
