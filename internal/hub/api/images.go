package api

import towlinev1 "github.com/towline-io/towline/gen/towline/v1"

type imageService struct {
	towlinev1.UnimplementedImageServiceServer
	Config
}
