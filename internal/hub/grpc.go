package hub

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	grpcauth "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/hub/api"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/replica"
	"github.com/towline-io/towline/internal/hub/wire"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/transport/socket"
	"github.com/towline-io/towline/internal/tunnel"
)

const (
	// handshakeTimeout is long enough for a satellite link, and keeps silent sockets from piling up.
	handshakeTimeout = 30 * time.Second
	// idleTimeout closes a connection with no stream, such as that of an agent which has vanished.
	idleTimeout = 5 * time.Minute
	// minPingInterval lets clients keep a quiet watch open behind a proxy.
	minPingInterval = 10 * time.Second
)

type grpcServer struct {
	*grpc.Server
	health *health.Server
}

// newGRPCServer returns the server for agents, users and other replicas. Its streams end when serving does.
func (h *hub) newGRPCServer(serving context.Context, config api.Config, guard auth.Guard, certificate func() (*tls.Certificate, error), registry *prometheus.Registry) (*grpcServer, error) {
	log, window := h.log.Named("api"), h.Window
	var hellos, proofs, calls turnstile
	tlsConfig := &tls.Config{
		MinVersion: tls.VersionTLS13,
		// Users have no certificate, and an agent's may have expired, so package auth does the checking.
		ClientAuth: tls.RequestClientCert,
		// No client of this port resumes a session, and a ticket costs a record and a system call.
		SessionTicketsDisabled: true,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			hellos.passIf(slices.Contains(hello.SupportedProtos, protocol.AgentALPN))
			return nil, nil
		},
		VerifyConnection: func(state tls.ConnectionState) error {
			proofs.passIf(len(state.PeerCertificates) > 0 && state.ServerName != replica.ServerName)
			return nil
		},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if hello.ServerName == replica.ServerName {
				return h.identity.Certificate, nil
			}
			return certificate()
		},
	}
	authorize, onPanic := authorizer(guard), recoverer(log)
	metrics := grpcprom.NewServerMetrics(grpcprom.WithServerHandlingTimeHistogram())
	registry.MustRegister(metrics)

	server := &grpcServer{health: health.NewServer(), Server: grpc.NewServer(
		grpc.Creds(socket.Batched(credentials.NewTLS(tlsConfig))),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: minPingInterval, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(int32(window)),
		grpc.StaticConnWindowSize(window.ForConnection()),
		grpc.ReadBufferSize(0), // TLS buffers already, and this would cost 32 KiB for each agent.
		grpc.WaitForHandlers(true),
		experimental.BufferPool(tunnel.Buffers),
		grpc.ForceServerCodecV2(wire.Codec),
		grpc.ChainUnaryInterceptor(
			metrics.UnaryServerInterceptor(),
			logging.UnaryServerInterceptor(callLogger(log), logOptions...),
			recovery.UnaryServerInterceptor(onPanic),
			grpcauth.UnaryServerInterceptor(authorize),
			checkCalls,
		),
		grpc.ChainStreamInterceptor(
			exceptLinks(metrics.StreamServerInterceptor()),
			exceptLinks(logging.StreamServerInterceptor(callLogger(log), logOptions...)),
			noteLinkEnds(callLogger(log), registry),
			func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
				calls.passIf(info.FullMethod == linkMethod)
				return handler(server, stream)
			},
			recovery.StreamServerInterceptor(onPanic),
			grpcauth.StreamServerInterceptor(authorize),
			boundStreams(serving, h.member, guard),
		),
	)}
	grpc_health_v1.RegisterHealthServer(server, server.health)
	config.Links.Register(server.Server)
	api.Register(server.Server, config)
	if err := api.RegisterReflection(server.Server); err != nil {
		return nil, err
	}
	for service := range server.GetServiceInfo() {
		server.health.SetServingStatus(service, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	return server, nil
}

// turnstile lets agents into one costly step of connecting one at a time, each after whatever else is ready
// to run. A storm of them thus takes the processor time that is spare, and users do not queue behind it.
type turnstile struct{ turn sync.Mutex }

func (t *turnstile) passIf(agent bool) {
	if agent {
		t.turn.Lock()
		defer t.turn.Unlock()
		runtime.Gosched()
	}
}

const linkMethod = agentv1.AgentService_Connect_FullMethodName

// exceptLinks spares links an interceptor, which would cost each of them memory, and time for every
// heartbeat. They have metrics of their own.
func exceptLinks(intercept grpc.StreamServerInterceptor) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if info.FullMethod == linkMethod {
			return handler(server, stream)
		}
		return intercept(server, stream, info, handler)
	}
}

// noteLinkEnds also sees the links that are refused before they open.
func noteLinkEnds(log logging.Logger, registry prometheus.Registerer) grpc.StreamServerInterceptor {
	ends := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "towline_link_calls_total", Help: "Agents' calls for a link that have ended or were refused, by gRPC code.",
	}, []string{"code"})
	registry.MustRegister(ends)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		err := handler(server, stream)
		if from, ok := peer.FromContext(stream.Context()); ok && err != nil && info.FullMethod == linkMethod {
			ends.WithLabelValues(status.Code(err).String()).Inc()
			log.Log(stream.Context(), levelOf(status.Code(err)), "link failed", "peer.address", from.Addr.String(), "error", err)
		}
		return err
	}
}

// serveGRPC serves until ctx ends, and then gives calls under way a moment to finish.
func serveGRPC(ctx context.Context, s *grpc.Server, listeners ...net.Listener) error {
	var serving sync.WaitGroup
	defer serving.Wait()
	served := make(chan error, len(listeners))
	for _, listener := range listeners {
		serving.Go(func() { served <- s.Serve(listener) })
	}
	select {
	case err := <-served:
		s.Stop()
		return fmt.Errorf("serving gRPC: %w", err)
	case <-ctx.Done():
	}
	impatient := time.AfterFunc(daemon.DrainTimeout, s.Stop)
	defer impatient.Stop()
	s.GracefulStop()
	return nil
}
