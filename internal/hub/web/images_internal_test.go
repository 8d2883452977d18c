package web

import (
	"context"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// queuedImages never gets its turn to read manifests.
type queuedImages struct{}

func (queuedImages) ListImages(
	ctx context.Context, _ *towlinev1.ListImagesRequest, _ ...grpc.CallOption,
) (*towlinev1.ListImagesResponse, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAClustersPageDoesNotWaitForItsImages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, err := (&Dashboard{images: queuedImages{}}).imagesOn(t.Context(), "oslo")
		if err != nil || !table.Unread {
			t.Errorf("got %+v and the error %v, want a table that says that it is unread", table, err)
		}
	})
}
