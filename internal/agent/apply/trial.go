package apply

import (
	"context"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/decide"
)

// continueTrial probes the hub if it is time, and then confirms the revision, gives it more time, or goes back.
func (w *worker) continueTrial(ctx context.Context, counts *towlinev1.ObjectCounts, retryDue bool, next *schedule) {
	trial := w.current.Trial
	now := time.Now()
	probe := trial.Observe(counts, now)
	next.wakeAt(trial.WakeTimes()...)
	next.retryIf(probe)
	if !probe || !retryDue {
		return
	}
	probeErr := w.applier.probeHub(ctx)
	if ctx.Err() != nil {
		return
	}

	var err error
	switch trial.AfterProbe(probeErr == nil, now) {
	case decide.ProbeAgain:
		return
	case decide.Revert:
		err = w.revert(ctx, trial.WhyReverted(probeErr))
	case decide.Confirm:
		err = w.confirm(ctx)
	case decide.Extend:
		trial.Extend(time.Now())
		w.inventory.unsaved = true
	}
	if err != nil {
		w.log.Warn("cannot store the end of a trial, retrying", "error", err)
		return
	}
	w.retryNow()
}

// confirm ends the trial, but only once that is stored. Nothing may be pruned while a restart could still go back.
func (w *worker) confirm(ctx context.Context) error {
	trial := w.current.Trial
	w.current.Trial = nil
	w.inventory.unsaved = true
	if err := w.save(ctx); err != nil {
		w.current.Trial = trial
		return err
	}
	return nil
}

// revert goes back to the trial's fallback.
func (w *worker) revert(ctx context.Context, why string) error {
	assignment := w.current.RevertedAssignment()
	revision, err := decide.ReadRevision(assignment.GetHold(), w.current.Trial.Fallback, w.current.Revision, w.applier.agentWorkload)
	if err != nil {
		return err
	}
	next := decide.Current{Assignment: assignment, Revision: revision, Reverted: why}
	if err := w.commit(ctx, next, w.inventory.sorted()); err != nil {
		return err
	}
	w.log.Warn("reverted", "why", why)
	return nil
}
