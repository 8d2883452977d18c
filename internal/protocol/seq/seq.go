// Package seq reads the API's paged lists and its streams as iterators.
package seq

import (
	"context"
	"errors"
	"io"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Pages yields the items of every page of a List method. It stops after an error.
func Pages[Req proto.Message, Resp interface{ GetNextPageToken() string }, T any](
	ctx context.Context, list func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req, items func(Resp) []T,
) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		message := req.ProtoReflect().New()
		next, _ := message.Interface().(Req)
		proto.Merge(next, req)
		for {
			resp, err := list(ctx, next)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range items(resp) {
				if !yield(item, nil) {
					return
				}
			}
			if resp.GetNextPageToken() == "" {
				return
			}
			message.Set(message.Descriptor().Fields().ByName("page_token"), protoreflect.ValueOfString(resp.GetNextPageToken()))
		}
	}
}

// Messages yields what a stream sends until it ends. It stops after an error.
func Messages[T any](ctx context.Context, open func(context.Context) (grpc.ServerStreamingClient[T], error)) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := open(ctx)
		if err != nil {
			yieldUnlessEOF(yield, err)
			return
		}
		for {
			message, err := stream.Recv()
			if err != nil {
				yieldUnlessEOF(yield, err)
				return
			}
			if !yield(message, nil) {
				return
			}
		}
	}
}

func yieldUnlessEOF[T any](yield func(*T, error) bool, err error) {
	if !errors.Is(err, io.EOF) {
		yield(nil, err)
	}
}

// Collect returns the first limit items, or for zero all of them.
func Collect[T any](items iter.Seq2[T, error], limit int) (all []T, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
		if len(all) == limit {
			break
		}
	}
	return all, nil
}
