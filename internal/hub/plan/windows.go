package plan

import (
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/install"
)

// HasWindows reports whether a rollout keeps to a window of its own, or to those of its clusters.
func HasWindows(spec *towlinev1.RolloutSpec) bool {
	return spec.GetWindow() != nil || spec.GetClusterWindows()
}

// windowsOn returns the windows in which a cluster may start on a distribution. With none, it may start at any time.
func windowsOn(cluster Cluster, spec *towlinev1.RolloutSpec) []*towlinev1.Window {
	switch {
	case spec.GetClusterWindows():
		return cluster.Windows
	case spec.GetWindow() != nil:
		return []*towlinev1.Window{spec.GetWindow()}
	}
	return nil
}

// setWindows puts the windows in an order's terms, unless a user has let the order past them.
func setWindows(terms *agentv1.Terms, cluster Cluster, dist Distribution, current *Assignment) {
	windows := windowsOn(cluster, dist.Rollout)
	if len(windows) == 0 {
		return
	}
	// The leave is good for the order that waited when it was given, and for no later one.
	hadLeave := current.pendingTerms().GetWindowsIgnored() && proto.Equal(current.Order.GetHold(), dist.Hold)
	if (cluster.IgnoreWindows || hadLeave) && !terms.GetWithheld() {
		terms.WindowsIgnored = true
		return
	}
	terms.Window = windows[0]
	terms.MoreWindows = windows[1:]
	terms.TimeZone = cluster.TimeZone
}

// needsSeveralWindows reports whether only an agent that knows of several windows may be sent the order.
// An upgrade must reach every agent, so an older one is given just the first window for that.
func (a *Assignment) needsSeveralWindows() bool {
	return len(a.Order.GetTerms().GetMoreWindows()) > 0 && !a.withheld() && a.name() != install.AgentName
}
