package api

import towlinev1 "github.com/towline-io/towline/gen/towline/v1"

type freezeService struct {
	towlinev1.UnimplementedFreezeServiceServer
	Config
}
