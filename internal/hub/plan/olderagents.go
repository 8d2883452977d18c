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

// HasOutdatedTerms reports whether the agent may be waiting to start on terms that it is too old to be told have changed.
func (a *Assignment) HasOutdatedTerms() bool {
	return a.Delivery.GetReason() == reasonTooOld && (a.needsSeveralWindows() || a.Order.GetTerms().GetPrePull())
}

// Withdrawal returns an order that has an older agent drop one that waits on outdated terms, or nil if it needs none.
// Such an agent starts on a change of values without asking the hub.
func Withdrawal(a *Assignment, known Known, can []agentv1.Capability) *agentv1.Assignment {
	// An agent that is too old in any other way must not see the order at all.
	if !a.HasOutdatedTerms() || a.Delivery.GetMessage() != whyTooOldForTerms(a, can) || !known.mayWaitBefore(a) {
		return nil
	}
	return a.withheldOrder()
}

// staysHealthyUnrestarted reports whether a distribution was healthy, and has only a restart that its agent is too old for.
func (a *Assignment) staysHealthyUnrestarted(can []agentv1.Capability) bool {
	tooOld := a.onlyRestarts() && !slices.Contains(can, agentv1.Capability_CAPABILITY_RESTART)
	return tooOld && a.waiting() && a.previous().GetHealthy() && !a.Previous.GetLost()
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
