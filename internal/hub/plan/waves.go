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

// wave is a wave of a rollout, with the clusters that are in it now.
type wave struct {
	*towlinev1.Wave
	clusters []*participant
}

// wavesOf returns a rollout's waves, still empty. The last one takes every cluster that is left.
func wavesOf(spec *towlinev1.RolloutSpec) []wave {
	var waves []wave
	for _, w := range spec.GetWaves() {
		waves = append(waves, wave{Wave: w})
	}
	if len(waves) == 0 {
		return []wave{{Wave: &towlinev1.Wave{Name: "all"}}}
	}
	if last := waves[len(waves)-1]; last.GetClusterSelector() == "" && last.GetSize() == nil {
		return waves
	}
	return append(waves, wave{Wave: &towlinev1.Wave{Name: RestWave}})
}

// arrange sorts clusters into waves. One that has been given the revision stays in the wave that gave it.
// The others go by the labels that they have now, but never into a wave of a fixed size that has passed.
func arrange(spec *towlinev1.RolloutSpec, all []*participant, progress *storev1.Progress) []wave {
	waves, rollout := wavesOf(spec), progress.GetRollout()
	var unplaced []*participant
	for _, p := range all {
		if p.turn.GetRevision() == rollout.GetRevision() {
			w := &waves[p.turn.GetWave()]
			w.clusters = append(w.clusters, p)
			continue
		}
		p.rank = rank(rollout.GetDistribution(), p.Name)
		unplaced = append(unplaced, p)
	}
	slices.SortFunc(unplaced, func(p, q *participant) int {
		return cmp.Or(trueFirst(p.eligible(), q.eligible()), cmp.Compare(p.rank, q.rank), strings.Compare(p.Name, q.Name))
	})
	for i := range waves {
		passed := i < int(rollout.GetCurrentWave())
		if passed && waves[i].GetSize() != nil {
			continue
		}
		isIn := func(*participant) bool { return true }
		if waves[i].GetSize() != nil && i < int(progress.GetReachedWave()) {
			isIn = func(p *participant) bool { return p.isInThawRound(progress) }
		}
		unplaced = waves[i].fill(unplaced, all, isIn)
	}
	return waves
}

// fill takes the first unplaced clusters that match the wave, as far as it has room, and returns the others.
// It considers only the clusters that isIn reports.
func (w *wave) fill(unplaced, all []*participant, isIn func(*participant) bool) []*participant {
	selector := ScopeOf(w.GetClusterSelector())
	matches := func(p *participant) bool { return selector.Has(p.Labels) && isIn(p) }
	room := len(unplaced)
	if w.GetSize() != nil {
		room = capacity(w.GetSize(), count(all, matches)) - count(w.clusters, isIn)
	}
	others := unplaced[:0]
	for _, p := range unplaced {
		if room > 0 && matches(p) {
			w.clusters = append(w.clusters, p)
			room--
		} else {
			others = append(others, p)
		}
	}
	return others
}

// capacity returns how many clusters a wave of a fixed size takes. A percentage is of all that match its
// selector, rounded up.
func capacity(size *towlinev1.Share, matching int) int {
	return int(size.GetCount()) + (matching*int(size.GetPercent())+99)/100
}

func count(clusters []*participant, counts func(*participant) bool) (sum int) {
	for _, p := range clusters {
		if counts(p) {
			sum++
		}
	}
	return sum
}

// rank orders clusters the same for every revision, and differently for each distribution, so that
// neither the first names in the alphabet nor any few clusters are the canaries for everything.
func rank(distribution, cluster string) uint64 {
	sum := sha256.Sum256([]byte(distribution + "/" + cluster))
	return binary.BigEndian.Uint64(sum[:])
}

// trueFirst orders true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
