package tunnel

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// Hop returns a connection that another process has made, and passes on with [ServeHop]. open starts the
// stream to it. ctx bounds only the wait for its answer.
func Hop(ctx context.Context, open func(context.Context, ...grpc.CallOption) (agentv1.AgentService_TunnelClient, error)) (*Conn, error) {
	c := newConn(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { c.cut(nil) })
	stream, err := open(c.ctx, grpc.ForceCodecV2(Codec))
	if err == nil {
		err = readAnswer(stream)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		c.cut(nil)
		return nil, err
	}
	c.stream = stream
	go func() { // It ends with the connection.
		defer c.cut(nil)
		select {
		case <-c.closed:
		case <-c.ctx.Done():
			return
		}
		if !c.aborted {
			defer time.AfterFunc(lingerTimeout, func() { c.cut(nil) }).Stop()
			c.closeClientSide(stream)
		}
	}()
	return c, nil
}

// readAnswer reads the first frame of a stream, and returns its refusal if it has one.
func readAnswer(stream Stream) error {
	var first frame
	if err := stream.RecvMsg(&first); err != nil {
		return err
	}
	return refusalOf(first.control.GetAnswer())
}

// ServeHop is the handler of a stream from [Hop]. It joins that to a connection, or tells it why there is
// none, and returns when it is over.
func ServeHop(ctx context.Context, stream Stream, far *Conn, dialErr error) error {
	answer := &agentv1.DialAnswer{}
	if refused, ok := errors.AsType[*RefusedError](dialErr); ok {
		answer.Refusal, answer.Message = refused.Refusal, refused.Message
	} else if dialErr != nil {
		return dialErr
	}
	err := stream.SendMsg(&agentv1.TunnelFrame{Frame: &agentv1.TunnelFrame_Answer{Answer: answer}})
	if far == nil {
		return err
	}
	near := newConn(ctx)
	near.stream = stream
	defer near.cut(nil)
	// Only this handler's return interrupts the splice's calls on the stream, and the splice then ends far.
	go Splice(context.WithoutCancel(ctx), near, far)
	near.waitUntilOver()
	return err
}
