package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/nettest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/transport/socket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const window = 256 << 10

// rig is a real gRPC server and client on loopback, with a dialer between them.
type rig struct {
	agentv1.UnimplementedAgentServiceServer
	dialer *Dialer
	client agentv1.AgentServiceClient
	// calls has what the dialer has asked for, and lose ends the dialer's peer.
	calls chan Call
	lose  func()

	ctx     context.Context
	running sync.WaitGroup
	stop    func()
}

func (r *rig) Tunnel(stream agentv1.AgentService_TunnelServer) error {
	return r.dialer.Serve(stream.Context(), stream)
}

func newRig() (*rig, error) {
	ctx, cancel := context.WithCancel(context.Background())
	peer, lose := context.WithCancel(ctx)
	r := &rig{ctx: ctx, calls: make(chan Call, 1), lose: lose, stop: cancel}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient(listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(window))
	if err != nil {
		return nil, err
	}
	r.client = agentv1.NewAgentServiceClient(conn)
	r.dialer = NewDialer(peer, func(_ context.Context, message *agentv1.HubMessage) error {
		if dial := message.GetDial(); dial != nil {
			r.calls <- Call{dial, r.client}
		}
		return nil
	})
	server := grpc.NewServer(grpc.ForceServerCodecV2(Codec), grpc.StaticStreamWindowSize(window))
	agentv1.RegisterAgentServiceServer(server, r)
	r.running.Go(func() { _ = server.Serve(listener) })
	r.stop = func() { cancel(); _ = conn.Close(); server.Stop(); r.running.Wait() }
	return r, nil
}

func start(t *testing.T) *rig {
	t.Helper()
	r, err := newRig()
	must(t, err)
	t.Cleanup(r.stop)
	return r
}

// connect returns both ends of a new connection, the far one by way of a Listener.
func (r *rig) connect() (near, far *Conn, err error) {
	listener := NewListener()
	defer func() { _ = listener.Close() }()
	r.running.Go(func() { _ = (<-r.calls).Accept(r.ctx, func(conn *Conn) { listener.Hand(conn) }) })
	if near, err = r.dialer.Dial(r.ctx, ""); err != nil {
		return nil, nil, err
	}
	accepted, err := listener.Accept()
	far, _ = accepted.(*Conn)
	return near, far, err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: %v, want %v", what, err, want)
	}
}

// eitherWay runs a test with each end of a connection as a.
func eitherWay(t *testing.T, test func(t *testing.T, a, b *Conn)) {
	for _, name := range []string{"dialled", "accepted"} {
		t.Run(name, func(t *testing.T) {
			a, b, err := start(t).connect()
			must(t, err)
			if name == "accepted" {
				a, b = b, a
			}
			test(t, a, b)
		})
	}
}

func TestConn(t *testing.T) {
	for _, name := range []string{"dialled", "accepted"} {
		t.Run(name, func(t *testing.T) {
			nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
				r, err := newRig()
				if err != nil {
					return nil, nil, nil, err
				}
				a, b, err = r.connect()
				if name == "accepted" {
					a, b = b, a
				}
				return a, b, r.stop, err
			})
		})
	}
}

func readAll(t *testing.T, conn io.Reader, want string) {
	t.Helper()
	got, err := io.ReadAll(conn)
	must(t, err)
	if string(got) != want {
		t.Fatalf("read %d bytes, %.20q, want %d", len(got), got, len(want))
	}
}

func TestHalfClose(t *testing.T) {
	eitherWay(t, func(t *testing.T, a, b *Conn) {
		_, err := io.WriteString(a, "question")
		must(t, err)
		must(t, a.CloseWrite())
		_, err = io.WriteString(a, "more")
		is(t, "a write after CloseWrite", err, io.ErrClosedPipe)
		readAll(t, b, "question")
		_, err = io.WriteString(b, "answer")
		must(t, errors.Join(err, b.Close()))
		readAll(t, a, "answer")
	})
}

func TestAnAbortIsNoEOF(t *testing.T) {
	eitherWay(t, func(t *testing.T, a, b *Conn) {
		a.Abort()
		_, err := io.ReadAll(b)
		is(t, "a read", err, ErrReset)
	})
}

// fillUp writes until a write has to wait, and returns what went.
func fillUp(t *testing.T, conn net.Conn) string {
	t.Helper()
	data := strings.Repeat("0123456789", 4*window)
	must(t, conn.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
	n, err := io.WriteString(conn, data)
	is(t, "a write that nobody reads", err, os.ErrDeadlineExceeded)
	return data[:n]
}

func TestAStalledReaderHoldsItsWriterUpAndLosesNothing(t *testing.T) {
	eitherWay(t, func(t *testing.T, a, b *Conn) {
		sent := fillUp(t, a)
		if len(sent) > window+3*maxPayload {
			t.Errorf("%d bytes were taken, with a window of %d", len(sent), window)
		}
		must(t, a.Close())
		readAll(t, b, sent)
	})
}

func TestAStalledConnectionStallsNoOther(t *testing.T) {
	r := start(t)
	_, stalled, err := r.connect()
	must(t, err)
	fillUp(t, stalled)
	near, far, err := r.connect()
	must(t, err)
	data := strings.Repeat("x", 8*window)
	r.running.Go(func() { _, _ = io.WriteString(far, data); _ = far.Close() })
	readAll(t, near, data)
}

func TestALostPeerCutsConnectionsAndDials(t *testing.T) {
	r := start(t)
	near, far, err := r.connect()
	must(t, err)
	r.lose()
	for _, conn := range []*Conn{near, far} {
		_, err = io.ReadAll(conn)
		is(t, "a read", err, ErrReset)
	}
	_, err = r.dialer.Dial(t.Context(), "")
	is(t, "a dial", err, ErrReset)
}

func TestARefusalReachesTheDialer(t *testing.T) {
	r := start(t)
	r.running.Go(func() {
		call := <-r.calls
		_ = call.Refuse(r.ctx, agentv1.DialRefusal_DIAL_REFUSAL_UNKNOWN_SERVICE, "no "+call.Dial.GetService())
	})
	_, err := r.dialer.Dial(t.Context(), "db")
	refused, _ := errors.AsType[*RefusedError](err)
	if refused == nil || *refused != (RefusedError{agentv1.DialRefusal_DIAL_REFUSAL_UNKNOWN_SERVICE, "no db"}) {
		t.Fatalf("the dial failed with %#v", err)
	}
}

func TestAnAnswerThatNobodyWaitsForIsRefused(t *testing.T) {
	r := start(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := r.dialer.Dial(ctx, "")
	is(t, "the dial", err, context.DeadlineExceeded)
	for _, call := range []Call{<-r.calls, {&agentv1.Dial{Id: "guess"}, r.client}} {
		if err := call.Refuse(t.Context(), agentv1.DialRefusal_DIAL_REFUSAL_UNREACHABLE, ""); status.Code(err) != codes.NotFound {
			t.Errorf("the answer to %s: %v", call.Dial, err)
		}
	}
}

func TestTheCodecIsPlainProtobufOnTheWire(t *testing.T) {
	r := start(t)
	r.running.Go(func() {
		call := <-r.calls
		stream, err := r.client.Tunnel(r.ctx)
		if err != nil {
			return
		}
		frame := &agentv1.TunnelFrame{Frame: &agentv1.TunnelFrame_Answer{Answer: &agentv1.DialAnswer{Id: call.Dial.GetId()}}}
		for stream.Send(frame) == nil {
			if frame, err = stream.Recv(); err != nil {
				return
			}
			frame.ProtoReflect().SetUnknown([]byte{15 << 3, 1}) // As a newer agent might add.
		}
	})
	conn, err := r.dialer.Dial(t.Context(), "")
	must(t, err)
	_, err = io.WriteString(conn, "echo")
	must(t, err)
	must(t, conn.CloseWrite())
	readAll(t, conn, "echo")
}

// spliced returns a socket that is spliced to the tunnel end.
func (r *rig) spliced(t *testing.T, end *Conn) *net.TCPConn {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	outer, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	must(t, err)
	inner, err := listener.Accept()
	must(t, errors.Join(err, listener.Close()))
	r.running.Go(func() { Splice(r.ctx, end, inner) })
	t.Cleanup(func() { _ = outer.Close() })
	return outer.(*net.TCPConn)
}

func TestSplice(t *testing.T) {
	sockets := func(t *testing.T) (r *rig, client, server *net.TCPConn) {
		r = start(t)
		near, far, err := r.connect()
		must(t, err)
		return r, r.spliced(t, near), r.spliced(t, far)
	}
	t.Run("half-closes pass, after all that was sent", func(t *testing.T) {
		r, client, server := sockets(t)
		data := strings.Repeat("0123456789", 1<<20)
		for _, ends := range [][2]*net.TCPConn{{client, server}, {server, client}} {
			r.running.Go(func() { _, _ = io.WriteString(ends[0], data); _ = ends[0].CloseWrite() })
			readAll(t, ends[1], data)
		}
	})
	t.Run("a cut is a reset at both ends", func(t *testing.T) {
		r, client, server := sockets(t)
		r.lose()
		for _, conn := range []net.Conn{client, server} {
			_, err := io.ReadAll(conn)
			is(t, "a read", err, syscall.ECONNRESET)
		}
	})
	t.Run("a reset passes", func(t *testing.T) {
		_, client, server := sockets(t)
		socket.Reset(server)
		_, err := io.ReadAll(client)
		is(t, "a read", err, syscall.ECONNRESET)
	})
}
