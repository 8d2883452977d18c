package apply

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/protocol"
)

// This file has the link's side of the mailboxes.

// Greet implements link.Holder.
func (a *Applier) Greet(hello *agentv1.Hello) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, box := range a.mailboxes {
		if box.isFrozenOut() {
			a.arriving[name] = time.Now() // Pruning goes on waiting for it.
		}
		if box.offer != nil { // The new link repeats it, if it is still to be taken.
			box.offer = nil
			box.worker.wake.Raise()
		}
		if box.stored == nil {
			continue
		}
		var reverted *agentv1.HoldingStatus
		if box.report.GetStatus().GetReason() == protocol.ReasonReverted {
			reverted = proto.CloneOf(box.report.GetStatus())
			reverted.Problems = nil // They follow. Those of every distribution would not fit in one message.
		}
		hello.Holdings = append(hello.Holdings, holdingOf(box.stored, reverted))
	}
	hello.LastRemoval = a.lastRemoval
	hello.Settings = a.settings
}

func holdingOf(assignment *agentv1.Assignment, status *agentv1.HoldingStatus) *agentv1.Holding {
	return &agentv1.Holding{
		Distribution: assignment.GetDistribution(),
		Uid:          assignment.GetUid(),
		Stamp:        assignment.GetStamp(),
		Content:      assignment.GetHold().GetContent(),
		Status:       status,
	}
}

// Order implements link.Holder.
func (a *Applier) Order(orders *agentv1.Orders, fetch link.Fetch) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, assignment := range orders.GetAssignments() {
		a.deliver(&offer{assignment: assignment, fetch: fetch})
	}
	// The first orders on a link repeat all that is still to come.
	for name := range a.arriving {
		if box := a.mailboxes[name]; box == nil || box.offer == nil {
			a.stopAwaiting(name)
		}
	}
	a.puller.Retain(func(name string) bool { return a.mailboxes[name] != nil && a.mailboxes[name].offer != nil })
	if !proto.Equal(a.settings, orders.GetSettings()) {
		a.settings = orders.GetSettings()
		a.reconfigured.Raise()
		a.updateWrites()
	}
}

// deliver puts an offer in its distribution's mailbox, in place of any earlier one. The caller has locked mu.
func (a *Applier) deliver(o *offer) {
	name := o.assignment.GetDistribution()
	if o.assignment.GetAction() == nil {
		a.Log.Warn("ignoring an assignment that this agent does not understand", "distribution", name)
		return
	}
	if a.mailboxes[name] == nil {
		a.addWorker(name, a.State.Slot(name))
	}
	box := a.mailboxes[name]
	box.offer = o
	a.arriving[name] = time.Now()
	box.worker.offered.Raise()
	box.worker.wake.Raise()
}

// Statuses implements link.Holder.
func (a *Applier) Statuses() []*agentv1.Holding {
	a.mu.Lock()
	defer a.mu.Unlock()
	var statuses []*agentv1.Holding
	for _, box := range a.mailboxes {
		if box.report != nil {
			statuses = append(statuses, box.report)
		}
	}
	return statuses
}

// TakeRemoved implements link.Holder.
func (a *Applier) TakeRemoved() []*agentv1.Removed {
	a.mu.Lock()
	defer a.mu.Unlock()
	removed := slices.Collect(maps.Values(a.removed))
	clear(a.removed)
	return removed
}

// TakeRepairs implements link.Holder.
func (a *Applier) TakeRepairs() *agentv1.Repairs {
	a.mu.Lock()
	defer a.mu.Unlock()
	repairs := a.repairs
	a.repairs = nil
	return repairs
}

// Objects implements link.Holder.
func (a *Applier) Objects(distribution string) []*towlinev1.ObjectStatus {
	a.mu.Lock()
	defer a.mu.Unlock()
	if box := a.mailboxes[distribution]; box != nil {
		return box.objects
	}
	return nil
}

// Changed implements link.Holder.
func (a *Applier) Changed() <-chan struct{} { return a.changed }
