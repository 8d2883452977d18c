// Package sandbox runs a container with no runtime: in namespaces of its own, with only its image's files
// and its volumes. Its network is its own loopback, from which chosen ports lead to the machine's.
package sandbox

import (
	"context"
	"net"
	"path/filepath"
	"sync"

	"github.com/towline-io/towline/internal/tunnel"
)

// Spec is one container. The program in ./run reads it as JSON.
type Spec struct {
	// Root has the image and the volumes. Only the folders in Writable can be written.
	Root     string
	Writable []string
	User     int
	// Command starts with a path in Root.
	Command, Env []string
	// Sockets is the folder where a Unix socket stands for each port that leads in or out.
	Sockets string
	In, Out []string
}

// Socket returns the path of a port's socket.
func (s Spec) Socket(port string) string { return filepath.Join(s.Sockets, port) }

// Bridge joins each connection that a listener accepts to a new one to an address, until the listener is closed.
func Bridge(ctx context.Context, listener net.Listener, network, address string) {
	var bridged sync.WaitGroup
	defer bridged.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
		bridged.Go(func() {
			far, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				_ = near.Close()
				return
			}
			tunnel.Splice(ctx, near, far)
		})
	}
}
