package replica

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	peerv1 "github.com/towline-io/towline/gen/towline/peer/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/tunnel"
)

const (
	// pingInterval finds a peer that hangs with calls open.
	pingInterval   = 15 * time.Second
	connectTimeout = 5 * time.Second
)

// ErrGone is the answer for a replica that no longer has a lease.
var ErrGone = errors.New("the replica has stopped")

// Peers has a connection to each other replica that this one has needed.
type Peers struct {
	db       *store.Store
	identity Identity
	window   protocol.Window

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn
}

func newPeers(db *store.Store, identity Identity, window protocol.Window) *Peers {
	return &Peers{db: db, identity: identity, window: window, conns: map[string]*grpc.ClientConn{}}
}

// Client returns the client of a replica.
func (p *Peers) Client(ctx context.Context, id string) (peerv1.PeerServiceClient, error) {
	p.mu.Lock()
	conn := p.conns[id]
	p.mu.Unlock()
	if conn != nil {
		return peerv1.NewPeerServiceClient(conn), nil
	}
	replicas, err := p.db.Replicas(ctx)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(replicas, func(r store.Replica) bool { return r.GetId() == id })
	if at < 0 {
		return nil, ErrGone
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns[id] == nil {
		if conn, err = p.dial(replicas[at]); err != nil {
			return nil, err
		}
		p.conns[id] = conn
	}
	return peerv1.NewPeerServiceClient(p.conns[id]), nil
}

func (p *Peers) dial(to store.Replica) (*grpc.ClientConn, error) {
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, time.Second
	return grpc.NewClient("passthrough:///"+to.GetAddress(),
		grpc.WithPerRPCCredentials(secret(to.Secret)),
		grpc.WithNoProxy(),
		grpc.WithAuthority(ServerName),
		grpc.WithTransportCredentials(credentials.NewTLS(p.identity.clientConfig())),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: connectTimeout}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingInterval}),
		grpc.WithStaticStreamWindowSize(int32(p.window)), grpc.WithStaticConnWindowSize(p.window.ForConnection()),
		experimental.WithBufferPool(tunnel.Buffers))
}

// ids returns those of the replicas that there is a connection to.
func (p *Peers) ids() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.conns))
}

// drop closes the connections to some replicas, and so ends the calls on them.
func (p *Peers) drop(ids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range ids {
		if conn := p.conns[id]; conn != nil {
			_ = conn.Close()
			delete(p.conns, id)
		}
	}
}

// Close closes every connection.
func (p *Peers) Close() { p.drop(p.ids()) }
