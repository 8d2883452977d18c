package plan

import (
	"slices"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

// Queue is the assignments of one cluster, which decides in what order they are sent. An order may wait for:
//
//   - a dependency, until that is healthy
//   - a dependent, until that has left
//   - an heir, until the agent has taken that
//
// Orders that would wait for each other all go.
type Queue struct {
	// All is the cluster's assignments, and Unsent is those that are [Due].
	All, Unsent []*Assignment
	// Heirs has those of each unsent order, by the name of its distribution.
	Heirs map[string][]Heir
	// Capabilities is those of the cluster's agent.
	Capabilities []agentv1.Capability
}

// wait is one thing that keeps an order from being sent.
type wait struct {
	// on is the name of the other distribution.
	on              string
	reason, message string
	// yields says that the wait is dropped if the other distribution waits only for this one.
	yields bool
}

// whyWait returns why an order must wait for another distribution. The reason is empty if it need not.
func (q Queue) whyWait(a *Assignment) (reason, message string) {
	for _, w := range q.waitsOf(a) {
		if !w.yields || !q.waitsOnlyFor(w.on, a.name()) {
			return w.reason, w.message
		}
	}
	return "", ""
}

// waitsOnlyFor reports whether the unsent order of one distribution waits, and all of its waits lead to another.
func (q Queue) waitsOnlyFor(from, to string) bool {
	a := named(q.Unsent, from)
	if a == nil {
		return false
	}
	waits := q.waitsOf(a)
	leadsElsewhere := func(w wait) bool { return w.on != to && !q.leadsTo(w.on, to, map[string]bool{}) }
	return len(waits) > 0 && !slices.ContainsFunc(waits, leadsElsewhere)
}

// leadsTo reports whether the unsent order of one distribution waits for another, directly or through others.
func (q Queue) leadsTo(from, to string, seen map[string]bool) bool {
	a := named(q.Unsent, from)
	if a == nil || seen[from] {
		return false
	}
	seen[from] = true
	return slices.ContainsFunc(q.waitsOf(a), func(w wait) bool { return w.on == to || q.leadsTo(w.on, to, seen) })
}

func (q Queue) waitsOf(a *Assignment) []wait {
	remove := a.Order.GetRemove()
	switch {
	case a.withheld() || a.Blocked() || a.Order.GetTerms().GetRollback():
		return nil
	case remove.GetOrphan():
		return nil // The objects stay, so nothing that needs them breaks.
	case remove != nil:
		return append(q.dependents(a), q.heirs(a)...)
	default:
		return append(q.dependencies(a), q.heirs(a)...)
	}
}

func (q Queue) dependencies(a *Assignment) (waits []wait) {
	if a.revisionApplied() {
		return nil
	}
	for _, name := range a.DependsOn {
		message := "it depends on " + name + ", which "
		switch dependency := named(q.All, name); {
		case dependency == nil:
			message += "the cluster is no target of"
		case dependency.Delivery.GetState() == deliveryHealthy, a.Offered && q.staysForDependents(dependency):
			continue
		case a.passesDependency(dependency), dependency.staysHealthyUnrestarted(q.Capabilities):
			continue
		case dependency.FreezeReason() != "":
			message += "waits for a freeze there"
		case dependency.Order.GetRemove() != nil:
			message += "is being taken off the cluster"
		default:
			message += "is not healthy there"
		}
		waits = append(waits, wait{on: name, reason: reasonDependency, message: message})
	}
	return waits
}

// staysForDependents reports whether a distribution is to be removed, and stays whole for as long as any dependent does.
func (q Queue) staysForDependents(a *Assignment) bool {
	remove := a.Order.GetRemove()
	return remove != nil && !remove.GetOrphan() && slices.Contains(q.Unsent, a)
}

// The messages below name no distribution, since whoever can read them may have no right to know of it.

func (q Queue) dependents(a *Assignment) (waits []wait) {
	const message = "a distribution that depends on it is still on the cluster"
	for _, other := range q.All {
		if other.Offered && slices.Contains(other.DependsOn, a.name()) && other.MayHoldUp(a) {
			leaves := other.Order.GetRemove() != nil
			waits = append(waits, wait{on: other.name(), reason: reasonDependents, message: message, yields: leaves})
		}
	}
	return waits
}

func (q Queue) heirs(a *Assignment) (waits []wait) {
	const message = "it would prune objects that another distribution is bringing to the cluster, and waits for that to arrive"
	for _, heir := range q.Heirs[a.name()] {
		waits = append(waits, wait{on: heir.Name, reason: reasonHandover, message: message, yields: true})
	}
	return waits
}

func named(assignments []*Assignment, name string) *Assignment {
	at := slices.IndexFunc(assignments, func(a *Assignment) bool { return a.name() == name })
	if at < 0 {
		return nil
	}
	return assignments[at]
}

// name returns that of the distribution.
func (a *Assignment) name() string { return a.Delivery.GetDistribution() }
