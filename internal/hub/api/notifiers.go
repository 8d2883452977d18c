package api

import (
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

type notifierService struct {
	towlinev1.UnimplementedNotifierServiceServer
	Config
}

func (s *notifierService) CreateNotifier(
	ctx context.Context, req *towlinev1.CreateNotifierRequest,
) (*towlinev1.CreateNotifierResponse, error) {
	return s.Notifiers.Create(ctx, caller(ctx), req)
}

func (s *notifierService) ListNotifiers(
	ctx context.Context, req *towlinev1.ListNotifiersRequest,
) (*towlinev1.ListNotifiersResponse, error) {
	at, err := cursorOf(req)
	if err != nil {
		return nil, err
	}
	page, next, err := fill(at, s.Store.Notifiers(ctx, at.after), (*towlinev1.Notifier).GetName, nil)
	return &towlinev1.ListNotifiersResponse{Notifiers: page, NextPageToken: next}, err
}

func (s *notifierService) DeleteNotifier(
	ctx context.Context, req *towlinev1.DeleteNotifierRequest,
) (*towlinev1.DeleteNotifierResponse, error) {
	return &towlinev1.DeleteNotifierResponse{}, s.Notifiers.Delete(ctx, caller(ctx), req.GetName())
}

func (s *notifierService) TestNotifier(ctx context.Context, req *towlinev1.TestNotifierRequest) (*towlinev1.TestNotifierResponse, error) {
	return s.Notifiers.Test(ctx, caller(ctx), req.GetName())
}
