package socket

import (
	"context"
	"io"
	"net"
	"sync"

	"google.golang.org/grpc/credentials"
)

const (
	// record is the most that TLS seals at a time. By itself it makes a system call for each, and they
	// are half of the cost of a download.
	record = 16 << 10
	// batchSize is how much one system call carries at most: eight records, with their framing.
	batchSize = 8*record + 4<<10
)

var batches = sync.Pool{New: func() any { return new([batchSize]byte) }}

// conn is a TCP connection under TLS, which reads and writes several records at a time when it is
// busy, and holds no buffer when it is not.
type conn struct {
	net.Conn

	// Owned by the one reader.
	busy   bool // The last read got all that it asked for.
	ahead  *[batchSize]byte
	unread []byte

	mu        sync.Mutex
	gathering *[batchSize]byte // Not nil during a batch.
	gathered  int
}

func (c *conn) NetConn() net.Conn { return c.Conn }

func (c *conn) Read(p []byte) (n int, err error) {
	if c.ahead == nil && !c.busy {
		n, err = c.Conn.Read(p)
		c.busy = n == len(p) && n >= record/2
		return n, err
	}
	if c.ahead == nil {
		c.ahead = batches.Get().(*[batchSize]byte)
		n, err = c.Conn.Read(c.ahead[:])
		c.unread = c.ahead[:n]
		c.busy = n > record
	}
	n = copy(p, c.unread)
	c.unread = c.unread[n:]
	if len(c.unread) == 0 {
		batches.Put(c.ahead)
		c.ahead, c.unread = nil, nil
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gathered+len(p) > batchSize {
		if err := c.flush(); err != nil {
			return 0, err
		}
	}
	if c.gathering == nil || len(p) > batchSize {
		return c.Conn.Write(p)
	}
	c.gathered += copy(c.gathering[c.gathered:], p)
	return len(p), nil
}

func (c *conn) flush() (err error) {
	if c.gathered > 0 {
		_, err = c.Conn.Write(c.gathering[:c.gathered])
		c.gathered = 0
	}
	return err
}

// batch gathers what is written during write. One goroutine may call it at a time.
func (c *conn) batch(write func() error) error {
	buffer := batches.Get().(*[batchSize]byte)
	defer batches.Put(buffer)
	c.mu.Lock()
	c.gathering = buffer
	c.mu.Unlock()
	err := write()
	c.mu.Lock()
	defer c.mu.Unlock()
	// This flushes after an error too: TLS has counted those records as sent, and the buffer must be left empty.
	flushErr := c.flush()
	c.gathering = nil
	if err != nil {
		return err
	}
	return flushErr
}

// WriteAll writes pieces in as few system calls as w allows. One goroutine may call it at a time.
func WriteAll(w io.Writer, pieces net.Buffers) error {
	write := func() error {
		_, err := pieces.WriteTo(w)
		return err
	}
	for under := w; len(pieces) > 1; {
		if c, ok := under.(*conn); ok {
			return c.batch(write)
		}
		layer, ok := under.(interface{ NetConn() net.Conn })
		if !ok {
			break
		}
		under = layer.NetConn()
	}
	return write()
}

// Batched returns gRPC credentials under which each of gRPC's writes is one system call.
func Batched(secure credentials.TransportCredentials) credentials.TransportCredentials {
	return batchedCredentials{secure}
}

type batchedCredentials struct {
	credentials.TransportCredentials
}

func (b batchedCredentials) Clone() credentials.TransportCredentials {
	return Batched(b.TransportCredentials.Clone())
}

func (b batchedCredentials) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := b.TransportCredentials.ClientHandshake(ctx, authority, raw)
	return batchOver(secured, raw), info, err
}

func (b batchedCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := b.TransportCredentials.ServerHandshake(raw)
	return batchOver(secured, raw), info, err
}

func batchOver(secured, raw net.Conn) net.Conn {
	if c, ok := raw.(*conn); ok && secured != nil {
		return batchedConn{secured, c}
	}
	return secured
}

type batchedConn struct {
	net.Conn
	raw *conn
}

func (c batchedConn) Write(p []byte) (n int, err error) {
	if len(p) <= record {
		return c.Conn.Write(p)
	}
	err = c.raw.batch(func() error {
		n, err = c.Conn.Write(p)
		return err
	})
	return n, err
}
