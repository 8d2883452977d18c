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

// Due reports whether an assignment should be sent on a link, where known is the stamp that the
// agent is known to have under that name.
func Due(a *Assignment, known *agentv1.Stamp) bool {
	if a.Order == nil || a.isHeld() || proto.Equal(a.Order.GetStamp(), known) {
		return false
	}
	// A withheld order is sent only to displace one that the agent may have.
	return a.Offered || !a.withheld()
}

// Offer returns what an assignment that is due becomes, and whether to send it. One that must wait says why.
// queue is the cluster's, and can is its agent's capabilities. full says that the agent may be
// given no further distribution.
func Offer(current *Assignment, queue Queue, can []agentv1.Capability, full bool) (next *Assignment, send bool) {
	next = current.clone()
	if reason, message := whyNotSend(current, queue, can, full); reason != "" {
		next.setReason(reason, message)
		return nextIfChanged(current, next), false
	}
	next.Offered = true
	switch next.Delivery.GetReason() {
	case reasonTooOld, reasonDependency, reasonDependents, reasonHandover, reasonFull:
		next.setReason("", "")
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

// blocked reports whether an assignment cannot be sent until a user acts. A rollout does not wait for that.
func (a *Assignment) blocked() bool {
	reason := a.Delivery.GetReason()
	return reason == reasonTooOld || reason == reasonFull
}

// deferred reports whether an assignment waits for a window, its images or another distribution. A rollout does wait for that.
func (a *Assignment) deferred() bool {
	switch a.delivery().GetReason() {
	case protocol.ReasonWindow, protocol.ReasonPulling, reasonDependency, reasonHandover:
		return a.waiting()
	}
	return false
}
