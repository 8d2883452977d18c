package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// RestWave is the name of the wave of the clusters that no other takes.
const RestWave = "rest"

// wavesOf returns a rollout's waves, of which the last takes all that is left.
func wavesOf(spec *towlinev1.RolloutSpec) []*towlinev1.Wave {
	waves := spec.GetWaves()
	if len(waves) == 0 {
		return []*towlinev1.Wave{{Name: "all"}}
	}
	if last := waves[len(waves)-1]; last.GetClusterSelector() == "" && last.GetSize() == nil {
		return waves
	}
	return append(slices.Clone(waves), &towlinev1.Wave{Name: RestWave})
}

// rank orders clusters the same for every revision, and differently for each distribution, so that
// neither the first names in the alphabet nor any few clusters are the canaries for everything.
func rank(distribution, cluster string) uint64 {
	sum := sha256.Sum256([]byte(distribution + "/" + cluster))
	return binary.BigEndian.Uint64(sum[:])
}

// seat is a member during one Advance.
type seat struct {
	Member
	turn *storev1.Turn
	rank uint64
	// verdict is known once the seat is in a wave that has been judged.
	verdict verdict
}

// eligible reports whether the cluster could take a revision now.
func (s *seat) eligible() bool {
	return s.Presence == Present && (s.Assignment == nil || s.Assignment.Held == nil)
}

// arrange sorts seats into waves. One that has been given the revision stays in the wave that gave
// it. The others go by the labels that they have now, but never into a wave of a fixed size that is over.
func arrange(waves []*towlinev1.Wave, seats []*seat, rollout *towlinev1.Rollout) [][]*seat {
	arranged, free := make([][]*seat, len(waves)), []*seat(nil)
	for _, s := range seats {
		if s.turn.GetRevision() == rollout.GetRevision() {
			arranged[s.turn.GetWave()] = append(arranged[s.turn.GetWave()], s)
		} else {
			s.rank = rank(rollout.GetDistribution(), s.Name)
			free = append(free, s)
		}
	}
	slices.SortFunc(free, func(a, b *seat) int {
		return cmp.Or(before(a.eligible(), b.eligible()), cmp.Compare(a.rank, b.rank), strings.Compare(a.Name, b.Name))
	})
	for i, wave := range waves {
		selector := ScopeOf(wave.GetClusterSelector())
		room := len(free)
		if size := wave.GetSize(); size != nil && i < int(rollout.GetCurrentWave()) {
			continue
		} else if size != nil {
			matching := 0
			for _, s := range seats {
				if selector.Has(s.Labels) {
					matching++
				}
			}
			room = int(size.GetCount()) + (matching*int(size.GetPercent())+99)/100 - len(arranged[i])
		}
		free = slices.DeleteFunc(free, func(s *seat) bool {
			takes := room > 0 && selector.Has(s.Labels)
			if takes {
				arranged[i], room = append(arranged[i], s), room-1
			}
			return takes
		})
	}
	return arranged
}

// before orders true before false.
func before(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
