package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/emptypb"
	"sigs.k8s.io/yaml"

	"github.com/towline-io/towline/internal/protocol/trust"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed/sim"
)

// dial connects with no token, and as a simulated cluster's agent if there is one.
func (f *fleet) dial(as *sim.Cluster) *grpc.ClientConn {
	f.t.Helper()
	config, err := client.LoadConfig(f.hub.Config)
	check(f.t, err)
	pin, err := trust.PinBundle([]byte(config.CA))
	check(f.t, err)
	tlsConfig := pin.TLSConfig(time.Now)
	if as != nil {
		pair, err := tls.X509KeyPair(as.Identity().Certificate, as.Identity().Key)
		check(f.t, err)
		tlsConfig.Certificates = []tls.Certificate{pair}
	}
	conn, err := grpc.NewClient(f.hub.Address, grpc.WithTransportCredentials(credentials.NewTLS(tlsConfig)))
	check(f.t, err)
	f.t.Cleanup(func() { check(f.t, conn.Close()) })
	return conn
}

func (f *fleet) createUser(flags string) (config client.Config) {
	f.t.Helper()
	check(f.t, yaml.UnmarshalStrict([]byte(f.towline("create user "+flags).Stdout), &config))
	return config
}

// call sends one empty message to any kind of method, and returns how its first answer went.
func call(ctx context.Context, conn *grpc.ClientConn, method string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	// An EOF says that the hub has answered already.
	if err := stream.SendMsg(&emptypb.Empty{}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := stream.CloseSend(); err != nil {
		return err
	}
	return stream.RecvMsg(&emptypb.Empty{})
}
