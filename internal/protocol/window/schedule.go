package window

import (
	"slices"
	"time"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// MaxPerCluster is the most windows that a cluster may have.
const MaxPerCluster = 16

// Schedule is some windows, any of which will do. One with no windows is always open.
type Schedule []Window

// ParseAll checks some windows. Its error is a [*FieldError].
func ParseAll(specs []*towlinev1.Window) (Schedule, error) {
	schedule := make(Schedule, len(specs))
	for i, spec := range specs {
		var err error
		if schedule[i], err = Parse(spec); err != nil {
			return nil, err
		}
	}
	return schedule, nil
}

// OfTerms returns all the windows of an assignment's terms.
func OfTerms(terms *agentv1.Terms) []*towlinev1.Window {
	if terms.GetWindow() == nil {
		return nil
	}
	return append([]*towlinev1.Window{terms.GetWindow()}, terms.GetMoreWindows()...)
}

// Open reports whether any of the windows is open at a time, in that time's location.
func (s Schedule) Open(at time.Time) bool {
	return len(s) == 0 || slices.ContainsFunc(s, func(w Window) bool { return w.Open(at) })
}

// Next returns the first time from at on at which any of the windows is open. It tries each minute, since no
// arithmetic on a wall clock is right in every zone.
func (s Schedule) Next(at time.Time) time.Time {
	for !s.Open(at) {
		at = at.Truncate(time.Minute).Add(time.Minute)
	}
	return at
}
