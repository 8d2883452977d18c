// Package rpcerr makes and reads gRPC errors that carry a typed reason.
package rpcerr

import (
	"fmt"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/text"
)

const (
	domain       = "towline.io"
	reasonPrefix = "ERROR_REASON_"

	// maxMessage keeps an error that quotes bad input small enough for a gRPC trailer.
	maxMessage = 2 << 10
)

// New returns an error with a code and a reason.
func New(code codes.Code, reason towlinev1.ErrorReason, format string, args ...any) error {
	return WithDetails(code, fmt.Sprintf(format, args...), Info(reason))
}

// Invalid returns an INVALID_ARGUMENT error that names the request's field in a detail.
func Invalid(field, format string, args ...any) error {
	message := clean(fmt.Sprintf(format, args...))
	return WithDetails(codes.InvalidArgument, message, &errdetails.BadRequest{
		FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: field, Description: message}},
	})
}

// NotFound returns a NOT_FOUND error that may quote the request.
func NotFound(format string, args ...any) error {
	return status.Error(codes.NotFound, clean(fmt.Sprintf(format, args...)))
}

// clean makes a message safe to quote a request in, even one with a token where a name should be.
func clean(message string) string { return text.Clip(token.Redact(message), maxMessage) }

// Info returns the detail that carries a reason.
func Info(reason towlinev1.ErrorReason) *errdetails.ErrorInfo {
	return &errdetails.ErrorInfo{Domain: domain, Reason: strings.TrimPrefix(reason.String(), reasonPrefix)}
}

// WithDetails returns an error with any details.
func WithDetails(code codes.Code, message string, details ...protoadapt.MessageV1) error {
	plain := status.New(code, clean(message))
	detailed, err := plain.WithDetails(details...)
	if err != nil {
		return plain.Err()
	}
	return detailed.Err()
}

// Reason returns the reason that err carries, or ERROR_REASON_UNSPECIFIED.
func Reason(err error) towlinev1.ErrorReason {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == domain {
			return towlinev1.ErrorReason(towlinev1.ErrorReason_value[reasonPrefix+info.GetReason()])
		}
	}
	return towlinev1.ErrorReason_ERROR_REASON_UNSPECIFIED
}

// TokenInvalid refuses a caller for their token.
func TokenInvalid(format string, args ...any) error {
	return New(codes.Unauthenticated, towlinev1.ErrorReason_ERROR_REASON_TOKEN_INVALID, format, args...)
}
