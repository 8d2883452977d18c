// Package tunnel makes connections through gRPC streams, against the direction in which gRPC
// dials: a [Dialer] on the server asks, and the client answers the [Call] with a stream.
// proto/towline/agent/v1/tunnel.proto describes the conversation.
//
// Nothing is read ahead and nothing queues here, so HTTP/2's window is all that a stalled
// connection holds, and its writer has to wait.
package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/mem"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// ErrReset is the error of a connection whose other end has gone.
var ErrReset = errors.New("the tunnel was cut")

// Stream is either end of a gRPC stream that uses [Codec].
type Stream interface {
	SendMsg(m any) error
	RecvMsg(m any) error
}

// Conn is a connection over one stream. gRPC cannot interrupt a send or a receive without ending
// the stream, so Read and Write leave those to a goroutine, which ends when the stream does.
type Conn struct {
	stream Stream
	// ctx ends when the stream is of no more use. Its owner then ends the stream.
	ctx context.Context
	cut context.CancelCauseFunc

	closeOnce sync.Once
	closed    chan struct{}
	aborted   bool // Set before closed is closed.

	readDeadline, writeDeadline deadline
	sawEOF                      atomic.Bool

	readMu   sync.Mutex
	unread   *mem.Reader
	arriving chan arrival // Not nil while a goroutine receives.
	readErr  error

	// writeMu keeps the frames of one Write together.
	writeMu sync.Mutex
	// sending holds a token while a frame is being sent. Its holder owns sendErr.
	sending chan struct{}
	sendErr error
	// next is the frame that a goroutine is about to send, which can still grow.
	nextMu sync.Mutex
	next   *[]byte
}

type arrival struct {
	frame
	err error
}

func newConn(ctx context.Context) *Conn {
	c := &Conn{closed: make(chan struct{}), sending: make(chan struct{}, 1)}
	c.ctx, c.cut = context.WithCancelCause(ctx)
	return c
}

// ended returns why the connection can carry no more, now that its stream has failed.
func (c *Conn) ended() error {
	if isClosed(c.closed) {
		return net.ErrClosed
	}
	return ErrReset
}

func (c *Conn) receive() (a arrival) {
	a.err = c.stream.RecvMsg(&a.frame)
	return a
}

// await returns the next frame, unless the deadline or stop comes first. The caller has readMu.
func (c *Conn) await(expired, stop <-chan struct{}) (arrival, error) {
	if c.arriving == nil {
		if expired == nil && stop == nil {
			return c.receive(), nil
		}
		arriving := make(chan arrival, 1)
		c.arriving = arriving
		go func() { arriving <- c.receive() }()
	}
	select {
	case a := <-c.arriving:
		c.arriving = nil
		return a, nil
	case <-expired:
		return arrival{}, os.ErrDeadlineExceeded
	case <-stop:
		return arrival{}, net.ErrClosed
	}
}

// fill makes sure that there is something unread. The caller has readMu.
func (c *Conn) fill(expired, stop <-chan struct{}) error {
	for c.readErr == nil && (c.unread == nil || c.unread.Remaining() == 0) {
		a, err := c.await(expired, stop)
		c.unread = a.data
		switch {
		case err != nil:
			return err
		case a.err != nil:
			c.readErr = c.ended()
			c.cut(ErrReset)
		case a.control.GetCloseWrite():
			c.readErr = io.EOF
			c.sawEOF.Store(true)
			go c.awaitEnd()
		}
	}
	return c.readErr
}

// awaitEnd notices when the other end goes from half-closed to closed.
func (c *Conn) awaitEnd() {
	for c.receive().err == nil { //nolint:revive // What comes after close_write means nothing.
	}
	c.cut(ErrReset)
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	expired := c.readDeadline.expired()
	if err := c.usable(expired); err != nil || len(p) == 0 {
		return 0, err
	}
	if err := c.fill(expired, c.closed); err != nil {
		return 0, err
	}
	return c.unread.Read(p)
}

func (c *Conn) usable(expired <-chan struct{}) error {
	switch {
	case isClosed(c.closed):
		return net.ErrClosed
	case isClosed(expired):
		return os.ErrDeadlineExceeded
	}
	return nil
}

// Write implements net.Conn. Like a socket's, it returns once the bytes are on their way.
func (c *Conn) Write(p []byte) (n int, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for piece := range slices.Chunk(p, maxPayload) {
		if err := c.enqueue(piece, c.writeDeadline.expired()); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

// maxJoined has room for a chunk of an HTTP body, which comes in three writes.
const maxJoined = 40 << 10

// enqueue adds bytes to the next frame, or waits until it can start another. The caller has writeMu.
func (c *Conn) enqueue(piece []byte, expired <-chan struct{}) error {
	c.nextMu.Lock()
	if c.next != nil && len(*c.next)+len(piece) <= maxJoined && c.usable(expired) == nil {
		defer c.nextMu.Unlock()
		c.next = appendPooled(c.next, piece)
		return nil
	}
	c.nextMu.Unlock()
	if err := c.acquireSend(expired); err != nil {
		return err
	}
	c.next = appendPooled(Buffers.Get(0), piece) // Having the token means that no goroutine is left to take it.
	go func() {
		c.nextMu.Lock()
		payload := c.next
		c.next = nil
		c.nextMu.Unlock()
		c.send(&frame{payload: mem.NewBuffer(payload, Buffers)})
	}()
	return nil
}

func appendPooled(buffer *[]byte, more []byte) *[]byte {
	if size := len(*buffer) + len(more); size > cap(*buffer) {
		larger := Buffers.Get(size)
		*larger = append((*larger)[:0], *buffer...)
		Buffers.Put(buffer)
		buffer = larger
	}
	*buffer = append(*buffer, more...)
	return buffer
}

// acquireSend takes the token for a send.
func (c *Conn) acquireSend(expired <-chan struct{}) error {
	if err := c.usable(expired); err != nil {
		return err
	}
	select {
	case c.sending <- struct{}{}:
	case <-expired:
		return os.ErrDeadlineExceeded
	case <-c.closed:
		return net.ErrClosed
	}
	err := c.sendErr
	if err == nil && c.ctx.Err() != nil {
		err = ErrReset
	}
	if err != nil {
		<-c.sending
	}
	return err
}

// send sends a frame, and gives the token back.
func (c *Conn) send(f *frame) {
	if c.stream.SendMsg(f) != nil {
		c.sendErr = ErrReset
	} else if f.control.GetCloseWrite() {
		c.sendErr = io.ErrClosedPipe
	}
	<-c.sending
}

var closeWriteFrame = &frame{control: &agentv1.TunnelFrame{Frame: &agentv1.TunnelFrame_CloseWrite{CloseWrite: true}}}

// CloseWrite gives the other end an EOF after what has been written. Reading goes on.
func (c *Conn) CloseWrite() error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	err := c.acquireSend(c.writeDeadline.expired())
	if err == nil {
		go c.send(closeWriteFrame)
	}
	return err
}

// Close implements net.Conn. It does not wait, and what has been written still arrives.
func (c *Conn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return nil
}

// Abort is Close, but the other end gets ErrReset where it would get an EOF.
func (c *Conn) Abort() {
	c.closeOnce.Do(func() {
		c.aborted = true
		close(c.closed)
	})
}

// finish sends the last frame of a connection that is closed. Nothing is sent after it.
func (c *Conn) finish() {
	go c.discard() // The other end may read only once it can write.
	c.sending <- struct{}{}
	if c.sendErr == nil && !c.aborted {
		_ = c.stream.SendMsg(closeWriteFrame) // If it fails, nobody is there to tell.
	}
}

func (c *Conn) discard() {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	for c.fill(nil, nil) == nil {
		_ = c.unread.Close()
	}
}

// AfterEnd calls fn once the stream is over, whether or not anyone is reading.
func (c *Conn) AfterEnd(fn func()) { context.AfterFunc(c.ctx, fn) }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	c.readDeadline.set(t)
	c.writeDeadline.set(t)
	return nil
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { c.readDeadline.set(t); return nil }

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { c.writeDeadline.set(t); return nil }

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return addr{} }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return addr{} }

type addr struct{}

func (addr) Network() string { return "tunnel" }
func (addr) String() string  { return "tunnel" }
