package plan

import "slices"

// waitForDependencies returns why an order to hold must wait for another of the cluster's assignments.
// The reason is empty if it need not.
func waitForDependencies(a *Assignment, all []*Assignment) (reason, message string) {
	if a.withheld() || a.Order.GetTerms().GetRollback() || a.revisionApplied() {
		return "", ""
	}
	for _, name := range a.DependsOn {
		i := slices.IndexFunc(all, func(other *Assignment) bool { return other.Delivery.GetDistribution() == name })
		if i < 0 {
			return reasonDependency, "it depends on " + name + ", which the cluster is no target of"
		}
		if all[i].Delivery.GetState() != deliveryHealthy {
			return reasonDependency, "it depends on " + name + ", which is not healthy there"
		}
	}
	return "", ""
}

// waitForDependents returns why a removal must wait for another of the cluster's assignments.
// The reason is empty if it need not.
func waitForDependents(a *Assignment, all []*Assignment) (reason, message string) {
	if a.Order.GetRemove().GetOrphan() {
		return "", "" // The objects stay, so nothing that needs them breaks.
	}
	for _, other := range all {
		if other.Offered && slices.Contains(other.DependsOn, a.Order.GetDistribution()) {
			// The dependent is not named, since whoever can read this may have no right to know of it.
			return reasonDependents, "a distribution that depends on it is still on the cluster"
		}
	}
	return "", ""
}

// Cycle returns a chain of dependencies that leads from a distribution back to itself, or nil.
func Cycle(name string, dependsOn map[string][]string) []string {
	seen := map[string]bool{}
	var visit func(path []string) []string
	visit = func(path []string) []string {
		last := path[len(path)-1]
		for _, next := range dependsOn[last] {
			if next == name {
				return append(path, next)
			}
			if seen[next] {
				continue
			}
			seen[next] = true
			if cycle := visit(append(path, next)); cycle != nil {
				return cycle
			}
		}
		return nil
	}
	return visit([]string{name})
}
