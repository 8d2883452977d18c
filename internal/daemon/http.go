package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	// headerTimeout keeps a client that connects and says nothing from holding a socket.
	headerTimeout = 10 * time.Second
	// idleTimeout does the same between requests.
	idleTimeout = 2 * time.Minute
	// DrainTimeout is how long requests under way may take once a program is stopping.
	DrainTimeout = 5 * time.Second
)

// Listen opens the TCP address that a flag names.
func Listen(ctx context.Context, flag, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is already in use; stop the program that has it, or choose another address with %s", address, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; give %s a [HOST]:PORT of this machine", err, flag)
	}
	return listener, nil
}

// ServeHTTP serves handler until ctx ends, and then lets requests under way finish.
func ServeHTTP(ctx context.Context, listener net.Listener, handler http.Handler, log hclog.Logger) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return fmt.Errorf("serving %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), DrainTimeout)
	defer cancel()
	if server.Shutdown(drain) != nil {
		_ = server.Close()
	}
	<-served
	return nil
}

// NewRegistry returns a metrics registry with the Go runtime's and the process's figures.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// Healthz answers 200: the program is running.
func Healthz(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") }

// OpsMux serves /healthz, /readyz and /metrics. ready says why the program is not ready.
func OpsMux(registry *prometheus.Registry, ready func(context.Context) error) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", Healthz)
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		Healthz(w, r)
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}

// AddProfiles serves pprof under /debug/pprof/, to callers on loopback only: an ops port must be
// open to probes and scrapers, and a profile costs CPU. The command line is not served, because it
// may hold a token.
func AddProfiles(mux *http.ServeMux) {
	for path, handler := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace} {
		mux.HandleFunc("GET /debug/pprof/"+path, func(w http.ResponseWriter, r *http.Request) {
			if host, _, _ := net.SplitHostPort(r.RemoteAddr); !net.ParseIP(host).IsLoopback() {
				http.Error(w, "profiles are served on loopback only; use a port forward", http.StatusForbidden)
				return
			}
			handler(w, r)
		})
	}
}
