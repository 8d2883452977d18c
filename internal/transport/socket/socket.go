// Package socket tunes the TCP connections that links and tunnels run on.
package socket

import (
	"net"
	"syscall"
	"time"
)

// maxUnsent is how many bytes may wait in the kernel to be sent. Whatever
// waits there is ahead of the next heartbeat, and by default that is megabytes.
const maxUnsent = 16 << 10

// Tune returns a connection for TLS to run on, which lets little queue in the kernel.
// raw is a socket, or a layer whose NetConn method leads to one.
func Tune(raw net.Conn) net.Conn {
	tcp := under(raw)
	if tcp == nil {
		return raw
	}
	if control, err := tcp.SyscallConn(); err == nil {
		_ = control.Control(limitUnsent) // The connection works without.
	}
	return &conn{Conn: raw}
}

// Listener tunes each connection that it accepts.
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return Tune(conn), err
}

// under returns the socket under a connection, or nil.
func under(conn net.Conn) *net.TCPConn {
	if layer, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return under(layer.NetConn())
	}
	tcp, _ := conn.(*net.TCPConn)
	return tcp
}

// Linger says whether the closing of a connection is an EOF after all that was written, or a reset.
func Linger(conn net.Conn, gently bool) {
	if tcp := under(conn); tcp != nil && gently {
		_ = tcp.SetLinger(-1)
	} else if tcp != nil {
		_ = tcp.SetLinger(0)
	}
}

// Reset closes a connection so that its other end gets an error, and not an EOF.
func Reset(conn net.Conn) {
	if tcp := under(conn); tcp != nil {
		conn = tcp // TLS would say goodbye.
	}
	Linger(conn, false)
	_ = conn.Close()
}

// Impatient returns a dialer whose connections fail once the other end has acknowledged nothing for a
// while. TCP by itself goes on sending for a quarter of an hour.
func Impatient(connect, silence time.Duration) *net.Dialer {
	const probes = 3
	return &net.Dialer{
		Timeout:         connect,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: silence / (probes + 1), Interval: silence / (probes + 1), Count: probes},
		Control: func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) { limitUnacknowledged(fd, silence) })
		},
	}
}
