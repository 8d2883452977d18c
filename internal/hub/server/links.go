package server

import (
	"runtime"
	"sync"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

const linkMethod = agentv1.AgentService_Connect_FullMethodName

// lowPriority lets agents into one costly step of connecting one at a time, each after whatever else is ready
// to run. A storm of them thus takes the processor time that is spare, and users do not queue behind it.
type lowPriority struct{ mu sync.Mutex }

func (p *lowPriority) yield() {
	p.mu.Lock()
	defer p.mu.Unlock()
	runtime.Gosched()
}

// linksYield gives the opening of a link a low priority.
func linksYield() grpc.StreamServerInterceptor {
	var calls lowPriority
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if info.FullMethod == linkMethod {
			calls.yield()
		}
		return handler(server, stream)
	}
}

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

// countLinkEnds counts and logs the end of each link, also of one that is refused before it opens.
func countLinkEnds(log logging.Logger, registry prometheus.Registerer) grpc.StreamServerInterceptor {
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
