package hubtest

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// obey notes what the hub has ordered, and carries it out unless the agent is manual.
func (a *Agent) obey(l *link, orders *agentv1.Orders) error {
	for _, blob := range orders.GetBlobs() {
		if err := a.keepBlob(blob.GetDigest(), blob.GetData()); err != nil {
			return err
		}
	}
	a.mu.Lock()
	a.settings = orders.GetSettings()
	for _, assignment := range orders.GetAssignments() {
		a.assignments[assignment.GetDistribution()] = assignment
	}
	manual, outcome := a.manual, a.outcome
	a.mu.Unlock()
	if manual {
		return nil
	}
	for _, assignment := range orders.GetAssignments() {
		if err := a.carryOut(l, assignment, outcome); err != nil {
			return err
		}
	}
	return nil
}

func (a *Agent) carryOut(l *link, assignment *agentv1.Assignment, outcome *agentv1.HoldingStatus) error {
	current := a.Holding(assignment.GetDistribution())
	switch problem := assignment.GetHold().GetProblem(); {
	case assignment.GetTerms().GetWithheld(), !protocol.Replaces(assignment, current.GetStamp()):
	case assignment.GetRemove() != nil:
		l.send(a.remove(assignment))
	case problem != "":
		l.sendHolding(holdingOf(assignment, &agentv1.HoldingStatus{State: Failed, Reason: "Problem", Message: problem}))
	default:
		if err := a.fetchContent(l, assignment); err != nil {
			return err
		}
		holding := holdingOf(assignment, outcome)
		a.SetHolding(holding)
		l.sendHolding(holding)
	}
	return nil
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

// remove carries out a removal, and returns the message that confirms it.
func (a *Agent) remove(assignment *agentv1.Assignment) *agentv1.AgentMessage {
	a.Forget(assignment.GetDistribution())
	a.SetLastRemoval(assignment.GetStamp())
	removed := &agentv1.Removed{Distribution: assignment.GetDistribution(), Uid: assignment.GetUid(), Stamp: assignment.GetStamp()}
	return &agentv1.AgentMessage{Message: &agentv1.AgentMessage_Removed{Removed: removed}}
}

// Assignment returns the newest assignment that has arrived for a distribution, on any link, or nil.
func (a *Agent) Assignment(distribution string) *agentv1.Assignment {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.assignments[distribution]
}

func (a *Agent) requireAssignment(distribution string) *agentv1.Assignment {
	a.t.Helper()
	assignment := a.Assignment(distribution)
	if assignment == nil {
		a.t.Fatalf("%s has been sent no assignment of %s", a.Name, distribution)
	}
	return assignment
}

// Take makes the newest assignment what the cluster holds, without a word to the hub.
func (a *Agent) Take(distribution string) {
	a.t.Helper()
	a.SetHolding(holdingOf(a.requireAssignment(distribution), nil))
}

// Report reports a state for the newest assignment. In any state but Waiting, the cluster then holds it.
func (a *Agent) Report(distribution string, state towlinev1.DeliveryState, reason string) {
	a.t.Helper()
	holding := holdingOf(a.requireAssignment(distribution), Status(state, reason))
	if state != Waiting {
		a.SetHolding(holding)
	}
	a.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: holding}})
}

// ConfirmRemoval carries out the newest assignment, which is a removal.
func (a *Agent) ConfirmRemoval(distribution string) {
	a.t.Helper()
	a.Send(a.remove(a.requireAssignment(distribution)))
}

// Holding returns what the cluster holds of a distribution, or nil.
func (a *Agent) Holding(distribution string) *agentv1.Holding {
	a.mu.Lock()
	defer a.mu.Unlock()
	return proto.CloneOf(a.holdings[distribution])
}

// Holdings returns all that the cluster holds, in order of name.
func (a *Agent) Holdings() (holdings []*agentv1.Holding) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(a.holdings)) {
		holdings = append(holdings, proto.CloneOf(a.holdings[name]))
	}
	return holdings
}

// SetHolding makes the cluster hold something. The hub learns of it from the next Hello.
func (a *Agent) SetHolding(holding *agentv1.Holding) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.holdings[holding.GetDistribution()] = holding
}

// Forget makes the cluster hold nothing of a distribution. The hub learns of it from the next Hello.
func (a *Agent) Forget(distribution string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.holdings, distribution)
}

// SetLastRemoval sets the stamp that the next Hello gives as that of the last removal.
func (a *Agent) SetLastRemoval(stamp *agentv1.Stamp) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastRemoval = stamp
}

// Suspended reports whether the hub has last told the agent to change no workload.
func (a *Agent) Suspended() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.settings.GetFrozen()
}
