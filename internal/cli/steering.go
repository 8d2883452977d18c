package cli

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text/display"
)

// resumeRollout warns before it sends out a revision that was given up. It does not ask, since scripts run it too.
func (a *app) resumeRollout(ctx context.Context, name string, revision int64) (*towlinev1.Rollout, error) {
	r, err := a.hub.Rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: name})
	if err != nil && status.Code(err) != codes.NotFound { // Resuming says better why there is no rollout.
		return nil, err
	}
	warning := display.RetryWarning(r)
	if warning != "" && (revision == 0 || revision == r.GetRevision()) {
		a.warn(warning)
		revision = r.GetRevision()
	}
	return a.hub.Rollouts.ResumeRollout(ctx, &towlinev1.ResumeRolloutRequest{Distribution: name, Revision: revision})
}

// undoRollout says where an undo goes and what it would move, and then asks.
func (a *app) undoRollout(ctx context.Context, req *towlinev1.UndoRolloutRequest) (*towlinev1.Rollout, error) {
	name := req.GetDistribution()
	req.ValidateOnly = true
	planned, err := a.hub.Rollouts.UndoRollout(ctx, req)
	if err != nil {
		return nil, err
	}
	a.say("going back to the objects of revision %d", planned.GetRestoredRevision())
	if err := a.warnOfMoves(ctx, name, planned.GetRestoredRevision()); err != nil {
		a.warn("cannot tell whether that moves objects to another namespace: " + status.Convert(err).Message())
	}
	a.warnOfFreezes(ctx, req.GetPastFreezes(), name)
	if err := a.confirm(ctx, "Take every cluster of "+name+" back at once?"); err != nil {
		return nil, err
	}
	// What is done is what was said.
	req.Revision = planned.GetRevision() - 1
	req.ToRevision = planned.GetRestoredRevision()
	req.ValidateOnly = false
	return a.hub.Rollouts.UndoRollout(ctx, req)
}

// warnOfMoves compares the namespace of a revision with that of the newest, and of the last that completed.
func (a *app) warnOfMoves(ctx context.Context, name string, to int64) error {
	r, err := a.hub.Rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: name})
	if err != nil {
		return err
	}
	revisions, err := seq.Collect(a.revisionKind().list(ctx, listFilter{distribution: name}), 0)
	if err != nil {
		return err
	}
	target := slices.IndexFunc(revisions, func(revision *towlinev1.Revision) bool { return revision.GetNumber() == to })
	if target < 0 {
		return nil // The undo will say that it has gone.
	}
	for _, from := range revisions {
		inUse := from.GetNumber() == r.GetRevision() || from.GetNumber() == r.GetCompletedRevision()
		if warning := display.MoveWarning(from, revisions[target]); inUse && warning != "" {
			a.warn(warning)
		}
	}
	return nil
}
