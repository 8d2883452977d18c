package plan

import (
	"slices"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// An order that no freeze covers may wait for a dependency or an heir that is frozen. Its delivery then names those
// freezes, and its wave leaves the cluster out.
//
// Afterwards a dependent takes its waves again. An order that hands objects over does not, since the heir fails if
// it arrives and the objects are not let go.

// awaitsFrozenOther reports whether a delivery waits for a dependency or an heir that is frozen.
func awaitsFrozenOther(d *towlinev1.Delivery) bool {
	return (d.GetReason() == reasonDependency || d.GetReason() == reasonHandover) && len(d.GetFreezes()) > 0
}

// freezesOfOthers returns the names of the freezes behind an order's wait for another distribution, which has this reason.
func (q Queue) freezesOfOthers(a *Assignment, reason string) []string {
	switch {
	case reason == reasonDependency:
		return q.freezesOfDependencies(a, map[string]bool{})
	case reason == reasonHandover && a.Order.GetHold() != nil:
		return q.freezesOfHeirs(a)
	}
	return nil
}

// freezesOfDependencies returns the names of the freezes that block something which an order depends on, directly or through others.
func (q Queue) freezesOfDependencies(a *Assignment, seen map[string]bool) []string {
	for _, w := range q.dependencies(a) {
		dependency := named(q.All, w.on)
		if dependency == nil || seen[w.on] {
			continue
		}
		seen[w.on] = true
		if dependency.FreezeReason() != "" {
			return dependency.Freeze.GetNames()
		}
		if names := q.freezesOfDependencies(dependency, seen); len(names) > 0 {
			return names
		}
	}
	return nil
}

// freezesOfHeirs returns the names of the freezes that keep one of an order's heirs from arriving.
func (q Queue) freezesOfHeirs(a *Assignment) []string {
	for _, heir := range q.Heirs[a.name()] {
		if other := named(q.All, heir.Name); other.skipped() && len(other.Freeze.GetNames()) > 0 {
			return other.Freeze.GetNames()
		}
	}
	return nil
}

// DependencyHasThawed reports whether an order has waited for a frozen dependency, and none is frozen any more.
func (q Queue) DependencyHasThawed(a *Assignment) bool {
	waited := a.delivery().GetReason() == reasonDependency && awaitsFrozenOther(a.Delivery)
	return waited && len(q.freezesOfOthers(a, reasonDependency)) == 0
}

// WithMissedWaves returns an assignment whose dependency has thawed as one that has thawed itself, and has no turn.
// It must then be assigned again. The result is a itself if the order has no waves to take.
func (a *Assignment) WithMissedWaves(spec *towlinev1.RolloutSpec, progress *storev1.Progress) *Assignment {
	isNewToCompleted := !a.hasTurnForOrder() && a.startedRevision() == 0
	if spec == nil || progress.GetUndo() || isNewToCompleted {
		return a
	}
	p := participant{Target: Target{Assignment: a}, turn: a.Turn}
	if a.hasTurnForOrder() && !p.started() {
		p.recallTurn()
	}
	next := a.WithTurn(p.turn)
	next.Freeze = &storev1.FreezeMark{}
	if a.Freeze != nil {
		next.Freeze = proto.CloneOf(a.Freeze)
	}
	next.Freeze.MissedWaves = true
	next.Freeze.Thawed = 0
	return next
}

// RenewFreezesOfOthers returns an assignment that names only the freezes which its dependencies or heirs still wait for.
// [Offer] would see to that, but not while the cluster is offline. The result is a itself if nothing changes.
func (q Queue) RenewFreezesOfOthers(a *Assignment) *Assignment {
	if !awaitsFrozenOther(a.delivery()) {
		return a
	}
	next := a.clone()
	if a.AwaitsHandover() {
		next.Delivery.Freezes = slices.DeleteFunc(next.Delivery.GetFreezes(), func(name string) bool { return !q.anyWaitsFor(name) })
		return nextIfChanged(a, next)
	}
	next.Delivery.Freezes = q.freezesOfOthers(a, reasonDependency)
	if waits := q.dependencies(a); len(waits) > 0 {
		next.setReason(waits[0].reason, waits[0].message)
	} else {
		next.setReason("", "")
	}
	return nextIfChanged(a, next)
}

// anyWaitsFor reports whether a freeze keeps back a change of any distribution on the cluster.
func (q Queue) anyWaitsFor(freeze string) bool {
	return slices.ContainsFunc(q.All, func(a *Assignment) bool { return slices.Contains(a.Freeze.GetNames(), freeze) })
}
