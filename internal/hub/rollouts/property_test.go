package rollouts_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
)

const (
	eventsPerRun = 80
	waveCount    = 3
)

// TestRandomRollouts throws random events at rollouts of three waves, by the label env: 0, 1 and the
// rest. No cluster may get a revision before its wave, and every rollout must end or say what it waits for.
func TestRandomRollouts(t *testing.T) {
	seeds, wantEnds := 500, 6
	if testing.Short() {
		seeds, wantEnds = 12, 3
	}
	keepDataInMemory(t)
	runs, ends := 0, map[towlinev1.RolloutState]int{}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				r := startRandomRun(t, h, seed)
				for range eventsPerRun {
					r.disturbAndCheck()
				}
				runs++
				ends[r.now.rollout.GetState()]++
				r.calmDown()
			})
		})
	}
	t.Log("the runs end in", ends)
	if runs == seeds && len(ends) < wantEnds { // With -run, there may be a single one.
		t.Errorf("the runs reach too few states: %v", ends)
	}
}

// keepDataInMemory spares each commit its wait for a disk, if this machine has a file system in memory.
func keepDataInMemory(t *testing.T) {
	dir, err := os.MkdirTemp("/dev/shm", "rollouts-")
	if err != nil {
		return
	}
	t.Cleanup(func() { hubtest.Check(t, os.RemoveAll(dir)) })
	t.Setenv("TMPDIR", dir)
}

type randomRun struct {
	fleet
	random   *rand.Rand
	settings *towlinev1.RolloutSpec
	// now is what the API showed after the last event.
	now snapshot
	// stopped says that the rollout may give its revision to nobody during the event at hand.
	stopped bool
	// wasHealthy has each wave in which some cluster has said that a revision is healthy, or that a user has skipped.
	wasHealthy map[revisionInWave]bool
	// started has each revision that a cluster has said that it is at work on.
	started map[revisionOnCluster]bool
	// promoted has the revisions that a user has promoted.
	promoted map[int64]bool
}

type snapshot struct {
	rollout    *towlinev1.Rollout
	deliveries map[string]*towlinev1.Delivery
}

type revisionInWave struct {
	revision int64
	wave     int
}

type revisionOnCluster struct {
	revision int64
	cluster  string
}

func startRandomRun(t *testing.T, h *hubtest.Hub, seed int) *randomRun {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	r := &randomRun{
		fleet:      fleet{Hub: h, t: t},
		random:     random,
		wasHealthy: map[revisionInWave]bool{},
		started:    map[revisionOnCluster]bool{},
		promoted:   map[int64]bool{},
		settings: &towlinev1.RolloutSpec{
			Waves: []*towlinev1.Wave{
				{Name: "0", ClusterSelector: "env=0"},
				{Name: "1", ClusterSelector: "env=1", Manual: random.IntN(3) == 0},
			},
			Soak:        durationpb.New(time.Duration(random.IntN(3)) * time.Minute),
			OnFailure:   towlinev1.FailureAction(random.IntN(3)),
			MaxFailures: &towlinev1.Share{Amount: &towlinev1.Share_Count{Count: random.Int32N(2)}},
		},
	}
	for i := range 2 * waveCount {
		r.joinWave(i % waveCount)
	}
	if atOnce := random.IntN(4) > 0; atOnce {
		r.apply("1", nil, false)
	} else {
		r.apply("1", r.settings, false)
	}
	r.look()
	return r
}

func (r *randomRun) joinWave(wave int) { r.join(fmt.Sprint("c", len(r.clusters)), strconv.Itoa(wave)) }

func (r *randomRun) look() { r.now = snapshot{r.Rollout(name), r.deliveries()} }

func (r *randomRun) waveOf(c *cluster) int {
	wave, err := strconv.Atoi(c.env)
	hubtest.Check(r.t, err)
	return wave
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (r *randomRun) disturbAndCheck() {
	before := r.now
	r.stopped = !slices.Contains([]towlinev1.RolloutState{progressing, complete}, before.rollout.GetState())
	r.disturb()
	r.look()
	r.checkExplanation()
	for _, c := range r.clusters {
		r.checkRevision(c, before.deliveries[c.Name])
	}
}

func (r *randomRun) disturb() {
	c := pick(r.random, r.clusters...)
	delivery := r.now.deliveries[c.Name]
	switch n := r.random.IntN(100); {
	case n < 55 && c.present() && !withheld(delivery):
		word := pick(r.random, "healthy", "healthy", "healthy", "healthy", "progressing", "failed")
		if n < 8 && delivery.GetState() == hubtest.Waiting {
			word = "window"
		}
		r.report(c, word)
	case n < 70:
		r.changePresence(c)
	case n < 85:
		r.Advance(time.Duration(r.random.IntN(240)) * time.Second)
		r.Settle()
	case n < 89:
		r.stopped = false
		r.apply(fmt.Sprint(len(r.contents)+1), r.settings, false)
	case n < 91:
		r.joinWave(r.random.IntN(waveCount))
	case n < 92:
		r.Stop()
		r.Start()
	default:
		r.steerAtRandom()
	}
}

func (r *randomRun) report(c *cluster, word string) {
	revision := r.now.deliveries[c.Name].GetRevision()
	c.report(word)
	if word != "window" {
		r.started[revisionOnCluster{revision, c.Name}] = true
	}
	if word == "healthy" {
		r.wasHealthy[revisionInWave{revision, r.waveOf(c)}] = true
	}
}

// changePresence never has a cluster be present on its way from one kind of absence to another.
func (r *randomRun) changePresence(c *cluster) {
	switch n := r.random.IntN(10); {
	case n < 6:
		r.makePresent(c)
	case n < 7:
		c.reachAPI(false)
		r.setSuspended(c, false)
	case n < 8:
		c.Disconnect()
		r.setSuspended(c, false)
	default:
		r.setSuspended(c, true)
	}
}

func (r *randomRun) steerAtRandom() {
	verb := pick(r.random, "pause", "resume", "resume", "promote")
	if !r.steer(verb, false) {
		return
	}
	r.stopped = verb == "pause"
	if verb != "promote" {
		return
	}
	before := r.now.rollout
	r.promoted[before.GetRevision()] = true
	if before.GetReason() == protocol.ReasonOffline {
		r.wasHealthy[revisionInWave{before.GetRevision(), int(before.GetCurrentWave())}] = true
	}
}

func (r *randomRun) checkExplanation() {
	rollout := r.now.rollout
	underWay := slices.Contains([]towlinev1.RolloutState{progressing, paused, failed, rollingBack}, rollout.GetState())
	if underWay && (rollout.GetReason() == "" || rollout.GetMessage() == "") {
		r.fatalf("it does not say what it waits for")
	}
}

// checkRevision checks that a cluster may have the revision that it has, if that is not the one that it had before.
func (r *randomRun) checkRevision(c *cluster, before *towlinev1.Delivery) {
	delivery, rollout := r.now.deliveries[c.Name], r.now.rollout
	has, completed := delivery.GetRevision(), rollout.GetCompletedRevision()
	var had int64
	if !withheld(before) {
		had = before.GetRevision()
	}
	if withheld(delivery) || has == had || has == 1 && completed > 0 {
		return
	}
	if has < had && has > completed && r.started[revisionOnCluster{has, c.Name}] {
		return // A turn was taken away, and it keeps the revision that it had.
	}
	wave := r.waveOf(c)
	if has == completed {
		wave = waveCount // The revision has been through all of them.
	} else if has != rollout.GetRevision() || r.stopped || !c.present() {
		r.fatalf("%s got revision %d out of turn", c.Name, has)
	}
	for earlier := range wave {
		if !r.wasHealthy[revisionInWave{has, earlier}] {
			r.fatalf("%s got revision %d before wave %d was healthy", c.Name, has, earlier)
		}
	}
	if wave > 0 && r.settings.GetWaves()[1].GetManual() && !r.promoted[has] {
		r.fatalf("%s got revision %d with no promotion", c.Name, has)
	}
}

// calmDown lets every cluster come back and be healthy, and has a user answer whatever is asked of one.
func (r *randomRun) calmDown() {
	for _, c := range r.clusters {
		r.makePresent(c)
	}
	for range 20 {
		r.look()
		if r.ended() {
			return
		}
		for _, c := range r.clusters {
			if delivery := r.now.deliveries[c.Name]; !withheld(delivery) && delivery.GetState() != hubtest.Healthy {
				c.report("healthy")
			}
		}
		r.Advance(time.Minute)
		r.steer("resume", false)
		r.steer("promote", false)
	}
	r.fatalf("it does not end")
}

func (r *randomRun) ended() bool {
	behind := func(c *cluster) bool { return r.now.deliveries[c.Name].GetRevision() != int64(len(r.contents)) }
	return r.now.rollout.GetState() == complete && !slices.ContainsFunc(r.clusters, behind)
}

func (r *randomRun) fatalf(format string, args ...any) {
	r.t.Helper()
	r.t.Logf("the rollout is %v", r.now.rollout)
	for _, c := range r.clusters {
		r.t.Logf("in wave %s, present %t: %v", c.env, c.present(), r.now.deliveries[c.Name])
	}
	r.t.Fatalf(format, args...)
}
