package plan

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// TestRandomRollouts throws random events at rollouts of three waves, by the label env: 0, 1 and the
// rest. No cluster may get a revision before its wave, and every rollout must end or say what it waits for.
func TestRandomRollouts(t *testing.T) {
	ends := map[towlinev1.RolloutState]int{}
	for seed := range uint64(150) {
		r := &randomRun{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), wasHealthy: map[string]bool{}}
		r.start()
		for range 80 {
			r.checked(r.disturb)
		}
		ends[r.progress.GetRollout().GetState()]++
		r.calmDown()
	}
	if len(ends) < 6 {
		t.Errorf("the runs reach too few states: %v", ends)
	}
}

type randomRun struct {
	fleet
	t      *testing.T
	seed   uint64
	random *rand.Rand
	joined int
	// wasHealthy has "revision/env" for each wave in which some cluster has said that a revision is healthy,
	// or that a user has passed over.
	wasHealthy map[string]bool
	// promoted has the revisions that a user has promoted.
	promoted map[int64]bool
}

func (r *randomRun) start() {
	r.now, r.promoted = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), map[int64]bool{}
	r.spec = &towlinev1.RolloutSpec{
		Waves: []*towlinev1.Wave{{Name: "0", ClusterSelector: "env=0"}, {Name: "1", ClusterSelector: "env=1", Manual: r.random.IntN(3) == 0}},
		Soak:  durationpb.New(time.Duration(r.random.IntN(3)) * time.Minute), OnFailure: towlinev1.FailureAction(r.random.IntN(3)),
		MaxFailures: &towlinev1.Share{Amount: &towlinev1.Share_Count{Count: r.random.Int32N(2)}},
	}
	for env := range 6 {
		r.join(fmt.Sprint("c", env), fmt.Sprint(env%3))
	}
	r.joined = 6
	r.apply("1", Launch{AtOnce: r.random.IntN(4) > 0})
	r.advance()
}

func (r *randomRun) disturb() {
	m := r.members[r.random.IntN(len(r.members))]
	switch n := r.random.IntN(100); {
	case n < 55 && m.Presence == Present && !m.Assignment.withheld():
		report := reports[[]string{"healthy", "healthy", "healthy", "healthy", "progressing", "failed"}[r.random.IntN(6)]]
		if m.Assignment.waiting() && n < 8 {
			report = reports["window"]
		}
		if r.report(m, report.state, report.reason); report.state == towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY {
			r.wasHealthy[fmt.Sprint(m.Assignment.Delivery.GetRevision(), "/", m.Labels["env"])] = true
		}
	case n < 70:
		m.Presence = []Presence{Present, Present, Present, Silent, Frozen}[r.random.IntN(5)]
	case n < 85:
		r.now = r.now.Add(time.Duration(r.random.IntN(240)) * time.Second)
	case n < 89:
		r.apply(fmt.Sprint(len(r.contents)+1), Launch{})
	case n < 91:
		r.joined++
		r.join(fmt.Sprint("c", r.joined), fmt.Sprint(r.random.IntN(3)))
	case n < 92:
		r.restart()
	default:
		verb := []string{"pause", "resume", "resume", "promote"}[r.random.IntN(4)]
		if before := r.progress.GetRollout(); r.steer(verb, false) == nil && verb == "promote" {
			r.promoted[before.GetRevision()] = true
			if before.GetReason() == protocol.ReasonOffline {
				r.wasHealthy[fmt.Sprint(before.GetRevision(), "/", before.GetCurrentWave())] = true
			}
		}
	}
}

// checked makes a change, advances, and looks at who has been given what.
func (r *randomRun) checked(change func()) {
	had := map[string]int64{}
	for _, m := range r.members {
		if !m.Assignment.withheld() {
			had[m.Name] = m.Assignment.Delivery.GetRevision()
		}
	}
	change()
	stopped := halted(r.progress) || GivenUp(r.progress)
	r.advance()
	rollout := r.progress.GetRollout()
	if Active(r.progress) && (rollout.GetReason() == "" || rollout.GetMessage() == "" && rollout.GetReason() != "Paused") {
		r.t.Fatalf("seed %d: it does not say what it waits for: %s", r.seed, r)
	}
	for _, m := range r.members {
		has := m.Assignment.Delivery.GetRevision()
		if m.Assignment.withheld() || has == had[m.Name] || has == 1 && rollout.GetCompletedRevision() > 0 {
			continue
		}
		if has < had[m.Name] && has > rollout.GetCompletedRevision() && m.Assignment.GetTurn().GetStarted() {
			continue // A turn was taken away, and it keeps the one that it had.
		}
		wave, _ := strconv.Atoi(m.Labels["env"])
		if has == rollout.GetCompletedRevision() {
			wave = 3 // It has been through all of them.
		} else if has != rollout.GetRevision() || stopped || m.Presence != Present {
			r.t.Fatalf("seed %d: %s got revision %d out of turn: %s", r.seed, m.Name, has, r)
		}
		for earlier := range wave {
			if !r.wasHealthy[fmt.Sprint(has, "/", earlier)] {
				r.t.Fatalf("seed %d: %s got revision %d before wave %d was healthy: %s", r.seed, m.Name, has, earlier, r)
			}
		}
		if wave > 0 && r.spec.GetWaves()[1].GetManual() && !r.promoted[has] {
			r.t.Fatalf("seed %d: %s got revision %d with no promotion: %s", r.seed, m.Name, has, r)
		}
	}
}

// calmDown lets every cluster come back and be healthy, and has a user answer whatever is asked of one.
func (r *randomRun) calmDown() {
	for range 20 {
		for _, m := range r.members {
			if m.Presence = Present; !m.Assignment.withheld() {
				r.report(m, towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, "")
			}
		}
		r.advance()
		r.pass(time.Minute)
		_, _ = r.steer("resume", false), r.steer("promote", false)
		r.advance()
	}
	for _, m := range r.members {
		if r.progress.GetRollout().GetState() != towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE || m.Assignment.Delivery.GetRevision() != int64(len(r.contents)) {
			r.t.Fatalf("seed %d: it does not end: %s", r.seed, r)
		}
	}
}
