package api

import towlinev1 "github.com/towline-io/towline/gen/towline/v1"

type notifierService struct {
	towlinev1.UnimplementedNotifierServiceServer
	Config
}
