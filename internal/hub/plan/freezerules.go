package plan

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// maxMarked is how many freezes a delivery names.
const maxMarked = 10

const messageThawed = "the cluster was frozen during the release, and waits for its wave"

// FreezeRules decides what freezes mean for one distribution on one cluster.
// [FreezeRules.Revise] comes after [ForTurn], and [FreezeRules.Assign] takes the place of [Assign].
type FreezeRules struct {
	// Covering has the freezes that are in force there, oldest first.
	Covering []*Freeze
	// Progress is the distribution's, and nil if that is gone.
	Progress *storev1.Progress
	// PassNow has the IDs of the freezes that a user lets the distribution past, at this moment.
	PassNow []int64
}

func (r FreezeRules) newest() int64 { return r.Progress.GetRollout().GetRevision() }

// letsRevisionPast reports whether a user has let the newest revision past a freeze.
func (r FreezeRules) letsRevisionPast(f *Freeze) bool {
	return slices.Contains(r.Progress.GetPastFreezes(), f.ID)
}

// Revise returns a distribution with the revision that a pin names, or that a thawed cluster has gone back to.
// dist has the hold of its own revision, which the caller must replace if the revision changes.
func (r FreezeRules) Revise(dist Distribution, current *Assignment) Distribution {
	if pin := r.pin(dist, current); pin != nil {
		dist.IgnoreWindow = dist.IgnoreWindow && pin.GetRevision() == dist.Revision
		dist.Revision = pin.GetRevision()
		dist.Pin = pin
		dist.Turn = nil
		dist.Replaced = false
		dist.Withheld = false
		dist.Undo = false
		return dist
	}
	if !isThawRollback(dist.Turn) {
		return dist
	}
	if dist.Rollout == nil {
		dist.Turn = nil // Or it would take the cluster back again, once the distribution has waves.
		return dist
	}
	wentBack := current.Taken() && current.Delivery.GetRevision() == dist.Turn.GetRevision()
	if wentBack && !dist.Withheld && proto.Equal(current.Order.GetHold(), dist.Hold) {
		dist.Turn = nil // An undo has brought the others to what this cluster went back to.
	} else {
		dist.Revision = dist.Turn.GetRevision()
	}
	return dist
}

// pin returns the pin that says which revision the cluster is to have, or nil. Of several, that is the oldest.
// Any other only freezes, as does one whose distribution is gone, or that a revision was let past.
func (r FreezeRules) pin(dist Distribution, current *Assignment) *Freeze {
	getsNewest := dist.Revision == r.newest() && !dist.Withheld
	for _, f := range r.Covering {
		passed := slices.Contains(current.mark().GetPassedPins(), f.ID) || getsNewest && r.letsRevisionPast(f)
		if f.Pins(dist.UID) && !passed {
			return f
		}
	}
	return nil
}

// mark returns Freeze, or nil if there is no assignment.
func (a *Assignment) mark() *storev1.FreezeMark {
	if a == nil {
		return nil
	}
	return a.Freeze
}

// Assign is [Assign] under freezes.
func (r FreezeRules) Assign(cluster Cluster, dist Distribution, current *Assignment, options AssignOptions) *Assignment {
	if cluster.SiteFreeze != nil && dist.Rollout != nil && dist.Wants(cluster) {
		r.Covering = append(slices.Clip(r.Covering), siteFreeze(cluster.SiteFreeze))
	}
	next := Assign(cluster, dist, current, options)
	if next == nil || next.isHeld() {
		return next
	}
	if untouched := len(r.Covering) == 0 && current.mark() == nil && !isThawRollback(next.Turn); untouched {
		return next
	}
	mark := r.markFor(dist, current, next, options)
	if mark.GetBlocked() && dist.Wants(cluster) && next.canRestore() {
		next = restore(cluster, dist, current, options)
		mark.Blocked = false
		mark.Restoring = true
	}
	if r.losesTurn(next, mark) {
		next = next.WithTurn(nil)
	}
	return next.withMark(mark, options)
}

// canRestore reports whether the agent has lost its record, and the hub knows just what it had.
func (a *Assignment) canRestore() bool {
	return a.previous().GetLost() && a.previous().GetHold() != nil
}

// restore returns an assignment that gives an agent back what it had before it lost its record.
func restore(cluster Cluster, dist Distribution, current *Assignment, options AssignOptions) *Assignment {
	previous := current.Previous
	same := Distribution{
		Name: dist.Name, UID: dist.UID, Scope: dist.Scope, DependsOn: dist.DependsOn, Turn: dist.Turn,
		Revision: previous.GetRevision(), Hold: previous.GetHold(),
	}
	next := assignHold(cluster, same, current, options)
	if next.Order != current.Order {
		next.Order.TakeBack = next.Order.GetRecordLost() && previous.GetApplied()
	}
	return next
}

// losesTurn reports whether a frozen cluster has yet to start on a turn that no rollout is there to recall.
func (r FreezeRules) losesTurn(a *Assignment, mark *storev1.FreezeMark) bool {
	return mark.GetSkipped() && mark.GetMissedWaves() && !Active(r.Progress) && a.Turn.GetRevision() == r.newest()
}

// markFor returns the mark of next, which is what [Assign] has made of current.
func (r FreezeRules) markFor(dist Distribution, current, next *Assignment, options AssignOptions) *storev1.FreezeMark {
	mark := &storev1.FreezeMark{Passed: r.passedIDs(dist, current, next), PassedPins: r.passedPinIDs(dist, current, next)}
	r.markFreezes(mark, dist, next)

	mark.MissedWaves = r.hasMissedWaves(dist, current, next, mark.GetSkipped())
	if !mark.GetMissedWaves() {
		return mark
	}
	if !mark.GetSkipped() {
		mark.Thawed = cmp.Or(current.mark().GetThawed(), options.Stamp.GetCounter())
	}
	if !mark.GetBlocked() && dist.Pin == nil && awaitsTurn(next) {
		mark.Blocked = true
		r.describeTurnWait(mark)
	}
	return mark
}

// hasMissedWaves reports whether the cluster may get another revision only by a turn. skipped says that it is frozen now.
func (r FreezeRules) hasMissedWaves(dist Distribution, current, next *Assignment, skipped bool) bool {
	switch {
	case dist.Rollout == nil:
		return false
	case isThawRollback(next.Turn):
		return true
	case !r.isBehind(dist, next):
		return false
	}
	return current.mark().GetMissedWaves() || skipped && r.takesWaves(dist, next)
}

// markFreezes notes whether freezes block the order, whether they keep the cluster out of the rollout, and which they are.
// The two can differ: a cluster has no order for the newest revision before its turn.
func (r FreezeRules) markFreezes(mark *storev1.FreezeMark, dist Distribution, a *Assignment) {
	awaited := r.blockers(dist, a, mark.GetPassed())
	mark.Blocked = len(awaited) > 0
	mark.Skipped = mark.GetBlocked() || dist.Pin != nil && !r.letsRevisionPast(dist.Pin)
	if r.isBehind(dist, a) && !GivenUp(r.Progress) {
		ofNewest := slices.DeleteFunc(slices.Clone(r.Covering), r.letsRevisionPast)
		mark.Skipped = len(ofNewest) > 0
		if len(awaited) == 0 {
			awaited = ofNewest
		}
	}
	describeWait(mark, awaited)
}

// isBehind reports whether the cluster has yet to start on the revision that its distribution's targets are to end up with,
// or is pinned to another.
func (r FreezeRules) isBehind(dist Distribution, a *Assignment) bool {
	goal := r.newest()
	if GivenUp(r.Progress) {
		goal = r.Progress.GetRollout().GetCompletedRevision()
	}
	pinnedElsewhere := dist.Pin != nil && dist.Pin.GetRevision() != goal
	return pinnedElsewhere || a.Order.GetHold() != nil && a.startedRevision() != goal
}

// takesWaves reports whether a frozen cluster that is behind must take the waves when it thaws.
// An undo has no waves. Nor has a cluster that is new to a revision which has completed.
func (r FreezeRules) takesWaves(dist Distribution, a *Assignment) bool {
	return !r.Progress.GetUndo() && (Active(r.Progress) || a.startedRevision() != 0 || dist.Pin != nil)
}

// awaitsTurn reports whether the order would bring another revision to a cluster that has no turn for it.
func awaitsTurn(a *Assignment) bool {
	moves := a.pending() && a.Delivery.GetRevision() != a.startedRevision()
	hasTurn := a.Turn.GetRevision() == a.Delivery.GetRevision()
	return moves && !hasTurn && !a.goesBack()
}

// blockers returns the freezes that the order waits for.
func (r FreezeRules) blockers(dist Distribution, a *Assignment, passed []int64) []*Freeze {
	leavesFailure := dist.Pin == nil && a.goesBack() && a.Previous.GetFailed()
	if !a.pending() || a.changesNothing() || leavesFailure {
		return nil
	}
	revision := a.Delivery.GetRevision()
	return slices.DeleteFunc(slices.Clone(r.Covering), func(f *Freeze) bool {
		movesToPin := dist.Pin != nil && f.Pins(dist.UID) && f.GetRevision() == revision && !a.hasTaken(revision)
		agentDecides := f.ID == siteFreezeID && a.Order.GetTerms().GetRollback()
		return movesToPin || agentDecides || slices.Contains(passed, f.ID)
	})
}

// hasTaken reports whether the order before this one was for a revision.
func (a *Assignment) hasTaken(revision int64) bool {
	return a.startedRevision() == revision && a.previous().GetHold() != nil
}

// passedIDs returns the freezes that a user has let the order past. That is good for the newest revision until the cluster
// starts on it, and for its rollback. Otherwise it is good only for the change that waited when the user gave leave.
func (r FreezeRules) passedIDs(dist Distribution, current, next *Assignment) (ids []int64) {
	if !next.pending() {
		return nil
	}
	keepsRevision := next.Delivery.GetRevision() == next.startedRevision()
	takesNoTurn := next.Order.GetRemove() != nil || keepsRevision || dist.Pin != nil
	ofRollout := r.bringsOrUndoesNewest(next)
	sameChange := current != nil && proto.Equal(current.Order.GetHold(), next.Order.GetHold())
	for _, f := range r.Covering {
		passedNow := takesNoTurn && slices.Contains(r.PassNow, f.ID)
		passedBefore := sameChange && slices.Contains(current.Freeze.GetPassed(), f.ID)
		if passedNow || passedBefore || ofRollout && r.letsRevisionPast(f) {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

// bringsOrUndoesNewest reports whether the order takes the cluster to the newest revision, or rolls it back from there.
func (r FreezeRules) bringsOrUndoesNewest(a *Assignment) bool {
	if a.Order.GetRemove() != nil {
		return false
	}
	if a.startedRevision() == r.newest() {
		return a.goesBack()
	}
	return a.Delivery.GetRevision() == r.newest()
}

// passedPinIDs returns the pins that no longer move the cluster, since it has been given a revision that was let past them.
func (r FreezeRules) passedPinIDs(dist Distribution, current, next *Assignment) (ids []int64) {
	getsNewest := dist.Pin == nil && next.Delivery.GetRevision() == r.newest() && !dist.Withheld
	for _, f := range r.Covering {
		passedBefore := slices.Contains(current.mark().GetPassedPins(), f.ID)
		if f.IsPin() && (passedBefore || getsNewest && r.letsRevisionPast(f)) {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

// describeWait notes in a mark which freezes a change waits for. Its message describes the oldest.
func describeWait(mark *storev1.FreezeMark, awaited []*Freeze) {
	if len(awaited) == 0 {
		return
	}
	mark.Reason = awaited[0].waitReason()
	mark.Message = awaited[0].message
	if others := len(awaited) - 1; others > 0 {
		mark.Message += fmt.Sprintf(" (and for %s)", text.Count(others, "other freeze"))
	}
	for _, f := range awaited[:min(len(awaited), maxMarked)] {
		if f.ID != siteFreezeID {
			mark.Ids = append(mark.Ids, f.ID)
			mark.Names = append(mark.Names, f.GetName())
		}
	}
}

// describeTurnWait notes in a mark that a thawed cluster waits for its wave.
func (r FreezeRules) describeTurnWait(mark *storev1.FreezeMark) {
	if mark.GetReason() != "" {
		return
	}
	mark.Reason = protocol.ReasonWave
	mark.Message = messageThawed
	if GivenUp(r.Progress) {
		mark.Message += " in the next rollout, since the last was rolled back"
	}
}
