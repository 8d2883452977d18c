package plan

import (
	"cmp"
	"fmt"
	"slices"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// rollbackWave is the wave of a turn that goes back to the last completed revision.
const rollbackWave = -1

const reasonClustersFailed = "ClustersFailed"

// rollbackTurn returns the turn that undoes another. It goes to the last completed revision, unless a freeze has
// kept the cluster from that one.
func rollbackTurn(undone *storev1.Turn, completed int64) *storev1.Turn {
	if from := undone.GetThawedFrom(); from != 0 && from < completed {
		return thawRollbackTurn(from)
	}
	return &storev1.Turn{Revision: completed, Wave: rollbackWave}
}

// returns reports whether the cluster has a turn to go back, in a rollback to the last completed revision.
func (p *participant) returns(completed int64) bool {
	if !isThawRollback(p.turn) {
		return p.turn.GetWave() == rollbackWave && p.turn.GetRevision() == completed
	}
	// It is never assigned a revision that the hub no longer keeps.
	justGiven := !isThawRollback(p.Assignment.GetTurn())
	return justGiven || p.Assignment.Delivery.GetRevision() == p.turn.GetRevision()
}

// failuresOverBudget returns the clusters that have failed, if they are more than maxFailures allows.
// A percentage is of the clusters that have been given the revision so far.
func (a *advance) failuresOverBudget(waves []wave) []*participant {
	var counted []*participant
	for _, w := range waves {
		for _, p := range w.clusters {
			if a.hasTurn(p) && !p.turn.GetExcused() {
				counted = append(counted, p)
			}
		}
	}
	budget := a.spec.GetMaxFailures()
	allowed := int(budget.GetCount()) + len(counted)*int(budget.GetPercent())/100
	if failed := withStatus(counted, statusFailed); len(failed) > allowed {
		return failed
	}
	return nil
}

// fail stops the rollout, or starts to roll it back.
func (a *advance) fail(failed []*participant) {
	waves := a.rollout.GetWaves()
	// The current wave is beyond the last if they had all passed.
	a.rollout.CurrentWave = min(a.rollout.GetCurrentWave(), int32(len(waves)-1))

	latest := slices.MaxFunc(failed, func(p, q *participant) int { return cmp.Compare(p.turn.GetWave(), q.turn.GetWave()) })
	a.setMessage(reasonClustersFailed, "wave %s failed: %s", waves[latest.turn.GetWave()].GetName(), a.describeAll(failed))
	failure := a.rollout.GetMessage()

	completed := a.rollout.GetCompletedRevision()
	wantsRollback := a.spec.GetOnFailure() == towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK
	isComplete := completed == a.rollout.GetRevision() // It is for added or thawed clusters alone.
	if wantsRollback && isComplete {
		a.rollout.Message += a.rollBackThawed()
	}
	if !wantsRollback || completed == 0 || isComplete {
		a.rollout.State = rolloutFailed
		a.addWarning("RolloutFailed", "paused, since "+a.rollout.GetMessage())
		return
	}
	a.rollout.State = rolloutRollingBack
	a.progress.Failure = failure
	a.addWarning("RolloutFailed", fmt.Sprintf("rolling back to revision %d, since %s", completed, failure))
}

// rollBack sends the clusters back to the last completed revision, and ends the rollout once they are there.
// It does not wait for those that are offline, which go back when they can.
func (a *advance) rollBack() {
	a.evaluator.soak = 0 // That revision has proved itself before.
	completed := a.rollout.GetCompletedRevision()
	var returning, staying []*participant
	for _, p := range a.participants {
		switch {
		case !a.released.scope.Has(p.Labels):
			p.turn = nil // That revision is not for this cluster, so it keeps what it has.
			if p.Assignment.hasStartedAfter(completed) {
				staying = append(staying, p)
			}
		case a.hasTurn(p) && p.started():
			p.turn = rollbackTurn(p.turn, completed)
		case a.hasTurn(p):
			p.recallTurn()
		}
		p.rollBackRecalls(completed)
		if !p.returns(completed) {
			continue
		}
		p.status = a.evaluator.evaluate(p) // This keeps the turn's times, so it runs for offline clusters too.
		if !p.eligible() && !p.awaited() {
			p.status = statusOffline
		}
		returning = append(returning, p)
	}
	a.setRollbackState(returning, staying)
}

// setRollbackState says how far a rollback has come, given the clusters that go back, and those that cannot.
func (a *advance) setRollbackState(returning, staying []*participant) {
	completed, failure := a.rollout.GetCompletedRevision(), a.progress.GetFailure()
	if len(staying) > 0 {
		failure = fmt.Sprintf("the failed revision stays on %s, outside the scope of revision %d; %s",
			listNames(staying), completed, failure)
	}
	lagging := slices.DeleteFunc(slices.Clone(returning), func(p *participant) bool { return !isThawRollback(p.turn) })
	if len(lagging) > 0 {
		failure = fmt.Sprintf("clusters that were frozen for revision %d go back to what they had: %s; %s",
			completed, listNames(lagging), failure)
	}
	if busy := withStatus(returning, statusDeploying, statusSilent, statusSoaking); len(busy) > 0 {
		a.setMessage("Deploying", "going back to revision %d waits for %s; %s", completed, a.describeAll(busy), failure)
		return
	}
	if failed := withStatus(returning, statusFailed); len(failed) > 0 {
		a.rollout.State = rolloutRollbackFailed
		a.setMessage(reasonClustersFailed, "going back to revision %d failed too: %s; before that, %s",
			completed, a.describeAll(failed), failure)
		a.addWarning("RollbackFailed", a.rollout.GetMessage())
		return
	}
	exceptions := ""
	if offline := withStatus(returning, statusOffline); len(offline) > 0 {
		exceptions = fmt.Sprintf(", but for %s, which will when they can", listNames(offline))
	}
	a.rollout.State = rolloutRolledBack
	a.setMessage(reasonClustersFailed, "the clusters have gone back to revision %d%s; %s", completed, exceptions, failure)
	a.addWarning("RolledBack", a.rollout.GetMessage())
}
