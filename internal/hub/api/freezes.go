package api

import (
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
)

type freezeService struct {
	towlinev1.UnimplementedFreezeServiceServer
	Config
}

func (s *freezeService) CreateFreeze(ctx context.Context, req *towlinev1.CreateFreezeRequest) (*towlinev1.CreateFreezeResponse, error) {
	return s.Freezes.Create(ctx, auth.User(ctx), req, s.Distributions.CheckPin)
}

func (s *freezeService) GetFreeze(ctx context.Context, req *towlinev1.GetFreezeRequest) (*towlinev1.Freeze, error) {
	return s.Freezes.Get(ctx, auth.User(ctx), req.GetName())
}

func (s *freezeService) ListFreezes(ctx context.Context, req *towlinev1.ListFreezesRequest) (*towlinev1.ListFreezesResponse, error) {
	at, err := cursorOf(req)
	if err != nil {
		return nil, err
	}
	page, next, err := fill(at, s.Freezes.List(ctx, auth.User(ctx), req, at.after), (*towlinev1.Freeze).GetName, nil)
	return &towlinev1.ListFreezesResponse{Freezes: page, NextPageToken: next}, err
}

func (s *freezeService) DeleteFreeze(ctx context.Context, req *towlinev1.DeleteFreezeRequest) (*towlinev1.DeleteFreezeResponse, error) {
	return s.Freezes.Delete(ctx, auth.User(ctx), req)
}
