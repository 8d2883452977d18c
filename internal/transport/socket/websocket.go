package socket

import (
	"context"
	"net"

	"github.com/coder/websocket"
)

// WebSocket returns the bytes of a WebSocket's binary messages as a connection. remote, if it is
// not nil, is the address of its real other end.
func WebSocket(ws *websocket.Conn, remote net.Addr) net.Conn {
	ctx, cancel := context.WithCancel(context.Background())
	conn := webSocket{websocket.NetConn(ctx, ws, websocket.MessageBinary), ws, remote, cancel}
	if remote == nil {
		conn.remote = conn.Conn.RemoteAddr()
	}
	return conn
}

type webSocket struct {
	net.Conn
	ws     *websocket.Conn
	remote net.Addr
	cancel context.CancelFunc
}

func (c webSocket) RemoteAddr() net.Addr { return c.remote }

// Close skips the closing handshake, which would wait for a peer that may be gone.
func (c webSocket) Close() error {
	defer c.cancel()
	err := c.ws.CloseNow()
	_ = c.Conn.Close() // For its timers.
	return err
}
