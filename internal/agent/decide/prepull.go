package decide

import "github.com/towline-io/towline/internal/protocol"

// PrePullVerb is what to do about the pre-pull of an assignment.
type PrePullVerb string

// The verbs for a pre-pull.
const (
	// RunPrePull starts it or lets it go on. The assignment is not taken until it is done.
	RunPrePull PrePullVerb = "run"
	// LeavePrePull neither starts nor ends it.
	LeavePrePull PrePullVerb = "leave"
	// StopPrePull ends any that the distribution has.
	StopPrePull PrePullVerb = "stop"
)

// PrePull says what to do about an assignment's pre-pull. action is what [Offer] has said.
func (f OfferFacts) PrePull(action OfferAction) PrePullVerb {
	hold := f.Offered.GetHold()
	waitsForWindow := action.Verb == Decline && action.Problem.Reason == protocol.ReasonWindow
	switch {
	case !f.Offered.GetTerms().GetPrePull(), hold == nil, f.Current.has(hold), f.isStale(), f.Suspended:
		return StopPrePull
	case action.Verb == Take, waitsForWindow && f.Writable:
		return RunPrePull
	case action.Verb == Postpone, waitsForWindow:
		return LeavePrePull
	}
	return StopPrePull
}

// AfterFailedFetch says what to do about an assignment whose content could not be read for its pre-pull.
// It still waits, or the hub would take the agent to have started.
func AfterFailedFetch(err error) OfferAction {
	action := AfterFailedTake(err)
	if !action.Problem.Refused {
		action.Problem = &Problem{Reason: protocol.ReasonPulling, Message: err.Error(), Deferred: true}
	}
	return action
}
