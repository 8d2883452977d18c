package socket

import (
	"bufio"
	"bytes"
	"io"
	"net"
)

// Rewind returns conn as it was before r read ahead in it.
func Rewind(conn net.Conn, r *bufio.Reader) net.Conn {
	if r.Buffered() == 0 {
		return conn
	}
	ahead, _ := r.Peek(r.Buffered())
	return rewound{conn, io.MultiReader(bytes.NewReader(bytes.Clone(ahead)), conn)}
}

type rewound struct {
	net.Conn
	r io.Reader
}

func (c rewound) Read(p []byte) (int, error) { return c.r.Read(p) }

func (c rewound) NetConn() net.Conn { return c.Conn }

func (c rewound) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}
