package tunnel

import (
	"context"
	"io"

	"google.golang.org/grpc"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// Call is a Dial that has reached its peer, which must accept or refuse it. The peer also ends the
// call's context if a Hangup follows.
type Call struct {
	Dial *agentv1.Dial
	// Client is how to reach the dialer.
	Client agentv1.AgentServiceClient
}

func (c Call) answer(ctx context.Context, refusal agentv1.DialRefusal, message string) (grpc.ClientStream, error) {
	stream, err := c.Client.Tunnel(ctx, grpc.ForceCodecV2(Codec))
	if err != nil {
		return nil, err
	}
	return stream, stream.Send(&agentv1.TunnelFrame{Frame: &agentv1.TunnelFrame_Answer{
		Answer: &agentv1.DialAnswer{Id: c.Dial.GetId(), Refusal: refusal, Message: message},
	}})
}

// Refuse tells the dialer why there is no connection.
func (c Call) Refuse(ctx context.Context, refusal agentv1.DialRefusal, message string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.answer(ctx, refusal, message)
	if err == nil {
		err = stream.RecvMsg(&frame{}) // To cancel before the dialer has read the answer would lose it.
	}
	if err == io.EOF { //nolint:errorlint // gRPC returns it as it is.
		return nil
	}
	return err
}

// Accept makes the connection and calls use, which must close it or hand it on. It returns when the
// connection is over, which the end of ctx brings about.
func (c Call) Accept(ctx context.Context, use func(*Conn)) error {
	conn := newConn(ctx)
	defer conn.cut(nil)
	stream, err := c.answer(conn.ctx, agentv1.DialRefusal_DIAL_REFUSAL_UNSPECIFIED, "")
	if err != nil {
		return err
	}
	conn.stream = stream
	use(conn)

	select {
	case <-conn.closed:
		conn.closeClientSide(stream)
	case <-conn.ctx.Done():
	}
	return nil
}

// closeClientSide ends the client's side of a connection that is closed. A cancellation would overtake the last
// bytes, so it is left to the server to end the stream.
func (c *Conn) closeClientSide(stream grpc.ClientStream) {
	c.finish()
	_ = stream.CloseSend()
	<-c.ctx.Done()
}
