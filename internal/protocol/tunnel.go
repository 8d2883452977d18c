package protocol

import (
	"errors"
	"fmt"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// TunnelAccesses has the ceilings on the tunnel, by the words that flags use.
var TunnelAccesses = map[string]towlinev1.TunnelAccess{
	"full":      towlinev1.TunnelAccess_TUNNEL_ACCESS_FULL,
	"read-only": towlinev1.TunnelAccess_TUNNEL_ACCESS_READ_ONLY,
	"off":       towlinev1.TunnelAccess_TUNNEL_ACCESS_OFF,
}

// TunnelWord returns the word for a ceiling, or "" if it is none.
func TunnelWord(access towlinev1.TunnelAccess) string {
	for word, value := range TunnelAccesses {
		if value == access {
			return word
		}
	}
	return ""
}

// A forward is a GET of ForwardPrefix + "CLUSTER/SERVICE" on the hub's HTTPS port, which asks for
// an upgrade to ForwardProtocol. After the 101, the connection is the service's.
const (
	ForwardPrefix   = "/forward/"
	ForwardProtocol = "tcp"
	// ClustersPrefix + NAME is a cluster's Kubernetes API there.
	ClustersPrefix = "/clusters/"
)

// Window is HTTP/2's flow-control window, as a flag: how many bytes of one stream may be on their
// way or unread. It is fixed, because gRPC's tuning of it sends pings that would more than double
// the cost of a heartbeat, and lets a stalled stream grow to 16 MiB.
type Window int32

// DefaultWindow gives one stream about 60 Mbit/s at a round trip of 100 ms.
const DefaultWindow Window = 1 << 20

// ForConnection returns the window of all streams together. It holds no memory, since gRPC gives it
// back as bytes arrive, and it leaves room for a heartbeat when some streams have a full window on its way.
func (w Window) ForConnection() int32 { return 8 * int32(w) }

// Type implements pflag.Value.
func (Window) Type() string { return "size" }

func (w Window) String() string { return fmt.Sprintf("%dKi", w>>10) }

// Set implements pflag.Value.
func (w *Window) Set(s string) error {
	var (
		n    int64
		unit string
	)
	_, _ = fmt.Sscanf(s, "%5d%s", &n, &unit)
	size := n * map[string]int64{"Ki": 1 << 10, "KiB": 1 << 10, "Mi": 1 << 20, "MiB": 1 << 20}[unit]
	if size < 64<<10 || size > 64<<20 {
		return errors.New("give a size from 64Ki to 64Mi")
	}
	*w = Window(size)
	return nil
}
