package hubtest

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

// ReadAll takes what a streaming method returns, and reads the stream to its end.
func ReadAll[T any](stream grpc.ServerStreamingClient[T], openErr error) (messages []*T, _ error) {
	if openErr != nil {
		return nil, openErr
	}
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return messages, nil
		}
		if err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
}

// Feed keeps what a watch sends while its test goes on.
type Feed[T any] struct {
	mu       sync.Mutex
	messages []*T
	err      error
}

// Follow takes what a watch method returns, and reads the stream until it ends. Call [Hub.Settle] before looking at the feed.
func Follow[T any](stream grpc.ServerStreamingClient[T], openErr error) *Feed[T] {
	feed := &Feed[T]{err: openErr}
	if openErr == nil {
		go feed.read(stream)
	}
	return feed
}

func (f *Feed[T]) read(stream grpc.ServerStreamingClient[T]) {
	for {
		message, err := stream.Recv()
		f.mu.Lock()
		if err != nil {
			f.err = err
			f.mu.Unlock()
			return
		}
		f.messages = append(f.messages, message)
		f.mu.Unlock()
	}
}

// Take returns the messages that have arrived since it was last called.
func (f *Feed[T]) Take() []*T {
	f.mu.Lock()
	defer f.mu.Unlock()
	messages := f.messages
	f.messages = nil
	return messages
}

// Err returns what has ended the watch, or nil while it is open.
func (f *Feed[T]) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

// CallEmpty sends one empty message to any kind of method, and returns how its first answer went.
func CallEmpty(ctx context.Context, conn *grpc.ClientConn, method string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	// An EOF says that the hub has answered already.
	if err := stream.SendMsg(&emptypb.Empty{}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := stream.CloseSend(); err != nil {
		return err
	}
	return stream.RecvMsg(&emptypb.Empty{})
}
