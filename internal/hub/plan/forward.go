package plan

import (
	"fmt"
	"slices"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// rollForward passes one wave after another, until one has to be waited for or the rollout stops.
func (a *advance) rollForward() {
	for {
		a.recallTurns()
		waves := arrange(a.spec, a.participants, a.progress)
		a.evaluate(waves)
		if a.rollout.GetState() != rolloutProgressing {
			return
		}
		if failed := a.failuresOverBudget(waves); len(failed) > 0 {
			a.fail(failed)
			continue // Once more, to recall the turns that have not started and to count again.
		}

		current := int(a.rollout.GetCurrentWave())
		if current == len(waves) {
			a.releaseThawed(waves)
			a.complete(len(waves))
			return
		}
		// Clusters that come late to an earlier wave get their turns too, even while this one waits to be promoted.
		if a.needsPromotion(waves[current:]) {
			a.giveTurns(waves, current-1)
			a.waitForPromotion(waves[current])
			return
		}
		a.giveTurns(waves, current)
		if reason, message := a.whyWaveWaits(waves[current]); reason != "" {
			a.setMessage(reason, "%s", message)
			return
		}
		a.passCurrentWave()
	}
}

// evaluate gives each cluster its status, and counts them for each wave.
func (a *advance) evaluate(waves []wave) {
	a.rollout.Waves = nil
	for _, w := range waves {
		counts := &towlinev1.WaveStatus{Name: w.GetName(), Manual: w.GetManual(), Total: int32(len(w.clusters))}
		for _, p := range w.clusters {
			switch {
			case a.hasTurn(p):
				p.status = a.evaluator.evaluate(p)
			case p.eligible() || p.awaited():
				p.status = statusWaiting
			default:
				p.status = statusOffline
			}
			p.status.addTo(counts)
		}
		counts.Skipped = countSkipped(w.clusters)
		a.rollout.Waves = append(a.rollout.Waves, counts)
	}
}

// giveTurns gives the revision to the clusters that can take it, in the waves up to and including last.
func (a *advance) giveTurns(waves []wave, last int) {
	gaveAny := false
	for i, w := range waves[:last+1] {
		for _, p := range w.clusters {
			if a.hasTurn(p) || !p.eligible() {
				continue
			}
			p.giveTurn(a.newTurn(p, i), a.rollout.GetCompletedRevision())
			gaveAny = true
		}
	}
	if gaveAny {
		a.evaluate(waves)
	}
}

// needsPromotion reports whether the first of the remaining waves waits for a user. A manual wave does so
// even if it is empty, for the sake of the clusters in the waves after it.
func (a *advance) needsPromotion(remaining []wave) bool {
	if !remaining[0].GetManual() || a.progress.GetPromoted() {
		return false
	}
	isAffected := func(p *participant) bool {
		fromEarlierRound := a.hasTurn(p) && p.turn.GetRound() < a.progress.GetRound()
		return !fromEarlierRound && !p.Assignment.skipped()
	}
	return slices.ContainsFunc(remaining, func(w wave) bool { return slices.ContainsFunc(w.clusters, isAffected) })
}

func (a *advance) waitForPromotion(w wave) {
	alreadyWaiting := a.rollout.GetReason() == protocol.ReasonPromotion
	a.setMessage(protocol.ReasonPromotion, "wave %s waits for %s", w.GetName(), a.promoteCommand())
	if !alreadyWaiting {
		a.addEvent("AwaitingPromotion", a.rollout.GetMessage())
	}
}

func (a *advance) promoteCommand() string {
	return "`towline rollout promote " + a.rollout.GetDistribution() + "`"
}

// whyWaveWaits returns what keeps a wave from passing. The reason is empty if nothing does.
func (a *advance) whyWaveWaits(w wave) (reason, message string) {
	subject := "wave " + w.GetName()
	if deploying := withStatus(w.clusters, statusDeploying); len(deploying) > 0 {
		return "Deploying", subject + " waits for " + a.describeAll(deploying)
	}
	if silent := withStatus(w.clusters, statusSilent); len(silent) > 0 {
		return "Silent", subject + " waits to hear again from " + listNames(silent)
	}
	// Every eligible cluster has its turn by now, so those that still wait for one are awaited.
	if awaited := withStatus(w.clusters, statusWaiting); len(awaited) > 0 {
		return "Silent", subject + " waits for " + listNames(awaited) + " to come back, since the hub has restarted"
	}
	if deferred := withStatus(w.clusters, statusDeferred); len(deferred) > 0 {
		return protocol.ReasonDeferred, subject + " waits for " + a.describeAll(deferred)
	}
	if soaking := withStatus(w.clusters, statusSoaking); len(soaking) > 0 {
		return "Soaking", subject + " waits for " + listNames(soaking) + " to stay healthy for " + a.evaluator.soak.String()
	}

	// Nothing is under way. A wave that has any clusters needs one that has passed, or it has shown nothing.
	if len(w.clusters) == 0 || len(withStatus(w.clusters, statusPassed)) > 0 {
		return "", ""
	}
	if failed := withStatus(w.clusters, statusFailed); len(failed) > 0 {
		return "NobodyHealthy", subject + " has no healthy cluster: " + a.describeAll(failed)
	}
	offline := withStatus(w.clusters, statusOffline)
	if w.allFrozen() && a.anyPassed() {
		return "", ""
	}
	if w.allFrozen() {
		return protocol.ReasonFreeze, subject + " has only frozen clusters (" + listNames(offline) + "), " +
			"and no other has tried the revision; it waits for a cluster to thaw, or for " + a.promoteCommand()
	}
	return protocol.ReasonOffline, subject + " has no cluster that is connected and active; " +
		"it waits for any of " + listNames(offline) + ", or for " + a.promoteCommand()
}

func (a *advance) passCurrentWave() {
	counts := a.rollout.GetWaves()[a.rollout.GetCurrentWave()]
	if counts.GetPassed() > 0 {
		healthy := text.Count(counts.GetPassed(), "healthy cluster")
		a.addEvent("WavePassed", fmt.Sprintf("wave %s has passed, with %s", counts.GetName(), healthy))
	}
	a.rollout.CurrentWave++
	a.rollout.Reason = ""
	a.progress.Promoted = false
}

func (a *advance) complete(waveCount int) {
	a.rollout.State = rolloutComplete
	a.rollout.CompletedRevision = a.rollout.GetRevision()
	a.progress.ReleasedTo = nil
	a.rollout.CurrentWave = int32(waveCount - 1)
	a.setMessage("", "every wave has passed")
	a.addEvent("RolloutComplete", a.rollout.GetMessage())
}
