package health

import "slices"

// The usual types of conditions, by what they mean. Others say nothing of health. Progressing is left out,
// since some kinds have it True while they work, and others once they are done.
var (
	// failureTypes are True once a controller has given up.
	failureTypes = []string{"Stalled", "Failed"}
	// troubleTypes are True while something is wrong that may get better.
	troubleTypes = []string{"Degraded", "Error"}
	// busyTypes are True while a controller is at work.
	busyTypes = []string{"Reconciling"}
	// readyTypes are True when all is well.
	readyTypes = []string{
		"Ready", "Available", "Healthy", "Synced", "Reconciled", "Established", "Succeeded", "Accepted", "Programmed", "ResolvedRefs",
	}
)

// byConventions judges an object of any kind by its observedGeneration and its conditions.
func byConventions(o object) Health {
	if isOutdated(o) {
		return notObserved()
	}
	conditions := currentConditions(o)
	for _, c := range conditions {
		if c.isTrueOf(failureTypes) || c.kind == "Succeeded" && c.isFalse() {
			return failed(c.String())
		}
	}
	for _, c := range conditions {
		if c.isTrueOf(troubleTypes) {
			return heldUp(&Cause{Reason: c.kind, Message: c.String()})
		}
	}
	for _, c := range conditions {
		if c.isTrueOf(busyTypes) || slices.Contains(readyTypes, c.kind) && !c.isTrue() {
			return progressing(c.String())
		}
	}
	return Healthy("")
}

func (c condition) isTrueOf(kinds []string) bool { return c.isTrue() && slices.Contains(kinds, c.kind) }

// isOutdated reports whether a status says that it is about an earlier spec. An observedGeneration
// that is no number, such as a hash, says nothing. Nor does that of an object which its controller is told to leave alone.
func isOutdated(o object) bool {
	if o.isTrue("spec", "suspend") || o.isTrue("spec", "paused") {
		return false
	}
	observed := o.number("status", "observedGeneration")
	for _, c := range slices.Concat(o.conditions(), parentConditions(o)) {
		if c.observedGeneration > max(observed, 0) && !o.has("status", "observedGeneration") {
			observed = c.observedGeneration
		}
	}
	return observed != 0 && observed < o.generation()
}

// currentConditions returns the last condition of each type, and those that are for the latest spec of a route.
func currentConditions(o object) []condition {
	var current []condition
	for _, c := range o.conditions() {
		current = slices.DeleteFunc(current, func(earlier condition) bool { return earlier.kind == c.kind })
		current = append(current, c)
	}
	for _, c := range parentConditions(o) {
		// The entry of a Gateway that the route has left may stay for good.
		if c.observedGeneration == 0 || c.observedGeneration >= o.generation() {
			current = append(current, c)
		}
	}
	return current
}

// parentConditions returns the conditions of a route of the Gateway API, which has a list of them for each Gateway.
func parentConditions(o object) []condition {
	var conditions []condition
	for _, parent := range o.children("status", "parents") {
		for _, entry := range parent.children("conditions") {
			conditions = append(conditions, conditionOf(entry))
		}
	}
	return conditions
}
