package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// The rules of rollouts are tested through a hub, by the scripts in ../rollouts/testdata.

func TestWavesOfASizeAreStableAndPreferConnectedClusters(t *testing.T) {
	tenth := &towlinev1.Share{Amount: &towlinev1.Share_Percent{Percent: 10}}
	spec := &towlinev1.RolloutSpec{Waves: []*towlinev1.Wave{{Name: "canary", Size: tenth}}}
	var targets []Target
	for i := range 21 {
		targets = append(targets, Target{Cluster: Cluster{Name: fmt.Sprint("c", i)}})
	}
	canaries := func(revision int64) []string {
		now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
		progress := Begin(nil, BeginOptions{Distribution: "d", UID: "u", Revision: revision}, now)
		return slices.Sorted(maps.Keys(Advance(spec, progress, targets, now).Turns))
	}

	first := canaries(1)
	slices.Reverse(targets)
	if second := canaries(2); len(first) != 3 || !slices.Equal(first, second) {
		t.Fatalf("the canaries are %v, and then %v", first, second)
	}

	at := slices.IndexFunc(targets, func(target Target) bool { return target.Name == first[0] })
	targets[at].Presence = Silent
	if third := canaries(3); len(third) != 3 || slices.Contains(third, first[0]) || !slices.Contains(third, first[1]) {
		t.Errorf("with the first of %v offline, the canaries are %v", first, third)
	}
}

func TestCycle(t *testing.T) {
	graph := map[string][]string{"a": {"b", "c"}, "b": {"d"}, "c": {"d", "e"}, "e": {"a"}, "f": {"a"}, "g": {"g"}}
	for name, want := range map[string]string{"a": "a c e a", "b": "", "f": "", "g": "g g"} {
		if got := strings.Join(Cycle(name, graph), " "); got != want {
			t.Errorf("from %s: got %q, want %q", name, got, want)
		}
	}
}
