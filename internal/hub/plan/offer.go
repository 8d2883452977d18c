package plan

import (
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// Why the hub does not send an assignment.
const (
	reasonTooOld     = "AgentTooOld"
	reasonDependency = "AwaitingDependency"
	reasonDependents = "AwaitingDependents"
	reasonFull       = "ClusterFull"
)

// turnedAway reports whether an assignment waits for what no rollout can wait for.
func (a *Assignment) turnedAway() bool {
	return a.Delivery.GetReason() == reasonTooOld || a.Delivery.GetReason() == reasonFull
}

// Due reports whether an assignment should be sent on a link, where known is the stamp that the
// agent is known to have under that name. One that is withheld is sent only to displace another.
func Due(a *Assignment, known *agentv1.Stamp) bool {
	return a.Order != nil && a.Held == nil && !proto.Equal(a.Order.GetStamp(), known) && (a.Offered || !a.withheld())
}

// Offer returns what an assignment that is due becomes, and whether to send it, for an agent with
// these capabilities on a cluster with all these assignments. full says that the agent may be given
// no further distribution. One that must wait says why.
func Offer(current *Assignment, all []*Assignment, can []agentv1.Capability, full bool) (next *Assignment, send bool) {
	next = current.clone()
	d := next.Delivery
	reason, message := obstacle(current, all, can)
	if full && !current.Offered {
		reason, message = reasonFull, "the cluster has as many distributions as one may have"
	}
	if reason != "" {
		d.Reason, d.Message = reason, message
		return changed(current, next), false
	}
	if next.Offered = true; slices.Contains([]string{reasonTooOld, reasonDependency, reasonDependents, reasonFull}, d.GetReason()) {
		d.Reason, d.Message = "", ""
	}
	return changed(current, next), true
}

func obstacle(a *Assignment, all []*Assignment, can []agentv1.Capability) (reason, message string) {
	order, needs := a.Order, []agentv1.Capability{agentv1.Capability_CAPABILITY_APPLY}
	if order.GetTerms() != nil {
		needs = append(needs, agentv1.Capability_CAPABILITY_TERMS)
	}
	for _, need := range needs {
		if !slices.Contains(can, need) {
			return reasonTooOld, "the agent lacks " + need.String() + "; upgrade it"
		}
	}
	if remove := order.GetRemove(); remove != nil {
		// Its dependents are not named, since whoever can read this may have no right to know of them.
		if !remove.GetOrphan() && slices.ContainsFunc(all, func(other *Assignment) bool {
			return other.Offered && slices.Contains(other.DependsOn, order.GetDistribution())
		}) {
			return reasonDependents, "a distribution that depends on it is still on the cluster"
		}
		return "", ""
	}
	if a.withheld() || order.GetTerms().GetRollback() || a.Delivery.GetAppliedRevision() == a.Delivery.GetRevision() {
		return "", ""
	}
	for _, name := range a.DependsOn {
		at := slices.IndexFunc(all, func(other *Assignment) bool { return other.Delivery.GetDistribution() == name })
		if at < 0 {
			return reasonDependency, "it depends on " + name + ", which the cluster is no target of"
		} else if all[at].Delivery.GetState() != towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY {
			return reasonDependency, "it depends on " + name + ", which is not healthy there"
		}
	}
	return "", ""
}

// deferred reports whether an assignment waits for a window or a dependency.
func (a *Assignment) deferred() bool {
	return a.waiting() && (a.Delivery.GetReason() == protocol.ReasonWindow || a.Delivery.GetReason() == reasonDependency)
}

// Cycle returns a chain of dependencies that leads from a distribution back to itself, or nil.
func Cycle(name string, dependsOn map[string][]string) []string {
	seen := map[string]bool{}
	var visit func(path []string) []string
	visit = func(path []string) []string {
		for _, next := range dependsOn[path[len(path)-1]] {
			if next == name {
				return append(path, next)
			}
			if !seen[next] {
				seen[next] = true
				if cycle := visit(append(path, next)); cycle != nil {
					return cycle
				}
			}
		}
		return nil
	}
	return visit([]string{name})
}
