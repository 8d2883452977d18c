package api

import (
	"context"
	"errors"
	"regexp"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/images"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// maxImageSearch is more than any image's reference has.
const maxImageSearch = 1024

// partOfImage matches text with only the characters of a reference. Brackets are for a registry's IPv6 address.
var partOfImage = regexp.MustCompile(`^(\[[0-9A-Fa-f]*:[0-9A-Fa-f:]*\])?[\w./:@-]*$`)

type imageService struct {
	towlinev1.UnimplementedImageServiceServer
	Config
}

func (s *imageService) ListImages(ctx context.Context, req *towlinev1.ListImagesRequest) (*towlinev1.ListImagesResponse, error) {
	at, selector, err := cursorAndSelector(req, "cluster_selector", req.GetClusterSelector())
	if err != nil {
		return nil, err
	}
	after, err := imageAt(at)
	if err != nil {
		return nil, err
	}
	if err := checkImageSearch(req.GetImage()); err != nil {
		return nil, err
	}
	if err := s.checkCluster(ctx, req.GetCluster()); err != nil {
		return nil, err
	}
	if err := s.checkDistribution(ctx, req.GetDistribution()); err != nil {
		return nil, err
	}
	found := s.Images.List(ctx, images.Query{
		Image:             req.GetImage(),
		Cluster:           req.GetCluster(),
		Distribution:      req.GetDistribution(),
		Selector:          selector,
		After:             after,
		User:              caller(ctx),
		Scope:             scope(ctx),
		SeesEveryDelivery: access.SeesEveryDelivery(auth.User(ctx)),
	})
	page, next, err := fill(at, found, imageKey, nil)
	return &towlinev1.ListImagesResponse{Images: page, NextPageToken: next, Scoped: scope(ctx).Confined()}, err
}

func imageKey(image *towlinev1.Image) string {
	return image.GetDistribution() + "/" + image.GetCluster() + "/" + image.GetImage()
}

// imageAt returns the entry that a cursor stands after, or nil at the start.
func imageAt(at cursor) (*towlinev1.Image, error) {
	if at.after == "" {
		return nil, nil
	}
	parts := strings.SplitN(at.after, "/", 3)
	if len(parts) != 3 || !request.IsName(parts[0]) || !request.IsName(parts[1]) {
		return nil, errPageToken
	}
	return &towlinev1.Image{Distribution: parts[0], Cluster: parts[1], Image: parts[2]}, nil
}

// checkImageSearch refuses text that no image has. An empty answer to it would read as "nobody runs that".
func checkImageSearch(text string) error {
	if len(text) > maxImageSearch {
		return rpcerr.Invalid("image", "the text to look for is over 1,024 bytes; give a part of one image's name, as in nginx:1.27")
	}
	if !partOfImage.MatchString(strings.TrimSpace(text)) || strings.Contains(text, "://") {
		return rpcerr.Invalid("image",
			"%.100q is in no image's name; give a part of one name, with no pattern, list or scheme, as in nginx or nginx:1.27", text)
	}
	return nil
}

// checkCluster refuses a name that is misspelt, for the same reason.
func (s *imageService) checkCluster(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	_, err := visibleCluster(ctx, s.Store, name)
	if errors.Is(err, store.ErrNotFound) {
		return rpcerr.NotFound("there is no cluster %.64q; `towline get clusters` lists them", name)
	}
	return err
}

// checkDistribution does so too. Clusters may still have a distribution that is gone, or that the caller cannot read.
func (s *imageService) checkDistribution(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	_, err := visibleDistribution(ctx, s.Store, name)
	if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	visible, err := deliveryFilter(ctx, s.Store, name)
	if err != nil {
		return err
	}
	for delivery, err := range s.Store.Deliveries(ctx, store.Pair{Distribution: name}, store.Pair{}) {
		if err != nil || visible(delivery) {
			return err
		}
	}
	return rpcerr.NotFound("there is no distribution %.64q; `towline get distributions` lists them", name)
}
