package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/trust"
	"github.com/towline-io/towline/internal/transport/dial"
	"github.com/towline-io/towline/internal/version"
)

const (
	// pingInterval keeps a quiet watch open behind a proxy, and notices a hub that has vanished.
	pingInterval = 30 * time.Second
	// maxReconnectDelay is far below gRPC's two minutes, so that a watch resumes soon after a restart.
	maxReconnectDelay = 3 * time.Second
	connectTimeout    = 20 * time.Second

	// signInMethods starts the names of the methods that need no token.
	signInMethods = "/towline.v1.SignInService/"
)

// Client calls one hub as one user. It is safe for concurrent use. The service fields have every
// method of the API, and the methods of Client add paging, uploads, resumed watches and the way to clusters.
type Client struct {
	Clusters      towlinev1.ClusterServiceClient
	Distributions towlinev1.DistributionServiceClient
	Sets          towlinev1.SetServiceClient
	Syncs         towlinev1.SyncServiceClient
	Freezes       towlinev1.FreezeServiceClient
	Notifiers     towlinev1.NotifierServiceClient
	Images        towlinev1.ImageServiceClient
	Rollouts      towlinev1.RolloutServiceClient
	Access        towlinev1.AccessServiceClient
	Events        towlinev1.EventServiceClient
	Hub           towlinev1.HubServiceClient
	Queries       towlinev1.QueryServiceClient
	SignIn        towlinev1.SignInServiceClient
	Grants        towlinev1.GrantServiceClient

	conn       *dial.Client
	config     Config
	dialer     dial.Dialer
	credential credential

	route atomic.Pointer[forwardRoute]
}

// New returns a client, which connects when it is first used.
func New(config Config) (*Client, error) {
	c, err := connect(config)
	if err != nil {
		return nil, err
	}
	if c.credential, err = newCredential(c); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// connect returns a client with no credential, which can call only SignIn.
func connect(config Config) (*Client, error) {
	if _, err := protocol.ParseAddress(config.Hub); err != nil {
		return nil, fmt.Errorf("the configuration's hub: %w", err)
	}
	pin, err := trust.PinBundle([]byte(config.CA))
	if err != nil {
		return nil, fmt.Errorf("the configuration's ca: %w; copy it from the hub's ca.crt", err)
	}
	c := &Client{config: config, dialer: dial.Dialer{Hub: pin}}
	if c.dialer.Proxy, err = dial.ProxyFromEnvironment(); err != nil {
		return nil, err
	}
	if config.ProxyCA != "" {
		bundle, err := trust.Certificates([]byte(config.ProxyCA))
		if err != nil {
			return nil, fmt.Errorf("the configuration's proxyCA: %w", err)
		}
		c.config.ProxyCA = string(bundle)
		c.dialer.Roots = dial.Roots(bundle)
	}
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay = 200 * time.Millisecond
	reconnect.MaxDelay = maxReconnectDelay
	c.conn, err = c.dialer.NewClient(config.Hub, pin.TLSConfig(time.Now),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: connectTimeout}),
		grpc.WithUserAgent("towline/"+version.String()),
		grpc.WithUnaryInterceptor(c.interceptCall),
		grpc.WithStreamInterceptor(c.interceptStream),
	)
	if err != nil {
		return nil, err
	}
	c.Clusters = towlinev1.NewClusterServiceClient(c.conn)
	c.Distributions = towlinev1.NewDistributionServiceClient(c.conn)
	c.Sets = towlinev1.NewSetServiceClient(c.conn)
	c.Syncs = towlinev1.NewSyncServiceClient(c.conn)
	c.Freezes = towlinev1.NewFreezeServiceClient(c.conn)
	c.Notifiers = towlinev1.NewNotifierServiceClient(c.conn)
	c.Images = towlinev1.NewImageServiceClient(c.conn)
	c.Rollouts = towlinev1.NewRolloutServiceClient(c.conn)
	c.Access = towlinev1.NewAccessServiceClient(c.conn)
	c.Events = towlinev1.NewEventServiceClient(c.conn)
	c.Hub = towlinev1.NewHubServiceClient(c.conn)
	c.Queries = towlinev1.NewQueryServiceClient(c.conn)
	c.Grants = towlinev1.NewGrantServiceClient(c.conn)
	c.SignIn = towlinev1.NewSignInServiceClient(c.conn)
	return c, nil
}

// Close ends the connection, and any calls on it.
func (c *Client) Close() error { return c.conn.Close() }

func (c *Client) interceptCall(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	if strings.HasPrefix(method, signInMethods) {
		return classify(c.explain(invoke(ctx, method, req, reply, conn, options...)))
	}
	call := func(bearer string) error {
		return classify(c.explain(invoke(c.withToken(ctx, bearer), method, req, reply, conn, options...)))
	}
	bearer, err := c.credential.token(ctx)
	if err != nil {
		return err
	}
	refusal := call(bearer)
	if !errors.Is(refusal, ErrUnauthenticated) {
		return refusal
	}
	// By the hub's clock the token may have expired already. The hub has done nothing, so the call can be repeated.
	next, err := c.credential.replace(ctx, bearer)
	switch {
	case err != nil:
		return err
	case next == bearer:
		return refusal
	}
	return call(next)
}

func (c *Client) interceptStream(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	bearer, err := c.credential.token(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := open(c.withToken(ctx, bearer), desc, conn, method, options...)
	if err != nil {
		return nil, classify(c.explain(err))
	}
	return classifiedStream{stream}, nil
}

// withToken adds a token to a call, and the grant that the configuration picks.
func (c *Client) withToken(ctx context.Context, bearer string) context.Context {
	if c.config.Grant != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, protocol.GrantHeader, c.config.Grant)
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+bearer)
}

// explain adds the hub's address and the next step to the error of a call that did not get through.
// An error with details is the hub's own answer.
func (c *Client) explain(err error) error {
	if status.Code(err) != codes.Unavailable || len(status.Convert(err).Details()) > 0 {
		return err
	}
	if dialErr := c.conn.Failure(); dialErr != nil {
		err = dialErr
	}
	if errors.Is(err, trust.ErrWrongCA) {
		return status.Errorf(codes.Unavailable, "the server at %s does not have the CA in the configuration; "+
			"check the address, which must start with wss:// if a proxy ends TLS, or use a configuration from that hub", c.config.Hub)
	}
	return status.Errorf(codes.Unavailable,
		"cannot reach the hub at %s (%s); check that it is running, and the address in the configuration",
		c.config.Hub, status.Convert(err).Message())
}
