package link

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

// Reach reports why no address of the hub answers on a new connection. The link's own proves nothing,
// since firewalls and network policies let a connection live that they would no longer let start.
func (l *Link) Reach(ctx context.Context) error {
	stored, err := l.Keeper.LoadIdentity(ctx)
	if err != nil {
		return err
	}
	identity, err := parseIdentity(stored)
	if err != nil {
		return err
	}
	for _, hub := range l.Hubs {
		err = l.ping(ctx, hub, identity)
		if err == nil {
			return nil
		}
	}
	return errors.New(describe(err))
}

// ping makes one call on a new connection.
func (l *Link) ping(ctx context.Context, hub string, identity *credential) error {
	conn, err := l.dial(hub, identity.pin, identity.pair)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, minCallTimeout)
	defer cancel()
	_, err = grpc_health_v1.NewHealthClient(conn.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	if status.Code(err) == codes.ResourceExhausted { // That is an answer too.
		err = nil
	}
	return conn.close(err)
}
