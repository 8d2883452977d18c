package plan

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// Under a freeze an assignment still says what the cluster should have. Its mark says that the order is blocked:
// it is not sent, its content cannot be fetched, and an agent that waits with it is told not to start.

// Blocked reports whether the order waits for a freeze, or for its wave after one.
func (a *Assignment) Blocked() bool { return a != nil && a.Held == nil && a.Freeze.GetBlocked() }

// Troubled reports whether the order is blocked, and something is wrong with the revision that the cluster has meanwhile.
func (a *Assignment) Troubled() bool { return a.Blocked() && a.Previous.GetTrouble() != "" }

// FreezeReason returns the reason of the freeze that blocks the order, or nothing.
func (a *Assignment) FreezeReason() string {
	if !a.Blocked() || !IsFreezeReason(a.Freeze.GetReason()) {
		return ""
	}
	return a.Freeze.GetReason()
}

// skipped reports whether a freeze keeps the cluster out of the distribution's rollout.
func (a *Assignment) skipped() bool { return a != nil && a.Freeze.GetSkipped() }

// frozen is skipped, or else the order waits for a freeze on site, or for a dependency or an heir that is frozen.
func (a *Assignment) frozen() bool {
	return a.skipped() || a.waiting() && a.Delivery.GetReason() == protocol.ReasonSiteFreeze || awaitsFrozenOther(a.delivery())
}

// lags reports whether a freeze has kept the cluster from a change, which it is to get afterwards.
func (a *Assignment) lags() bool { return a.Freeze.GetMissedWaves() || len(a.Freeze.GetIds()) > 0 }

// explainFreeze tells users what waits for a freeze. It leaves what the agent says of its own work.
func (a *Assignment) explainFreeze() {
	d, mark := a.Delivery, a.Freeze
	atRest := d.GetState() == deliveryHealthy || a.withheld() || a.waiting() && a.changesNothing()
	if awaitsFrozenOther(d) {
		return // The freezes are another distribution's.
	}
	d.Freezes = nil
	if a.isHeld() || mark.GetReason() == "" || !mark.GetBlocked() && !atRest {
		return
	}
	d.Freezes = mark.GetNames()
	a.setReason(mark.GetReason(), mark.GetMessage())
	if trouble := a.Previous.GetTrouble(); trouble != "" && mark.GetBlocked() {
		d.Message += fmt.Sprintf("; meanwhile revision %d %s", a.Previous.GetRevision(), trouble)
	}
}

// withMark returns the assignment with another mark, which may be nil. The result is a itself if nothing changes.
func (a *Assignment) withMark(mark *storev1.FreezeMark, options AssignOptions) *Assignment {
	if proto.Size(mark) == 0 {
		mark = nil
	}
	next := a.clone()
	if was := a.Freeze.GetReason(); was != "" && was == a.Delivery.GetReason() {
		next.setReason("", "")
		next.explainIfWithheld()
	}
	next.Freeze = mark
	switch {
	case mark.GetBlocked() && a.Order.GetHold() != nil:
		next.setState(deliveryWaiting, "", "", options.Now) // The agent may have tried to take it.
		next.Delivery.Pull = nil
	case !mark.GetBlocked() && a.Blocked():
		next.Delivery.Problems = nil
	}
	next.explainFreeze()
	return nextIfChanged(a, next)
}

// noteStart notes that the agent has started on the order, which no freeze can take back.
// had is the revision that it had started on before this report.
func (a *Assignment) noteStart(had int64) {
	a.Previous = nil
	if a.Freeze == nil {
		return
	}
	mark := proto.CloneOf(a.Freeze)
	mark.Passed = nil
	if mark.GetBlocked() { // The freeze came a moment too late.
		mark = &storev1.FreezeMark{MissedWaves: mark.GetMissedWaves(), PassedPins: mark.GetPassedPins()}
	}
	if a.hasTurnForOrder() && a.Delivery.GetRevision() != had {
		mark.MissedWaves = false
		mark.Thawed = 0
	}
	a.Freeze = mark
	if proto.Size(mark) == 0 {
		a.Freeze = nil
	}
}

// NeedsReplan reports whether a report has changed what freezes mean for an assignment, so that it must be assigned again.
func NeedsReplan(current, next *Assignment) bool {
	if next == nil || next == current {
		return false
	}
	if next.Taken() {
		return current.Blocked() || next.Freeze.GetRestoring()
	}
	return next.Blocked() && next.goesBack() && next.Previous.GetFailed()
}

// Pending reports whether the agent has yet to start on an order that the hub may send.
func (a *Assignment) Pending() bool { return a != nil && a.Held == nil && a.pending() }

// withheldOrder returns the order in the form that has any agent drop what it was waiting to take.
// An agent that has taken this very order meanwhile ignores it.
func (a *Assignment) withheldOrder() *agentv1.Assignment {
	order := proto.CloneOf(a.Order)
	order.Terms = &agentv1.Terms{Withheld: true}
	return order
}

// FallbackRevision returns an earlier revision that a frozen or thawed cluster may be sent again, or zero.
func (a *Assignment) FallbackRevision() int64 {
	if a.Freeze != nil && a.pending() {
		return a.startedRevision()
	}
	return a.Turn.GetThawedFrom()
}

// passesDependency reports whether an order that was let past a freeze need not wait for a dependency.
// That is so if the dependency is healthy as it is, and only its next change waits for a freeze.
func (a *Assignment) passesDependency(dependency *Assignment) bool {
	staysHealthy := dependency.FreezeReason() != "" && dependency.previous().GetHealthy() && !dependency.Previous.GetLost()
	return staysHealthy && len(a.Freeze.GetPassed()) > 0
}
