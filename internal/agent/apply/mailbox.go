package apply

import (
	"context"
	"time"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/protocol"
)

const (
	// arrivalTimeout is how long pruning waits for a revision that is on its way. That may want what another has dropped.
	arrivalTimeout = 5 * time.Minute
	// beforeRestart stands, among the arriving, for whatever was on its way when the agent last stopped.
	beforeRestart = ""
)

// offer is an assignment that is not stored yet.
type offer struct {
	assignment *agentv1.Assignment
	fetch      link.Fetch
}

// mailbox is what the link and one worker exchange. The applier's mu guards it. This file has the worker's side.
type mailbox struct {
	worker *handle
	// offer comes from the link.
	offer *offer
	// The rest comes from the worker. frozenOut is the last offer that has had to wait for a freeze on site.
	frozenOut *offer
	stored    *agentv1.Assignment
	report    *agentv1.Holding
	objects   []*towlinev1.ObjectStatus
}

func (box *mailbox) isFrozenOut() bool { return box.offer != nil && box.offer == box.frozenOut }

// input is what a reconcile starts from.
type input struct {
	// offer is nil if there is none.
	offer *offer
	// writes is done once the agent may not write. It is another context each time that it may again.
	writes context.Context
	// A leader whose cluster is suspended writes no workload, but still stores what it sees.
	suspended, leading bool
}

func (a *Applier) inputFor(name string) input {
	a.mu.Lock()
	defer a.mu.Unlock()
	return input{offer: a.mailboxes[name].offer, writes: a.writes, suspended: a.settings.GetFrozen(), leading: a.leading}
}

// knownSiteFreeze returns the freeze on site that is in force, as far as the agent has heard, or nil.
func (a *Applier) knownSiteFreeze() *towlinev1.SiteFreeze {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.siteFreeze
}

// noteTaken says that an offer has been dealt with, and which assignment is stored since.
func (a *Applier) noteTaken(name string, o *offer, stored *agentv1.Assignment) {
	a.mu.Lock()
	defer a.mu.Unlock()
	box := a.mailboxes[name]
	box.stored = stored
	a.puller.Stop(name)
	if box.offer == o {
		box.offer = nil
		box.frozenOut = nil
		a.stopAwaiting(name)
	}
}

// noteDeclined says that an offer is not expected soon, and why.
func (a *Applier) noteDeclined(name string, o *offer, reason string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mailboxes[name].frozenOut = nil
	if reason == protocol.ReasonSiteFreeze {
		a.mailboxes[name].frozenOut = o
	}
	if _, awaited := a.arriving[name]; awaited && a.mailboxes[name].offer == o {
		a.stopAwaiting(name)
	}
}

// stopAwaiting lets pruning go on, if it waited only for one distribution. The caller has locked mu.
func (a *Applier) stopAwaiting(name string) {
	delete(a.arriving, name)
	if len(a.arriving) == 0 {
		a.wakeAll()
	}
}

// isAnyArriving reports whether a revision may be on its way that could take objects from a distribution
// with some namespaces.
func (a *Applier) isAnyArriving(from protocol.Namespaces) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, since := range a.arriving {
		var namespaces protocol.Namespaces
		if box := a.mailboxes[name]; box != nil && box.offer != nil {
			namespaces = box.offer.assignment.GetNamespaces()
		}
		if time.Since(since) < arrivalTimeout && namespaces.Covers(from) {
			return true
		}
	}
	return false
}

// isHeirFrozenOut reports whether another distribution has a revision that waits for a freeze on site,
// and that could take objects from this one.
func (a *Applier) isHeirFrozenOut(name string, from protocol.Namespaces) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for other, box := range a.mailboxes {
		if other == name || !box.isFrozenOut() {
			continue
		}
		if offered := box.offer.assignment; offered.GetHold() != nil && protocol.Namespaces(offered.GetNamespaces()).Covers(from) {
			return true
		}
	}
	return false
}

// publish makes a status known to the link.
func (a *Applier) publish(name string, about *agentv1.Assignment, status *agentv1.HoldingStatus, objects []*towlinev1.ObjectStatus) {
	a.mu.Lock()
	defer a.mu.Unlock()
	box := a.mailboxes[name]
	if box.report.GetStatus().GetState() != status.GetState() {
		a.Log.Info("state changed", "distribution", name, "state", status.GetState().String(), "detail", status.GetMessage())
	}
	box.report = holdingOf(about, status)
	box.objects = objects
	a.changed.Raise()
}

// publishRepair makes a repair of drift known to the link. Those beyond a limit are only counted.
func (a *Applier) publishRepair(repair *agentv1.Repair) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.repairs == nil {
		a.repairs = &agentv1.Repairs{}
	}
	if len(a.repairs.GetRepairs()) < protocol.MaxRepairs {
		a.repairs.Repairs = append(a.repairs.Repairs, repair)
	} else {
		a.repairs.Untold++
	}
	a.changed.Raise()
}

// publishRemoval makes a finished removal known to the link.
func (a *Applier) publishRemoval(removed *agentv1.Removed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	box := a.mailboxes[removed.GetDistribution()]
	box.stored = nil
	box.report = nil
	box.objects = nil
	a.removed[removed.GetDistribution()] = removed
	a.lastRemoval = removed.GetStamp()
	a.changed.Raise()
}

// closeMailbox takes a worker's mailbox away, unless it has an offer. It reports whether it did.
func (a *Applier) closeMailbox(name string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.mailboxes[name].offer != nil {
		return false
	}
	delete(a.mailboxes, name)
	return true
}
