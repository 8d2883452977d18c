package apply

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/protocol"
)

// considerOffer takes an offer if this is the time, and reports whether it has been dealt with.
func (w *worker) considerOffer(ctx context.Context, o *offer, conditions decide.Conditions, next *schedule) bool {
	facts := w.offerFacts(o, conditions)
	action := w.prePull(ctx, o, facts, decide.Offer(facts))
	w.lastOffer = o
	next.wakeAt(action.WakeAt)

	switch action.Verb {
	case decide.Ignore:
		w.applier.worked.Raise()
		if !proto.Equal(o.assignment.GetStamp(), w.current.Assignment.GetStamp()) {
			w.log.Warn("ignoring an assignment that is not later than the one held")
		}
		w.applier.noteTaken(w.name, o, w.current.Assignment)
		return true
	case decide.Take:
		w.applier.worked.Raise()
		err := w.take(ctx, o, facts)
		if err == nil {
			w.applier.noteTaken(w.name, o, w.current.Assignment)
			w.applier.publish(w.name, w.current.Assignment, decide.JustTaken(w.current.Revision), nil)
			return true
		}
		action = decide.AfterFailedTake(err)
	}

	w.offerProblem = action.Problem
	next.retryIf(action.Retry)
	if action.Verb == decide.Decline {
		w.applier.noteDeclined(w.name, o, action.Problem.Reason)
	}
	return false
}

func (w *worker) offerFacts(o *offer, conditions decide.Conditions) decide.OfferFacts {
	facts := decide.OfferFacts{
		Offered:     o.assignment,
		Current:     w.current,
		Unreadable:  w.unreadable,
		Problem:     w.offerProblem,
		TriedBefore: w.lastOffer == o,
		SiteFreeze:  w.applier.knownSiteFreeze(),
		Failing:     w.failing,
		Hooks:       w.hooks,
		Permission:  conditions.Permission,
		RetryDue:    conditions.RetryDue,
		Now:         time.Now(),
	}
	if terms := o.assignment.GetTerms(); terms.GetWindow() != nil {
		facts.Zone, facts.ZoneErr = time.LoadLocation(terms.GetTimeZone())
	}
	return facts
}

// noteFailing remembers whether the current revision is failing. A rollback under a freeze on site waits for just that.
func (w *worker) noteFailing(failing, offerWaits bool) {
	if failing && !w.failing && offerWaits {
		w.retryNow()
	}
	w.failing = failing
}

// take fetches and stores an offer. Until that has worked, the worker is as it was.
// An offer that has waited may have been withdrawn unheard, so the hub is asked first.
func (w *worker) take(ctx context.Context, o *offer, facts decide.OfferFacts) error {
	if facts.TriedBefore {
		if err := w.recheck(ctx, o); err != nil {
			return err
		}
	}
	assignment, content, err := w.contentOf(ctx, o)
	if err != nil {
		return fmt.Errorf("fetching the objects: %w", err)
	}
	revision, err := decide.ReadRevision(protocol.HoldOf(assignment), content, w.current.Revision, w.applier.agentWorkload)
	if err != nil {
		clear(w.blobs)
		return err
	}
	// The watch may lag, and the fetch may have taken long.
	if facts.SiteFreeze, err = w.applier.readSiteFreeze(ctx); err != nil {
		return err
	}
	if err := facts.CheckSiteFreeze(); err != nil {
		return err
	}
	assignment = w.current.StillConfined(assignment)
	assignment = w.current.StillKeeping(assignment, w.inventory.unwanted(revision.Wanted(assignment.GetHold())))
	inherited := w.inventory.sorted()
	if w.current.ReleasedBy(o.assignment) {
		inherited = w.current.LettingGo(inherited)
	}
	trial := w.current.TrialFor(o.assignment, time.Now())
	return w.commit(ctx, decide.Current{Assignment: assignment, Revision: revision, Trial: trial}, inherited)
}

// contentOf returns an offer's assignment and its content, as they are to be stored. A removal's content is only hooks.
func (w *worker) contentOf(ctx context.Context, o *offer) (*agentv1.Assignment, *statev1.Content, error) {
	if !o.assignment.GetRemove().GetRunHooks() {
		content, err := w.blobs.fetchContent(ctx, o, w.current.Revision)
		return o.assignment, content, err
	}
	removal, content, fetch := w.current.RemovalWithHooks(o.assignment)
	if !fetch {
		return removal, content, nil
	}
	content, err := w.blobs.fetchContent(ctx, o, w.current.Revision)
	return removal, &statev1.Content{Hooks: content.GetHooks(), Secrets: content.GetSecrets()}, err
}

// recheck asks the hub whether it still wants an offer.
func (w *worker) recheck(ctx context.Context, o *offer) error {
	err := o.fetch(ctx, o.assignment, nil, nil)
	if err == nil {
		return nil
	}
	if w.offerProblem == nil || w.offerProblem.Reason != decide.ReasonAwaitingHub { // It is tried again and again.
		w.log.Warn("not starting on an assignment, since the hub has not confirmed it", "error", err)
	}
	return fmt.Errorf("%w: %w", decide.ErrNotRechecked, err)
}
