package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/mem"

	"github.com/towline-io/towline/internal/transport/socket"
)

// errWrite marks the failure of a copy as its destination's.
var errWrite = errors.New("the destination takes no more")

// Splice joins two connections until both directions have ended, or ctx has, and closes them. An
// EOF passes as a half-close, and a failure as a reset, so that a cut is never taken for an end.
func Splice(ctx context.Context, a, b io.ReadWriteCloser) {
	abortBoth := func() {
		abort(a)
		abort(b)
	}
	defer context.AfterFunc(ctx, abortBoth)()
	defer follow(a, b)()
	defer follow(b, a)()

	// Until they are closed in good order, even the death of this process is a reset.
	linger(a, false)
	linger(b, false)
	var directions atomic.Int32
	ended := func() {
		if directions.Add(1) == 2 {
			hangUp(a)
			hangUp(b)
		}
	}
	pump := func(dst, src io.ReadWriteCloser) {
		switch err := transfer(dst, src); {
		case err == nil:
			if half, ok := dst.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
				hangUp(dst)
			}
			ended()
		case errors.Is(err, errWrite):
			// What dst has sent may still be on its way, and src may read it only once it can write.
			ended()
			_ = transfer(io.Discard, src)
		default:
			abortBoth()
		}
	}
	var other sync.WaitGroup
	other.Go(func() { pump(a, b) })
	pump(b, a)
	other.Wait()
}

// follow ends other when a tunnel ends, which neither direction notices while it waits for other.
func follow(end, other io.Closer) (stop func() bool) {
	c, ok := end.(*Conn)
	if !ok {
		return func() bool { return false }
	}
	return context.AfterFunc(c.ctx, func() {
		if c.sawEOF.Load() {
			hangUp(other)
		} else {
			abort(other)
		}
	})
}

func linger(conn io.Closer, gently bool) {
	if conn, ok := conn.(net.Conn); ok {
		socket.Linger(conn, gently)
	}
}

func hangUp(conn io.Closer) {
	linger(conn, true)
	_ = conn.Close()
}

func abort(conn io.Closer) {
	switch conn := conn.(type) {
	case *Conn:
		conn.Abort()
	case net.Conn:
		socket.Reset(conn)
	default:
		_ = conn.Close()
	}
}

// transfer copies until an EOF. Nobody sets a deadline on a spliced tunnel, so it can go without
// the goroutines and the copies of Read and Write.
func transfer(dst io.Writer, src io.Reader) error {
	if c, ok := src.(*Conn); ok {
		return c.receiveInto(dst)
	}

	// The buffer grows with the traffic, so a quiet connection holds little.
	for size := bufferStep; ; {
		buffer := Buffers.Get(size)
		n, err := src.Read(*buffer)
		*buffer = (*buffer)[:n]
		if n > 0 && deliver(dst, buffer) != nil {
			return errWrite
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		size = min(max(2*n, bufferStep), maxPayload)
	}
}

// deliver writes a buffer, and sees to it that the buffer goes back to its pool.
func deliver(dst io.Writer, buffer *[]byte) error {
	c, ok := dst.(*Conn)
	if !ok {
		defer Buffers.Put(buffer)
		_, err := dst.Write(*buffer)
		return err
	}
	if err := c.acquireSend(nil); err != nil {
		return err
	}
	if len(*buffer) < cap(*buffer)/4 { // gRPC bounds the bytes that it queues, not the buffers.
		defer Buffers.Put(buffer)
		c.send(&frame{payload: mem.Copy(*buffer, Buffers)})
	} else {
		c.send(&frame{payload: mem.NewBuffer(buffer, Buffers)})
	}
	return nil
}

func (c *Conn) receiveInto(dst io.Writer) error {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	var pieces [][]byte
	for {
		err := c.usable(nil)
		if err == nil {
			err = c.fill(nil, nil)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		pieces, _ = c.unread.Peek(c.unread.Remaining(), pieces[:0])
		err = socket.WriteAll(dst, pieces)
		_ = c.unread.Close()
		if err != nil {
			return errWrite
		}
	}
}
