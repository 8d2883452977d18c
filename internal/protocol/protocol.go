// Package protocol holds the rules of the link that hub and agent must both follow.
package protocol

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

const (
	// DefaultHeartbeat is the interval unless the hub sets another.
	DefaultHeartbeat = 15 * time.Second
	// MissedHeartbeats is how many intervals of silence end a link.
	MissedHeartbeats = 3
	// BackoffHeartbeats is the most intervals that an agent waits between attempts to connect. The
	// hub relies on it to tell an agent that is on its way back from one that is gone.
	BackoffHeartbeats = 2

	// MaxSkew is how far an agent's clock may be off before that is reported. It is more than a heartbeat
	// can be delayed by default.
	MaxSkew = time.Minute

	// AgentALPN is what an agent offers in its handshakes beside HTTP/2, so that the hub can let users go first.
	AgentALPN = "towline-agent"
	// MaxProblems is how many objects a status names.
	MaxProblems = 5
	// MaxRepairs is how many repairs of drift an agent tells of at a time.
	MaxRepairs = 100
	// MaxFetches is how many calls of FetchContent an agent has open at a time.
	MaxFetches = 8
	// MaxMessage is the most bytes in a status message.
	MaxMessage = 512
)

// Capabilities returns all that an agent of this version can do.
func Capabilities() []agentv1.Capability {
	return []agentv1.Capability{
		agentv1.Capability_CAPABILITY_APPLY,
		agentv1.Capability_CAPABILITY_TERMS,
		agentv1.Capability_CAPABILITY_HEALTH_RULES,
		agentv1.Capability_CAPABILITY_CHART_HOOKS,
		agentv1.Capability_CAPABILITY_GENERATED_FIELDS,
		agentv1.Capability_CAPABILITY_RECHECK,
		agentv1.Capability_CAPABILITY_KEEP,
		agentv1.Capability_CAPABILITY_CONFINE,
		agentv1.Capability_CAPABILITY_WINDOWS,
		agentv1.Capability_CAPABILITY_PRE_PULL,
		agentv1.Capability_CAPABILITY_RESTART,
	}
}

// HoldOf returns an assignment's hold, or for a removal that runs delete hooks the hold that has them. It may be nil.
func HoldOf(a *agentv1.Assignment) *agentv1.Hold {
	if hold := a.GetHold(); hold != nil {
		return hold
	}
	return a.GetRemove().GetHold()
}

// Replaces reports whether an agent takes an assignment in place of one with the stamp held.
func Replaces(next *agentv1.Assignment, held *agentv1.Stamp) bool {
	return next.GetStamp().GetCounter() > held.GetCounter() || Supersedes(next, held)
}

// Supersedes reports whether a user has overruled exactly the stamp held.
func Supersedes(next *agentv1.Assignment, held *agentv1.Stamp) bool {
	return next.GetSupersedes() != nil && proto.Equal(next.GetSupersedes(), held)
}

// Reasons of a delivery that both ends give or act on.
const (
	// ReasonWindow is why an agent waits with a hold, outside the window of its terms.
	ReasonWindow = "AwaitingWindow"
	// ReasonWave is why a hold is withheld.
	ReasonWave = "AwaitingWave"
	// MessageWave goes with it.
	MessageWave = "its wave of the rollout has not come"
	// ReasonDependency waits for a distribution that this one depends on.
	ReasonDependency = "AwaitingDependency"
	// ReasonDependents waits to be removed until those that depend on it are.
	ReasonDependents = "AwaitingDependents"
	// ReasonHandover waits for another distribution to take some of its objects.
	ReasonHandover = "AwaitingHandover"
	// ReasonFreeze waits for the end of a freeze. "Frozen" is the reason for the mode suspended.
	ReasonFreeze = "ChangeFreeze"
	// ReasonPinned is why a cluster stays on a revision that a pin names.
	ReasonPinned = "Pinned"
	// ReasonSiteFreeze is why an agent waits, while a freeze is set in its cluster.
	ReasonSiteFreeze = "SiteFreeze"
	// ReasonPulling is why an agent waits, while the nodes pull a hold's images.
	ReasonPulling = "PullingImages"
	// ReasonPullFailed is the failure of a hold with an image that cannot be pulled. No workload has been touched.
	ReasonPullFailed = "PrePullFailed"
	// ReasonOwnedByOther is the failure of an object that another distribution has.
	ReasonOwnedByOther = "OwnedByOther"
	// ReasonReverted is the failure of a hold that cut the cluster off.
	ReasonReverted = "Reverted"
)

// Reasons of a rollout that the command acts on.
const (
	// ReasonPromotion waits at the gate of a manual wave.
	ReasonPromotion = "Promotion"
	// ReasonOffline waits for a wave that has no cluster to hear from.
	ReasonOffline = "Offline"
	// ReasonDeferred waits for clusters that wait for their window, or for another distribution.
	ReasonDeferred = "Deferred"
)

// IsRoutine reports whether a delivery that is applying or progressing for some reason is merely on its way.
// Any other reason names an obstacle, such as ImagePullBackOff.
func IsRoutine(reason string) bool {
	return slices.Contains(routineReasons, reason)
}

var routineReasons = []string{
	"", "Waiting", "WaitingForHook", "NotReady", "Unknown", "Unconfirmed", "Terminating", "Replacing", "Changed", "Missing", "Frozen",
}

// DescribeSkew says how an agent's clock stands to the hub's, where it is ahead by skew.
func DescribeSkew(skew time.Duration) string {
	if skew < 0 {
		return fmt.Sprint((-skew).Round(time.Second), " behind the hub's")
	}
	return fmt.Sprint(skew.Round(time.Second), " ahead of the hub's")
}

// RevisionAt returns the revision that a delivery's cluster has or is at work on, or zero for none.
func RevisionAt(d *towlinev1.Delivery) int64 {
	if d.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_WAITING {
		return d.GetAppliedRevision()
	}
	return d.GetRevision()
}

// CurrentWave returns the name of the wave that a rollout has reached, or "" if it is at none.
func CurrentWave(r *towlinev1.Rollout) string {
	if waves, at := r.GetWaves(), int(r.GetCurrentWave()); at < len(waves) {
		return waves[at].GetName()
	}
	return ""
}
