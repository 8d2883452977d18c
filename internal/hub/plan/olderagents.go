package plan

import (
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// whyTooOldForTerms says which of an order's windows, pre-pull and restart an agent cannot keep to. It is empty if there is none.
func whyTooOldForTerms(a *Assignment, can []agentv1.Capability) string {
	switch {
	case a.needsSeveralWindows() && !slices.Contains(can, agentv1.Capability_CAPABILITY_WINDOWS):
		return "the agent is too old for several windows; upgrade it, or give its cluster only one"
	case a.Order.GetTerms().GetPrePull() && !slices.Contains(can, agentv1.Capability_CAPABILITY_PRE_PULL):
		return "the agent is too old to pull images ahead; upgrade it, or turn prePull off"
	case a.onlyRestarts() && !slices.Contains(can, agentv1.Capability_CAPABILITY_RESTART):
		return "the agent is too old to restart workloads; upgrade it"
	case lacks(a, can, agentv1.Capability_CAPABILITY_RESTART):
		return "the agent is too old for towline.io/restart-on-change; upgrade it, or take the annotation off"
	}
	return ""
}

// orderFor returns an order without the hub's own notes, and without what an agent would not understand.
// The result is order itself if it has neither.
func orderFor(order *agentv1.Assignment, can []agentv1.Capability) *agentv1.Assignment {
	terms := order.GetTerms()
	dropRestarts := order.GetHold().GetRestarts() != 0 && !slices.Contains(can, agentv1.Capability_CAPABILITY_RESTART)
	dropWindows := len(terms.GetMoreWindows()) > 0 && !slices.Contains(can, agentv1.Capability_CAPABILITY_WINDOWS)
	if !dropRestarts && !dropWindows && !terms.GetWindowsIgnored() && !terms.GetRestartOnly() {
		return order
	}
	order = proto.CloneOf(order)
	if dropRestarts {
		order.GetHold().Restarts = 0
	}
	if dropWindows {
		order.Terms.MoreWindows = nil
	}
	if terms != nil {
		order.Terms.WindowsIgnored = false
		order.Terms.RestartOnly = false
	}
	if proto.Size(order.GetTerms()) == 0 {
		order.Terms = nil
	}
	return order
}
