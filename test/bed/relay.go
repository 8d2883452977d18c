package bed

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// Relay forwards TCP connections, and misbehaves on request as bad networks do.
type Relay struct {
	Address string
	// Bytes counts what has come to it from either side.
	Bytes atomic.Int64

	listener net.Listener
	running  sync.WaitGroup

	mu       sync.Mutex
	paths    []*path
	refusing bool
}

// path is one forwarded connection. A direction that is stalled drops data, and does not pass a close on.
type path struct {
	client, server net.Conn
	up, down       direction
}

type direction struct {
	stalled atomic.Bool
	// allowance, if positive, is how many more bytes pass before the connection is cut.
	allowance atomic.Int64
}

// StartRelay starts a relay to a loopback address. With several it is a load balancer, which takes
// them one after another and skips one that refuses. Close it.
func StartRelay(ctx context.Context, targets ...string) (*Relay, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{Address: listener.Addr().String(), listener: listener}
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			targets = slices.Concat(targets[1:], targets[:1])
			r.forward(ctx, client, targets)
		}
	})
	return r, nil
}

func (r *Relay) forward(ctx context.Context, client net.Conn, targets []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refusing {
		_ = client.Close()
		return
	}
	server, err := dialFirst(ctx, targets)
	if err != nil {
		_ = client.Close()
		return
	}
	p := &path{client: client, server: server}
	r.paths = append(r.paths, p)
	r.running.Go(func() { r.pump(client, server, &p.up) })
	r.running.Go(func() { r.pump(server, client, &p.down) })
}

// dialFirst connects to the first of some addresses that answers.
func dialFirst(ctx context.Context, addresses []string) (conn net.Conn, err error) {
	for _, address := range addresses {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			break
		}
	}
	return conn, err
}

func (r *Relay) pump(from, to net.Conn, d *direction) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		r.Bytes.Add(int64(n))
		if d.allowance.Load() > 0 && d.allowance.Add(-int64(n)) <= 0 {
			n = 0
			err = from.Close()
		}
		if !d.stalled.Load() {
			if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
				_ = to.Close()
			}
		}
		if err != nil {
			return
		}
	}
}

// Stall stops the open connections from carrying anything toward the server, toward the client, or
// either way, without closing them. It returns the function that closes them.
func (r *Relay) Stall(up, down bool) (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	stalled := r.paths
	r.paths = nil
	for _, p := range stalled {
		p.up.stalled.Store(up)
		p.down.stalled.Store(down)
	}
	return func() {
		for _, p := range stalled {
			_ = p.client.Close()
			_ = p.server.Close()
		}
	}
}

// CutAfter closes each open connection once this many more bytes have gone toward its client.
func (r *Relay) CutAfter(bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.paths {
		p.down.allowance.Store(int64(bytes))
	}
}

// Refuse says whether new connections are closed at once.
func (r *Relay) Refuse(refusing bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusing = refusing
}

// Close ends the relay. Stalled connections must have been released.
func (r *Relay) Close() {
	r.Refuse(true)
	_ = r.listener.Close()
	r.Stall(false, false)()
	r.running.Wait()
}
