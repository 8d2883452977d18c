package plan

import (
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// Why the hub does not send an assignment.
const (
	reasonTooOld     = "AgentTooOld"
	reasonDependency = protocol.ReasonDependency
	reasonDependents = protocol.ReasonDependents
	reasonHandover   = protocol.ReasonHandover
	reasonFull       = "ClusterFull"
)

// Known is the assignment that an agent is known to have under some name.
type Known struct {
	Stamp   *agentv1.Stamp
	Content []byte
	// Sent says that it was sent on this link, so that the agent may still be waiting to take it.
	// Withheld says that the agent was told not to.
	Sent, Withheld bool
}

// KnownFrom returns what an agent has once it has been sent an order.
func KnownFrom(order *agentv1.Assignment) Known {
	return Known{Stamp: order.GetStamp(), Content: order.GetHold().GetContent(), Sent: true, Withheld: order.GetTerms().GetWithheld()}
}

// mayWaitBefore reports whether the agent may be waiting to take an order that an assignment's own has replaced.
func (k Known) mayWaitBefore(a *Assignment) bool {
	return k.Sent && !k.Withheld && !proto.Equal(k.Stamp, a.Previous.GetStamp())
}

// Due reports whether an assignment should be sent on a link.
func Due(a *Assignment, known Known) bool {
	switch {
	case a.Order == nil || a.isHeld():
		return false
	case a.Blocked(): // It is sent only to displace one that the agent may be waiting to take.
		return known.mayWaitBefore(a)
	case proto.Equal(a.Order.GetStamp(), known.Stamp): // A freeze may have had it withheld, and have ended.
		return known.Withheld && a.pending() && !a.withheld()
	}
	// A withheld order is sent only to displace one that the agent may have.
	return a.Offered || !a.withheld()
}

// Offer returns what an assignment that is due becomes, and whether to send it. One that must wait says why.
// queue is the cluster's, and can is its agent's capabilities. full says that the agent may be
// given no further distribution.
func Offer(current *Assignment, queue Queue, can []agentv1.Capability, full bool) (next *Assignment, send bool) {
	if current.Blocked() {
		return current, current.Offered && slices.Contains(can, agentv1.Capability_CAPABILITY_TERMS)
	}
	next = current.clone()
	if reason, message := whyNotSend(current, queue, can, full); reason != "" {
		next.setReason(reason, message)
		next.Delivery.Freezes = queue.freezesOfOthers(current, reason)
		return nextIfChanged(current, next), false
	}
	next.Offered = true
	switch next.Delivery.GetReason() {
	case reasonTooOld, reasonDependency, reasonDependents, reasonHandover, reasonFull:
		next.setReason("", "")
		next.explainFreeze()
	}
	return nextIfChanged(current, next), true
}

// whyNotSend returns what keeps an assignment from being sent. The reason is empty if nothing does.
func whyNotSend(a *Assignment, queue Queue, can []agentv1.Capability, full bool) (reason, message string) {
	switch {
	case full && !a.Offered:
		return reasonFull, "the cluster has as many distributions as one may have"
	case !slices.Contains(can, agentv1.Capability_CAPABILITY_APPLY):
		return reasonTooOld, "the agent is too old to apply distributions; upgrade it"
	case a.Namespaces().Confined() && !slices.Contains(can, agentv1.Capability_CAPABILITY_CONFINE):
		return reasonTooOld, "the agent is too old to confine a team to its namespaces; ask an admin to upgrade it"
	case a.Order.GetTerms() != nil && !slices.Contains(can, agentv1.Capability_CAPABILITY_TERMS):
		return reasonTooOld, "the agent is too old for waves, windows, rollbacks and revertIfCutOff; upgrade it"
	case len(a.Order.GetHold().GetHealth()) > 0 && !slices.Contains(can, agentv1.Capability_CAPABILITY_HEALTH_RULES):
		return reasonTooOld, "the agent is too old for the rules in spec.health; upgrade it"
	case lacks(a, can, agentv1.Capability_CAPABILITY_CHART_HOOKS):
		return reasonTooOld, "the agent is too old to have a chart's hooks wait until the rest is healthy; upgrade it, or turn wait off"
	case lacks(a, can, agentv1.Capability_CAPABILITY_GENERATED_FIELDS):
		return reasonTooOld, "the agent is too old for a chart that generates values, such as a password; upgrade it"
	case a.Order.GetRemove().GetRunHooks() && !slices.Contains(can, agentv1.Capability_CAPABILITY_CHART_HOOKS):
		return reasonTooOld, "the agent is too old to run delete hooks; upgrade it, or delete the distribution again without --run-hooks"
	}
	if message := whyTooOldForTerms(a, can); message != "" {
		return reasonTooOld, message
	}
	return queue.whyWait(a)
}

// lacks reports whether an assignment's content needs a capability that is not among an agent's.
func lacks(a *Assignment, can []agentv1.Capability, capability agentv1.Capability) bool {
	return slices.Contains(a.Order.GetHold().GetRequires(), capability) && !slices.Contains(can, capability)
}

// stalled reports whether an assignment cannot start until a user acts, or a freeze ends. A rollout does not wait for that.
func (a *Assignment) stalled() bool {
	reason := a.Delivery.GetReason()
	return reason == reasonTooOld || reason == reasonFull || a.FreezeReason() != "" || a.frozen()
}

// deferred reports whether an assignment waits for a window, its images or another distribution. A rollout does wait for that.
func (a *Assignment) deferred() bool {
	switch a.delivery().GetReason() {
	case protocol.ReasonWindow, protocol.ReasonPulling, reasonDependency, reasonHandover:
		return a.waiting()
	}
	return false
}
