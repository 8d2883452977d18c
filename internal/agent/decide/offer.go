package decide

import (
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/window"
)

// reasonUnfit is the reason of a revision that does not go with this cluster's labels or values.
const reasonUnfit = "Unfit"

// ReasonAwaitingHub goes with ErrNotRechecked.
const ReasonAwaitingHub = "AwaitingHub"

// ErrNotRechecked is for an assignment that has waited, and that the hub has not said again that it wants.
var ErrNotRechecked = errors.New("the agent cannot confirm that the hub still wants it")

// Current is the assignment that a distribution works toward. It is all stored in the cluster.
type Current struct {
	// Assignment is nil until one is stored.
	Assignment *agentv1.Assignment
	Revision   Revision
	// Trial is set until the revision is confirmed, if it needs to be.
	Trial *Trial
	// Reverted says why the agent has gone back from the assignment, if it has.
	Reverted string
	// Taken is when the agent took the assignment, or went back from it.
	Taken time.Time
	// Restarts is the highest restarts of any hold that it has taken.
	Restarts int64
	// EarlierHolds has digests of the last few holds before this one.
	EarlierHolds [][]byte
}

// has reports whether a hold is the one that the distribution is at.
func (c Current) has(hold *agentv1.Hold) bool {
	return hold != nil && c.Reverted == "" && proto.Equal(hold, c.Assignment.GetHold())
}

// ReleasedBy reports whether taking an assignment leaves the current objects running, and no longer managed.
// That is so for a removal that orphans them, and for any assignment after such a removal that the agent has missed.
func (c Current) ReleasedBy(next *agentv1.Assignment) bool {
	if next.GetRemove().GetOrphan() {
		return true
	}
	through := next.GetReleaseThrough()
	if through == nil {
		return false
	}
	stamp := c.Assignment.GetStamp()
	return through.GetCounter() >= stamp.GetCounter() || protocol.Supersedes(next, stamp)
}

// OfferFacts is what decides whether an assignment that the hub has sent is taken.
type OfferFacts struct {
	Offered *agentv1.Assignment
	Current Current
	// Unreadable is why the distribution's stored state cannot be read, if it cannot.
	Unreadable error
	// Problem is why the last offer was not taken, and TriedBefore says that it was this very one.
	Problem     *Problem
	TriedBefore bool
	// SiteFreeze is the freeze that is in force in the cluster, or nil.
	SiteFreeze *towlinev1.SiteFreeze
	// Failing says that the agent has last seen the current revision as [IsFailing].
	Failing bool
	// Hooks is the record of the current revision's hooks.
	Hooks *statev1.Hooks

	Permission
	// RetryDue says that what has failed may be tried again.
	RetryDue bool
	Now      time.Time
	// Zone is the time zone of the assignment's window, and ZoneErr is why that could not be loaded.
	Zone    *time.Location
	ZoneErr error
}

// OfferVerb is what to do about an assignment.
type OfferVerb string

// The verbs of an OfferAction.
const (
	// Take fetches and stores the assignment.
	Take OfferVerb = "take"
	// Ignore drops an assignment that is not later than the current one.
	Ignore OfferVerb = "ignore"
	// Postpone leaves it for a later reconcile. Pruning may still wait for it.
	Postpone OfferVerb = "postpone"
	// Decline leaves it for a later reconcile too, but it is not expected soon, so nothing waits for it.
	Decline OfferVerb = "decline"
)

// OfferAction is what to do about an assignment.
type OfferAction struct {
	Verb OfferVerb
	// Problem is why it is postponed or declined.
	Problem *Problem
	// Retry asks for another reconcile after a while, and WakeAt for one at a time.
	Retry  bool
	WakeAt time.Time
}

// Offer says whether to take an assignment now.
func Offer(f OfferFacts) OfferAction {
	deferral, opens := f.deferral()
	action := f.choose(deferral)
	if !opens.IsZero() {
		action.WakeAt = opens
		action.Retry = true // Timers do not notice when the clock is set, or the machine has slept.
	}
	return action
}

func (f OfferFacts) choose(deferral *Problem) OfferAction {
	switch {
	case f.TriedBefore && f.Problem != nil && f.Problem.Refused && f.Problem.Reason != protocol.ReasonPullFailed:
		return OfferAction{Verb: Postpone, Problem: f.Problem}
	case f.Unreadable != nil:
		return OfferAction{Verb: Decline, Problem: Refusal("StateUnreadable", f.Unreadable.Error())}
	case f.Current.IsOthers(f.Offered):
		return OfferAction{Verb: Decline, Problem: NameTaken}
	case f.waitsForSiteFreeze():
		return OfferAction{Verb: Decline, Problem: frozenOnSite(f.SiteFreeze)}
	case f.Offered.GetHold().GetProblem() != "":
		return OfferAction{Verb: Decline, Problem: Refusal(reasonUnfit, f.Offered.GetHold().GetProblem())}
	case deferral != nil:
		return OfferAction{Verb: Decline, Problem: deferral}
	case !f.Writable:
		return OfferAction{Verb: Postpone, Problem: f.WhyNotWritable()}
	case !f.RetryDue:
		return OfferAction{Verb: Postpone, Problem: f.Problem, Retry: true}
	case f.isStale():
		return OfferAction{Verb: Ignore}
	}
	return OfferAction{Verb: Take}
}

// isStale reports whether the assignment is not later than the current one.
func (f OfferFacts) isStale() bool {
	current := f.Current.Assignment
	return current != nil && !protocol.Replaces(f.Offered, current.GetStamp())
}

// deferral returns why the assignment's Terms keep it from being taken now, if they do.
// If its windows are closed, it also returns when the first of them opens.
func (f OfferFacts) deferral() (_ *Problem, opens time.Time) {
	terms := f.Offered.GetTerms()
	switch {
	case f.Current.has(f.Offered.GetHold()):
		return nil, time.Time{} // Taking it changes nothing.
	case terms.GetWithheld():
		return &Problem{Reason: protocol.ReasonWave, Message: protocol.MessageWave, Deferred: true}, time.Time{}
	case terms.GetWindow() == nil:
		return nil, time.Time{}
	}
	hours, err := window.ParseAll(window.OfTerms(terms))
	if err != nil {
		return windowUnreadable(err), time.Time{}
	}
	if f.ZoneErr != nil {
		return windowUnreadable(f.ZoneErr), time.Time{}
	}
	now := f.Now.In(f.Zone)
	opens = hours.Next(now)
	if opens.Equal(now) {
		return nil, time.Time{}
	}
	message := "its window opens on " + opens.Format("Mon 2 Jan at 15:04, ") + f.Zone.String()
	return &Problem{Reason: protocol.ReasonWindow, Message: message, Deferred: true}, opens
}

func windowUnreadable(err error) *Problem {
	return Refusal("WindowUnreadable", "the agent cannot tell when its window is: "+err.Error())
}

// AfterFailedTake says what to do about an assignment that could not be fetched, read or stored.
func AfterFailedTake(err error) OfferAction {
	if errors.Is(err, ErrNotRechecked) { // It still waits, or the hub would take the agent to have started.
		return OfferAction{Verb: Postpone, Problem: &Problem{Reason: ReasonAwaitingHub, Message: err.Error(), Deferred: true}, Retry: true}
	}
	if frozen, ok := errors.AsType[frozenError](err); ok {
		return OfferAction{Verb: Decline, Problem: frozen.problem, Retry: true}
	}
	if errors.Is(err, errUnfit) {
		return OfferAction{Verb: Decline, Problem: Refusal(reasonUnfit, err.Error())}
	}
	return OfferAction{Verb: Postpone, Problem: Transient(err.Error()), Retry: true}
}
