package links

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/towline-io/towline/internal/hub/agents"
)

type metrics struct {
	opened, throttled, orders prometheus.Counter
	closed                    *prometheus.CounterVec
}

func newMetrics(registry prometheus.Registerer, open func() float64) metrics {
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	m := metrics{
		opened:    counter("towline_links_opened_total", "Links that this replica has accepted."),
		throttled: counter("towline_agent_throttled_total", "Calls and messages that were delayed or refused, since their agent asks too much."),
		orders:    counter("towline_assignments_sent_total", "Assignments that have been sent to agents."),
		closed: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "towline_links_closed_total",
			Help: "Links that have ended, by cause: agent, silent, displaced, revoked, invalid, handover or hub.",
		}, []string{"cause"}),
	}
	for _, cause := range []string{"agent", "silent", "displaced", "revoked", "invalid", "handover", "hub"} {
		m.closed.WithLabelValues(cause)
	}
	registry.MustRegister(m.opened, m.throttled, m.orders, m.closed,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "towline_links", Help: "Links that this replica holds."}, open))
	return m
}

func causeOf(end error) string {
	switch code := status.Code(end); {
	case errors.Is(end, errSilent):
		return "silent"
	case errors.Is(end, agents.ErrDisplaced):
		return "displaced"
	case errors.Is(end, errHandedOver):
		return "handover"
	case code == codes.Unauthenticated:
		return "revoked"
	case code == codes.InvalidArgument, code == codes.ResourceExhausted, code == codes.Internal:
		// The last two are gRPC's, for a message that it cannot read.
		return "invalid"
	case code == codes.Canceled, errors.Is(end, context.Canceled):
		return "agent"
	}
	return "hub"
}
