package hub

import (
	"net"
	"net/http"

	"github.com/coder/websocket"

	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/proxy"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/transport/kubeproxy"
	"github.com/towline-io/towline/internal/transport/socket"
	"github.com/towline-io/towline/internal/tunnel"
)

// httpsHandler is what the HTTPS port serves. gRPC connections that come in WebSockets go to webSockets.
func httpsHandler(tunnels *proxy.Proxy, dashboard http.Handler, webSockets *tunnel.Listener, throttle *auth.Throttle, authority func() *ca.CA) http.Handler {
	public := http.NewServeMux()
	public.HandleFunc("GET /healthz", daemon.Healthz)
	public.HandleFunc("GET /ca.crt", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-pem-file")
		_, _ = w.Write(authority().Bundle())
	})
	public.HandleFunc("GET "+protocol.WebSocketPath, func(w http.ResponseWriter, r *http.Request) {
		if ws, err := websocket.Accept(w, r, nil); err == nil { // Otherwise it has answered.
			webSockets.Hand(socket.WebSocket(ws, &net.TCPAddr{IP: throttle.Source(r).AsSlice()}))
		}
	})
	for _, root := range []string{"/api", "/apis", "/version", "/metrics", "/livez", "/readyz", "/openapi"} {
		public.HandleFunc(root, noCluster)
		public.HandleFunc(root+"/", noCluster)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if proxy.Handles(r.URL.Path) {
			tunnels.ServeHTTP(w, r)
			return
		}
		switch _, pattern := public.Handler(r); {
		case pattern == "":
			dashboard.ServeHTTP(w, r)
		case throttle.Allow(throttle.Source(r)):
			public.ServeHTTP(w, r)
		default:
			kubeproxy.WriteError(w, r, auth.ErrThrottled)
		}
	})
}

// noCluster answers a client that has dropped the path of its server's URL. A 404 would tell it that
// what it asked for does not exist.
func noCluster(w http.ResponseWriter, r *http.Request) {
	kubeproxy.WriteError(w, r, kubeproxy.Errorf(http.StatusBadRequest, "the path names no cluster; start it with %sNAME, also for `kubectl --raw`", protocol.ClustersPrefix))
}
