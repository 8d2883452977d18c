package main

import (
	"context"
	"fmt"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// fleetImages times lists of a fleet's images.
func fleetImages(ctx context.Context, l *lab) error {
	s, err := l.simulate(ctx, l.clusters, 0)
	if err != nil {
		return err
	}
	defer s.close()
	for _, list := range []struct {
		name string
		req  *towlinev1.ListImagesRequest
		want int
	}{
		{"an image that nobody runs", &towlinev1.ListImagesRequest{Image: "nginx"}, 0},
		{"an image that every cluster runs", &towlinev1.ListImagesRequest{Image: "app-7:"}, l.clusters},
		{"the same, with a selector", &towlinev1.ListImagesRequest{Image: "app-7:", ClusterSelector: "env=prod"}, l.clusters},
		{"every image", &towlinev1.ListImagesRequest{}, l.clusters * distributionsEach},
	} {
		list.req.PageSize = 1000
		took, err := medianTime(ctx, func() error { return s.expectImages(ctx, list.req, list.want) })
		if err != nil {
			return fmt.Errorf("%s: %w", list.name, err)
		}
		l.figure(list.name, "%d entries in %d ms", list.want, took.Milliseconds())
	}
	peak, err := s.hubs[0].Memory("VmHWM")
	if err != nil {
		return err
	}
	l.atMost("memory while images are listed, MiB", peak, 1024)
	return nil
}

func (s *simulation) expectImages(ctx context.Context, req *towlinev1.ListImagesRequest, want int) error {
	count := 0
	for _, err := range s.api.ListImages(ctx, req) {
		if err != nil {
			return err
		}
		count++
	}
	return expect("images", count, want)
}
