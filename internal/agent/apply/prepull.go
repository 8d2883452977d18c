package apply

import (
	"context"
	"fmt"
	"slices"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/prepull"
	"github.com/towline-io/towline/internal/agent/pullplan"
)

func (a *Applier) loadPuller(ctx context.Context) (*prepull.Puller, error) {
	return prepull.Load(ctx, prepull.Config{
		Agent:      a.Cluster.Agent(),
		Teams:      a.Teams,
		Namespace:  a.Namespace,
		Permission: a.pullPermission,
		Changed:    a.notePullChanged,
		Log:        a.Log,
	})
}

func (a *Applier) pullPermission() prepull.Permission {
	a.mu.Lock()
	defer a.mu.Unlock()
	return prepull.Permission{Leading: a.leading, Stopped: a.settings.GetFrozen() || a.siteFreeze != nil}
}

// notePullChanged has a distribution's worker consider its offer again.
func (a *Applier) notePullChanged(name string) {
	a.worked.Raise()
	a.mu.Lock()
	defer a.mu.Unlock()
	if box := a.mailboxes[name]; box != nil {
		box.worker.retryNow()
	}
}

// prePull starts or ends the pre-pull of an offer, and returns the action that takes it into account.
func (w *worker) prePull(ctx context.Context, o *offer, facts decide.OfferFacts, action decide.OfferAction) decide.OfferAction {
	puller := w.applier.puller
	switch facts.PrePull(action) {
	case decide.StopPrePull:
		puller.Stop(w.name)
		return action
	case decide.LeavePrePull:
		return action
	}

	due := action.Verb == decide.Take
	if status, started := puller.Status(o.assignment, due); started {
		return status.Gate(action)
	}
	if !facts.RetryDue && facts.Problem != nil {
		return decide.OfferAction{Verb: decide.Postpone, Problem: facts.Problem, Retry: true}
	}
	revision, err := w.readForPull(ctx, o)
	if err != nil {
		puller.Stop(w.name)
		return decide.AfterFailedFetch(err)
	}
	status := puller.Start(revision, due)
	if w.applier.inputFor(w.name).offer == nil { // A new link has dropped it during the fetch, and may not repeat it.
		puller.Stop(w.name)
	}
	return status.Gate(action)
}

// readForPull fetches an offer's content, and stores nothing. The blobs stay cached for when it is taken.
func (w *worker) readForPull(ctx context.Context, o *offer) (*pullplan.Revision, error) {
	content, err := w.blobs.fetchContent(ctx, o, w.current.Revision)
	if err != nil {
		return nil, fmt.Errorf("fetching the objects: %w", err)
	}
	w.blobs.keepOnly(o.assignment.GetHold(), content)
	revision, err := decide.ReadRevision(o.assignment.GetHold(), content, w.current.Revision, w.applier.agentWorkload)
	if err != nil {
		clear(w.blobs)
		return nil, err
	}
	return pullplan.Read(decide.Current{Assignment: o.assignment, Revision: revision}, w.current)
}

// keepOnly drops the blobs of earlier offers, which would otherwise pile up until one is taken.
func (c blobCache) keepOnly(hold *agentv1.Hold, content *statev1.Content) {
	index := c[string(hold.GetContent())]
	clear(c)
	c.put(hold.GetContent(), index)
	for _, blob := range slices.Concat(content.GetBlobs(), content.GetHooks(), content.GetSecrets()) {
		c.put(blob.GetDigest(), blob.GetData())
	}
}
