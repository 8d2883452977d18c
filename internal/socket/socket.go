// Package socket tunes the TCP connections that links and tunnels run on.
package socket

import "net"

// maxUnsent is how many bytes may wait in the kernel for their turn on the network. Whatever
// waits there is ahead of the next heartbeat, and by default that is megabytes.
const maxUnsent = 16 << 10

// Tune returns a connection for TLS to run on, which lets little queue in the kernel.
func Tune(raw net.Conn) net.Conn {
	tcp, ok := raw.(*net.TCPConn)
	if !ok {
		return raw
	}
	if control, err := tcp.SyscallConn(); err == nil {
		_ = control.Control(limitUnsent) // The connection works without.
	}
	return &conn{Conn: tcp}
}

// Listener tunes each connection that it accepts.
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return Tune(conn), err
}

// Reset closes a connection so that its other end gets an error, and not an EOF.
func Reset(conn net.Conn) {
	switch conn := conn.(type) {
	case interface{ NetConn() net.Conn }:
		Reset(conn.NetConn())
		return
	case *net.TCPConn:
		_ = conn.SetLinger(0)
	}
	_ = conn.Close()
}
