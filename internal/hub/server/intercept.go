package server

import (
	"context"
	"errors"
	"runtime/debug"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	grpcauth "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	grpcrecovery "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/links"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

func authorizer(guard auth.Guard) grpcauth.AuthFunc {
	return func(ctx context.Context) (context.Context, error) {
		authorized, err := guard.Authorize(ctx)
		return authorized, asStatus(ctx, err)
	}
}

func recoverer(log hclog.Logger) grpcrecovery.Option {
	return grpcrecovery.WithRecoveryHandler(func(cause any) error {
		log.Error("handler panicked", "cause", cause, "stack", string(debug.Stack()))
		return status.Error(codes.Internal, "the hub hit a bug; its log has the details")
	})
}

// checkKnown refuses a user's request with fields that this hub does not know. To ignore them would
// be to do something other than what a newer client asked for.
func checkKnown(ctx context.Context, req any) error {
	if message, ok := req.(proto.Message); ok && auth.User(ctx) != nil && protocol.DiscardUnknown(message) {
		return status.Error(codes.InvalidArgument, "the request has settings that this hub does not know; upgrade the hub")
	}
	return nil
}

// checkedStream is a user's stream.
type checkedStream struct{ grpc.ServerStream }

func (s checkedStream) RecvMsg(req any) error {
	if err := s.ServerStream.RecvMsg(req); err != nil {
		return err
	}
	return checkKnown(s.Context(), req)
}

func checkCalls(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if err := checkKnown(ctx, req); err != nil {
		return nil, err
	}
	resp, err := handler(ctx, req)
	return resp, asStatus(ctx, err)
}

// boundStreams ends a stream when the hub stops, when the replica's lease ends, or when its caller's token is no longer good.
func boundStreams(serving context.Context, guard auth.Guard) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		lease := guard.Replica.Lease()
		if lease.Err() != nil {
			return request.ErrNoLease
		}
		ctx, release := guard.WhileValid(stream.Context())
		defer release()
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		forgetServing := context.AfterFunc(serving, func() { cancel(links.ErrStopping) })
		defer forgetServing()
		forgetLease := context.AfterFunc(lease.Context, func() { cancel(request.ErrNoLease) })
		defer forgetLease()

		if auth.User(ctx) != nil {
			stream = checkedStream{stream}
		}
		bounded := middleware.WrapServerStream(stream)
		bounded.WrappedContext = ctx
		return asStatus(ctx, handler(server, bounded))
	}
}

// asStatus gives a status to a handler's error that has none.
func asStatus(ctx context.Context, err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	if cause := context.Cause(ctx); cause != nil {
		if _, isStatus := status.FromError(cause); isStatus {
			return cause
		}
		if !store.Transient(cause) {
			return status.FromContextError(ctx.Err()).Err()
		}
		err = cause
	}
	return databaseStatus(err)
}

// databaseStatus keeps the database's own words for the log, since the caller may be anyone.
func databaseStatus(err error) error {
	switch {
	case errors.Is(err, store.ErrFull):
		return rpcerr.New(codes.ResourceExhausted, towlinev1.ErrorReason_ERROR_REASON_DISK_FULL,
			"%v, so nothing was changed; make room there, and try again", store.ErrFull)
	case errors.Is(err, store.ErrUncertain):
		return rpcerr.New(codes.Unavailable, towlinev1.ErrorReason_ERROR_REASON_DATABASE_UNAVAILABLE,
			"%v, and %v; look, or try again", store.ErrUnavailable, store.ErrUncertain)
	case errors.Is(err, store.ErrUnavailable):
		return rpcerr.New(codes.Unavailable, towlinev1.ErrorReason_ERROR_REASON_DATABASE_UNAVAILABLE,
			"%v; try again shortly", store.ErrUnavailable)
	case errors.Is(err, context.Canceled):
		return status.FromContextError(err).Err()
	}
	return status.Errorf(codes.Internal, "the hub failed: %v", err)
}

var logOptions = []logging.Option{logging.WithLogOnEvents(logging.FinishCall), logging.WithLevels(levelOf)}

// levelOf logs the hub's own failures as errors and refusals of access as warnings.
func levelOf(code codes.Code) logging.Level {
	switch code {
	case codes.Internal, codes.Unknown, codes.DataLoss:
		return logging.LevelError
	case codes.Unauthenticated, codes.PermissionDenied:
		return logging.LevelWarn
	default:
		return logging.LevelDebug
	}
}

func callLogger(log hclog.Logger) logging.Logger {
	levels := map[logging.Level]hclog.Level{
		logging.LevelDebug: hclog.Debug,
		logging.LevelInfo:  hclog.Info,
		logging.LevelWarn:  hclog.Warn,
		logging.LevelError: hclog.Error,
	}
	return logging.LoggerFunc(func(_ context.Context, level logging.Level, message string, fields ...any) {
		log.Log(levels[level], message, fields...)
	})
}
