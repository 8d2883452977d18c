package plan

import (
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

// Clusters that thaw take the waves again, among themselves. For them the rollout starts a new round at its first wave.
// Clusters that have a turn from an earlier round keep it. A rollout that has completed is reopened for the thawed alone.

// thawed reports whether the cluster was left out of a release, and is no longer frozen.
func (a *Assignment) thawed() bool { return a.mark().GetMissedWaves() && !a.skipped() }

// AwaitsThawRound reports whether a thawed cluster would need a complete rollout to be reopened.
func (a *Assignment) AwaitsThawRound() bool {
	return a.thawed() && !a.isHeld() && !a.hasTurnForOrder()
}

// hasTurnForOrder reports whether a wave has given the cluster the revision that it is to have.
func (a *Assignment) hasTurnForOrder() bool {
	return a.Turn.GetRevision() == a.Delivery.GetRevision() && a.Turn.GetWave() != rollbackWave
}

// Reopened reports whether a rollout has completed before, and has since been for thawed clusters alone.
func Reopened(progress *storev1.Progress) bool { return progress.GetReopenedRound() != 0 }

// MayReopen reports whether a rollout is complete, and has waves for clusters that thaw.
func MayReopen(spec *towlinev1.RolloutSpec, progress *storev1.Progress) bool {
	return spec != nil && progress.GetRollout().GetState() == rolloutComplete
}

// reopen returns a complete rollout as one that goes on, if some thawed cluster can take it now. Otherwise it returns progress.
func reopen(spec *towlinev1.RolloutSpec, progress *storev1.Progress, targets []Target) *storev1.Progress {
	ready := func(t Target) bool {
		return t.Presence == Connected && t.Assignment != nil && t.Assignment.AwaitsThawRound()
	}
	if !MayReopen(spec, progress) || !slices.ContainsFunc(targets, ready) {
		return progress
	}
	next := proto.CloneOf(progress)
	next.Rollout.State = rolloutProgressing
	next.ReachedWave = math.MaxInt32
	next.ThawedThrough = 0
	startRound(next)
	next.ReopenedRound = next.GetRound()
	return next
}

func startRound(progress *storev1.Progress) {
	progress.Round++
	progress.Promoted = false
	progress.Rollout.CurrentWave = 0
	progress.Rollout.Reason = ""
}

// admitThawed takes in the clusters that have thawed since the last time. If any has missed its wave, it starts a new round.
func (a *advance) admitThawed(reopened bool) {
	var newcomers []*participant
	for _, p := range a.participants {
		if p.Assignment.mark().GetThawed() > a.progress.GetThawedThrough() && !a.hasTurn(p) {
			newcomers = append(newcomers, p)
		}
	}
	if len(newcomers) == 0 || a.rollout.GetState() != rolloutProgressing {
		return
	}
	for _, p := range newcomers {
		a.progress.ThawedThrough = max(a.progress.GetThawedThrough(), p.Assignment.Freeze.GetThawed())
	}
	if !reopened { // To reopen is to start a round.
		if !a.anyHasMissedItsWave(newcomers) {
			return
		}
		a.progress.ReachedWave = max(a.progress.GetReachedWave(), a.startedWaves())
		startRound(a.progress)
	}
	a.addEvent("ClustersThawed", "the waves start again, for "+text.Count(len(newcomers), "thawed cluster"))
}

// startedWaves counts the waves that have been let start.
func (a *advance) startedWaves() int32 {
	current, waves := a.rollout.GetCurrentWave(), wavesOf(a.spec)
	if int(current) == len(waves) || waves[current].GetManual() && !a.progress.GetPromoted() {
		return current
	}
	return current + 1
}

// anyHasMissedItsWave reports whether the rollout is past its first wave, and has started the wave of any of some clusters.
func (a *advance) anyHasMissedItsWave(clusters []*participant) bool {
	if a.rollout.GetCurrentWave() == 0 {
		return false
	}
	among := sets.New(clusters...)
	started := arrange(a.spec, a.participants, a.progress)[:a.startedWaves()]
	return slices.ContainsFunc(started, func(w wave) bool { return among.HasAny(w.clusters...) })
}

// takesPartAfterThaw is takesPart for a rollout that has been reopened.
func (a *advance) takesPartAfterThaw(p *participant) bool {
	return a.hadTurnSinceReopening(p) || !a.hasTurn(p) && p.Assignment.thawed()
}

// hadTurnSinceReopening reports whether the rollout was reopened, and has given the cluster a turn since.
// That may be for an earlier revision of the same objects.
func (a *advance) hadTurnSinceReopening(p *participant) bool {
	return Reopened(a.progress) && p.turn.GetRound() >= a.progress.GetReopenedRound()
}

// isInThawRound reports whether the cluster has its turn from the present round, or has thawed and waits for one.
func (p *participant) isInThawRound(progress *storev1.Progress) bool {
	if p.turn.GetRevision() == progress.GetRollout().GetRevision() {
		return p.turn.GetRound() == progress.GetRound()
	}
	return p.Assignment.thawed()
}

// newTurn returns a cluster's turn in a wave of this round.
func (a *advance) newTurn(p *participant, wave int) *storev1.Turn {
	return &storev1.Turn{Revision: a.rollout.GetRevision(), Wave: int32(wave), Round: a.progress.GetRound(), ThawedFrom: a.thawedFrom(p)}
}

// thawedFrom returns the revision that a freeze has kept a cluster on, or zero. It counts until a later one completes there.
func (a *advance) thawedFrom(p *participant) int64 {
	unfinished := p.turn.GetRevision() > a.rollout.GetCompletedRevision() || a.hadTurnSinceReopening(p) || isThawRollback(p.turn)
	if from := p.turn.GetThawedFrom(); from != 0 && unfinished {
		return from
	}
	switch had := p.Assignment; {
	case had.thawed() && had.startedRevision() < a.rollout.GetRevision():
		return had.startedRevision()
	case had.Blocked() && had.startedRevision() < a.rollout.GetCompletedRevision(): // What waits has no waves, as an undo has none.
		return had.startedRevision()
	}
	return 0
}

// releaseThawed gives turns to the thawed clusters that were away for their waves. Like any other, they get a completed revision at once.
func (a *advance) releaseThawed(waves []wave) {
	for i, w := range waves {
		for _, p := range w.clusters {
			if p.Assignment.thawed() && !a.hasTurn(p) && !p.Assignment.isHeld() {
				p.turn = a.newTurn(p, i)
			}
		}
	}
}

// thawRollbackTurn returns a turn that takes a cluster back to the revision that it had under its freeze.
func thawRollbackTurn(revision int64) *storev1.Turn {
	return &storev1.Turn{Revision: revision, Wave: rollbackWave, ThawedFrom: revision}
}

// isThawRollback reports whether a turn takes a thawed cluster back to the revision that it had under its freeze.
func isThawRollback(turn *storev1.Turn) bool {
	return turn.GetWave() == rollbackWave && turn.GetThawedFrom() != 0
}

// rollBackThawed sends the thawed clusters back to what they had, after a completed revision has failed on them.
// All other clusters keep that revision. It returns what to add to the rollout's message.
func (a *advance) rollBackThawed() string {
	var returning []*participant
	for _, p := range a.participants {
		switch from := p.turn.GetThawedFrom(); {
		case !a.hasTurn(p) || from == 0:
		case p.started():
			p.turn = thawRollbackTurn(from)
			returning = append(returning, p)
		default:
			p.recallTurn()
		}
	}
	if len(returning) == 0 {
		return ""
	}
	return fmt.Sprintf("; thawed clusters go back to what they had: %s", listNames(returning))
}

// allFrozen reports whether freezes keep every cluster of a wave out of it.
func (w wave) allFrozen() bool {
	return !slices.ContainsFunc(w.clusters, func(p *participant) bool { return p.status != statusOffline || !p.Assignment.frozen() })
}

// anyPassed reports whether some cluster has shown that the revision works.
func (a *advance) anyPassed() bool {
	return slices.ContainsFunc(a.participants, func(p *participant) bool { return p.status == statusPassed })
}
