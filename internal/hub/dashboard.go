package hub

import (
	"context"
	"net"

	grpcauth "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/towline-io/towline/internal/hub/api"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/web"
)

// dashboardBuffer holds a page of a list.
const dashboardBuffer = 256 << 10

// newDashboard returns the dashboard, and the function that serves it its API until ctx ends. That is the
// public one, under the same policy, over a connection in memory: it alone takes a session for a token.
func (h *hub) newDashboard(ctx context.Context, config api.Config, guard auth.Guard) (_ *web.Dashboard, serve func() error, _ error) {
	log, sessions := h.log.Named("dashboard"), guard
	sessions.Sessions = true
	authorize, onPanic := authorizer(sessions), recoverer(log)
	server := grpc.NewServer(
		grpc.WaitForHandlers(true),
		grpc.ChainUnaryInterceptor(
			logging.UnaryServerInterceptor(callLogger(log), logOptions...), recovery.UnaryServerInterceptor(onPanic), grpcauth.UnaryServerInterceptor(authorize), checkCalls,
		),
		grpc.ChainStreamInterceptor(recovery.StreamServerInterceptor(onPanic), grpcauth.StreamServerInterceptor(authorize), boundStreams(ctx, h.member, sessions)),
	)
	api.Register(server, config)
	listener := bufconn.Listen(dashboardBuffer)
	conn, err := grpc.NewClient("passthrough:///hub", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	if err != nil {
		return nil, nil, err
	}
	dashboard := web.New(web.Config{API: conn, Guard: guard, Fleet: h.fleet, Stopping: ctx.Done(), Explain: asStatus, Log: log})
	return dashboard, func() error {
		defer h.fleet.Store.Subscribe(dashboard.Notify)()
		defer func() { _ = conn.Close() }()
		return serveGRPC(ctx, server, listener)
	}, nil
}
