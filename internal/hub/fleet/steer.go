package fleet

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
)

// steering is a request about a rollout.
type steering interface {
	GetDistribution() string
	GetRevision() int64
}

// steer runs fn on the distribution that a user names, and returns its rollout as it ends up.
func (f *Fleet) steer(ctx context.Context, user *towlinev1.User, req steering, fn func(*edit, *store.Distribution) error) (rollout *towlinev1.Rollout, err error) {
	undo, _ := req.(*towlinev1.UndoRolloutRequest)
	err = f.update(ctx, user.GetName(), undo.GetValidateOnly(), func(e *edit) error {
		e.scope = ScopeOf(user)
		dist, err := e.Distribution(ctx, req.GetDistribution())
		switch {
		case err != nil || !dist.Within(e.scope):
			return Missing(cmp.Or(err, store.ErrNotFound), "distribution", req.GetDistribution())
		case dist.GetDeleteTime() != nil:
			return status.Errorf(codes.FailedPrecondition, "%s is being deleted", dist.GetName())
		case req.GetRevision() != 0 && req.GetRevision() != dist.GetRevision():
			return status.Errorf(codes.Aborted, "the newest revision of %s is %d, and not %d; look at that first", dist.GetName(), dist.GetRevision(), req.GetRevision())
		}
		if err := fn(e, dist); err != nil {
			return err
		}
		if dist, err = e.Distribution(ctx, dist.GetName()); err != nil {
			return err
		}
		_, err = e.advance(ctx, dist)
		rollout = dist.Progress.GetRollout()
		return err
	})
	return rollout, err
}

// decide stores the progress that a user's wish has come to, with an event if it differs.
func (e *edit) decide(ctx context.Context, dist *store.Distribution, progress *storev1.Progress, refusal error, reason, verb string) error {
	if refusal != nil {
		return status.Error(codes.FailedPrecondition, refusal.Error())
	}
	if progress != dist.Progress {
		e.note(aboutDistribution(dist.GetName()), reason, "revision %d: %s", dist.GetRevision(), verb)
	}
	return e.putProgress(ctx, dist, progress)
}

// PauseRollout gives a revision to no more clusters.
func (f *Fleet) PauseRollout(ctx context.Context, user *towlinev1.User, req *towlinev1.PauseRolloutRequest) (*towlinev1.Rollout, error) {
	return f.steer(ctx, user, req, func(e *edit, dist *store.Distribution) error {
		progress, err := plan.Pause(dist.Progress, user.GetName()+" has paused it")
		return e.decide(ctx, dist, progress, err, "RolloutPaused", "paused")
	})
}

// ResumeRollout goes on with a rollout.
func (f *Fleet) ResumeRollout(ctx context.Context, user *towlinev1.User, req *towlinev1.ResumeRolloutRequest) (*towlinev1.Rollout, error) {
	return f.steer(ctx, user, req, func(e *edit, dist *store.Distribution) error {
		progress, err := plan.Resume(dist.Progress, e.now)
		return e.decide(ctx, dist, progress, err, "RolloutResumed", "resumed")
	})
}

// PromoteRollout opens a gate, or passes a wave.
func (f *Fleet) PromoteRollout(ctx context.Context, user *towlinev1.User, req *towlinev1.PromoteRolloutRequest) (*towlinev1.Rollout, error) {
	return f.steer(ctx, user, req, func(e *edit, dist *store.Distribution) error {
		rollout := dist.Progress.GetRollout()
		wave := protocol.CurrentWave(rollout)
		if cmp.Or(req.GetWave(), wave) != wave || cmp.Or(req.GetReason(), rollout.GetReason()) != rollout.GetReason() {
			return status.Errorf(codes.Aborted, "the rollout of %s has moved on from that gate; look at it first", dist.GetName())
		}
		members, err := e.members(ctx, dist)
		if err != nil {
			return err
		}
		outcome, err := plan.Promote(dist.Progress, members, req.GetForce())
		verb := "promoted at wave " + wave
		if req.GetForce() {
			verb += ", by force"
		}
		if err := e.decide(ctx, dist, outcome.Progress, err, "RolloutPromoted", verb); err != nil {
			return err
		}
		return e.carryOut(ctx, dist, members, outcome)
	})
}

// UndoRollout makes a new revision with the objects of an earlier one.
func (f *Fleet) UndoRollout(ctx context.Context, user *towlinev1.User, req *towlinev1.UndoRolloutRequest) (*towlinev1.Rollout, error) {
	var restored int64
	rollout, err := f.steer(ctx, user, req, func(e *edit, dist *store.Distribution) error {
		earlier, err := e.undoTarget(ctx, dist, req.GetToRevision())
		if err != nil {
			return err
		}
		restored = earlier.GetRevision()
		content, err := storedContent(newShelf(ctx, e.Reader, e.vault), earlier)
		if err != nil {
			return err
		}
		apply := &towlinev1.ApplyDistributionRequest{Name: dist.GetName(), Labels: dist.GetLabels(), Spec: undoneSpec(dist, earlier), Note: fmt.Sprint("undo: back to revision ", restored)}
		p := &proposal{before: dist, content: content}
		p.conclude(apply)
		e.note(aboutDistribution(dist.GetName()), "RolloutUndone", "revision %d: back to the objects of revision %d", dist.GetRevision(), earlier.GetRevision())
		_, _, err = e.enact(ctx, p, apply, true, f.KeepRevisions)
		return err
	})
	if err != nil {
		return nil, err
	}
	rollout = proto.CloneOf(rollout)
	rollout.RestoredRevision = restored
	return rollout, nil
}

// undoneSpec returns an earlier revision's spec, with what an undo keeps of the newest.
func undoneSpec(newest, earlier *store.Distribution) *towlinev1.DistributionSpec {
	spec, kept := proto.CloneOf(earlier.GetSpec()), newest.GetSpec()
	spec.Targets, spec.DependsOn, spec.Rollout = kept.GetTargets(), kept.GetDependsOn(), kept.GetRollout()
	return spec
}

// undoTarget returns the revision of a number, or for zero the last that completed with other objects.
func (e *edit) undoTarget(ctx context.Context, dist *store.Distribution, number int64) (*store.Distribution, error) {
	revisions, err := store.All(e.Revisions(ctx, dist.GetName(), dist.GetRevision()+1))
	if err != nil {
		return nil, err
	}
	for _, revision := range revisions {
		if revision.GetNumber() != number && (number != 0 || revision.GetRolloutState() != towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE) {
			continue
		}
		if earlier, err := atRevision(ctx, e.Reader, dist, revision.GetNumber()); err != nil || !sameObjects(earlier, dist) {
			return earlier, err
		} else if number != 0 {
			return nil, status.Errorf(codes.FailedPrecondition, "revision %d of %s has the same objects as the newest, so there is nothing to undo", number, dist.GetName())
		}
	}
	if number != 0 {
		return nil, noRevision(dist.GetName(), number)
	}
	return nil, status.Errorf(codes.FailedPrecondition, "no earlier revision of %[1]s has completed with other objects; pick one from `towline rollout history %[1]s`", dist.GetName())
}
