package plan

import (
	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// maxPulls bounds the count of a pre-pull that an agent reports.
const maxPulls = 10_000_000

// pullFailed reports whether a delivery has failed on its images. Its agent has then touched nothing, and goes on trying.
func pullFailed(d *towlinev1.Delivery) bool {
	return d.GetState() == deliveryFailed && d.GetReason() == protocol.ReasonPullFailed
}

// notStarted reports whether the agent has yet to take the order, so that its terms still count.
func (a *Assignment) notStarted() bool { return a.waiting() || pullFailed(a.delivery()) }

// pullOf returns how far an agent says that a pre-pull has come, or nil once it has started on the hold.
func pullOf(d *towlinev1.Delivery, status *agentv1.HoldingStatus) *towlinev1.PullProgress {
	total := min(status.GetPull().GetTotal(), maxPulls)
	if total <= 0 || d.GetState() != deliveryWaiting && !pullFailed(d) {
		return nil
	}
	return &towlinev1.PullProgress{Total: total, Pulled: min(max(status.GetPull().GetPulled(), 0), total)}
}
