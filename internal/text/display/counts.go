package display

import (
	"fmt"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Count is how many clusters are in one state.
type Count struct {
	N    int32
	Word string
}

// Counts has no Count of zero, and the worst first.
type Counts []Count

func nonZero(counts ...Count) Counts {
	return slices.DeleteFunc(counts, func(c Count) bool { return c.N == 0 })
}

// String returns the counts as in "1 failed, 2 healthy".
func (counts Counts) String() string {
	parts := make([]string, len(counts))
	for i, c := range counts {
		parts[i] = fmt.Sprint(c.N, " ", c.Word)
	}
	return strings.Join(parts, ", ")
}

// Deliveries counts a distribution's deliveries.
func Deliveries(s *towlinev1.DistributionStatus) Counts {
	return nonZero(
		Count{s.GetFailed(), "failed"},
		Count{s.GetHeld(), "held"},
		Count{s.GetDrifted(), "drifted"},
		Count{s.GetWaiting(), "waiting"},
		Count{s.GetApplying(), "applying"},
		Count{s.GetProgressing(), "progressing"},
		Count{s.GetHealthy(), "healthy"},
		Count{s.GetRemoving(), "removing"},
		Count{s.GetNotReady(), "not ready"},
		Count{s.GetOffline(), "offline"},
	)
}

// Unpassed counts the clusters of a wave that have not passed.
func Unpassed(w *towlinev1.WaveStatus) Counts {
	return nonZero(
		Count{w.GetFailed(), "failed"},
		Count{w.GetSilent(), "silent"},
		Count{w.GetSoaking(), "soaking"},
		Count{w.GetDeploying(), "deploying"},
		Count{w.GetDeferred(), "deferred"},
		Count{w.GetWaiting(), "waiting"},
		Count{w.GetOffline(), "offline"},
	)
}
