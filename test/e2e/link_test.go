package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

func TestASilentLinkEndsOnBothSides(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]struct{ up, down bool }{"up": {up: true}, "down": {down: true}, "both": {true, true}} {
		t.Run(name, func(t *testing.T) {
			if !stall.up || !stall.down {
				long(t)
			}
			t.Parallel()
			const heartbeat = 3 * time.Second
			f := newFleet(t, "--heartbeat="+heartbeat.String())
			relay, cluster := f.relay(), f.simulate("a")
			cluster.Hub = relay.Address
			agent := f.connect(cluster)

			relay.Refuse(true)
			defer relay.Stall(stall.up, stall.down)()
			stalled := time.Now()
			awaitLink(t, agent, false)
			ended := f.awaitCondition("a", condition.Connected, condition.False)
			if missed := int(time.Since(stalled) / heartbeat); missed > 4 { // One or two are for the test to see it.
				t.Errorf("it took %d heartbeats for both ends to notice", missed)
			}
			if stall.up && stall.down {
				silence := ended.GetLastTransitionTime().AsTime().Sub(f.cluster("a").GetStatus().GetLastSeenTime().AsTime())
				equal(t, "the reason", ended.GetReason(), "HeartbeatsMissed")
				equal(t, "the number of heartbeats missed", int(silence/heartbeat), 3)
			}

			relay.Refuse(false)
			f.apply("app --all-clusters --wait", configMap("a", "1"))
		})
	}
}

func TestAnOldLinksEndNeverTouchesANewOne(t *testing.T) {
	long(t)
	t.Parallel()
	f := newFleet(t, "--heartbeat=15s")
	relay, cluster := f.relay(), f.simulate("a")
	cluster.Hub = relay.Address
	agent := f.connect(cluster)
	baseline := goroutines(t, f.hub.Ops)
	for range 100 {
		// A leader loses its API. The hub does not hear that it has gone until its successor is connected.
		cluster.SetFacts(&agentv1.Facts{ApiError: "no route"})
		f.awaitCondition("a", condition.Ready, condition.False)
		release := relay.Stall(true, true)
		agent.Stop()
		cluster.SetFacts(&agentv1.Facts{ClusterId: "id-a"})
		cluster.LeaseTerm++
		agent = f.connect(cluster)
		release()
	}
	f.apply("app --all-clusters --wait", configMap("a", "1"))
	equal(t, "the answer through the tunnel", f.as(f.hub.Config).get("/clusters/a/version").body, "id-a")
	eventually(t, "the old links' goroutines to end", func() (int, bool) {
		n := goroutines(t, f.hub.Ops)
		return n, n < baseline+20
	})
	equal(t, "Connected", condition.Of(f.cluster("a"), condition.Connected), condition.True)
	equal(t, "the number of Disconnected events", f.events("Disconnected"), 0)
}

// A board with no battery starts with such a clock, by which no certificate is valid yet.
func TestAnAgentWhoseClockWasResetConnects(t *testing.T) {
	t.Parallel()
	testSkewedClock(t, -50*365*24*time.Hour, "behind")
}

func TestAnAgentWhoseClockIsMinutesOffConnects(t *testing.T) {
	long(t)
	t.Parallel()
	testSkewedClock(t, 10*time.Minute, "ahead of")
	testSkewedClock(t, -10*time.Minute, "behind")
}

func testSkewedClock(t *testing.T, skew time.Duration, want string) {
	f := newFleet(t)
	cluster := f.simulate("a")
	cluster.Skew = skew
	agent := f.connect(cluster)
	contains(t, f.awaitCondition("a", condition.ClockSkew, condition.True).GetMessage(), want)
	f.apply("app --all-clusters --wait", configMap("a", "1"))

	agent.Stop()
	cluster.Skew = 0
	f.connect(cluster)
	f.awaitCondition("a", condition.ClockSkew, "")
}

func TestHubRestartsUnderThousandsOfAgents(t *testing.T) {
	long(t)
	const count = 2000
	f := newFleetIn(t, plainBed, "--heartbeat=15s", "--log-level=warn", "--anonymous-rate=1000")
	f.apply("app --all-clusters", configMap("a", "1"))
	token := f.token(fmt.Sprint("--uses ", count))
	clusters, agents := make([]*sim.Cluster, count), make([]sim.Agent, count)
	var group errgroup.Group
	group.SetLimit(32)
	for i := range clusters {
		group.Go(func() error {
			clusters[i] = sim.New(fmt.Sprint("c", i), f.hub.Address, token)
			agents[i] = clusters[i].Start(t.Context())
			t.Cleanup(agents[i].Stop)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			return bed.Poll(ctx, func() error {
				if clusters[i].Assignments() == 0 {
					return fmt.Errorf("%s has no assignment", clusters[i].Name)
				}
				return nil
			})
		})
	}
	check(t, group.Wait())
	f.towline("wait distribution app")
	events := f.events("")

	f.restart()
	contains(t, f.towline("wait distribution app").Stderr, fmt.Sprintf("healthy on %d clusters", count))
	equal(t, "the number of events", f.events(""), events)
	for _, cluster := range clusters {
		equal(t, "the number of assignments for "+cluster.Name, cluster.Assignments(), 1)
	}
	f.hub.Kill() // So that it need not record each agent's leaving.
}

func goroutines(t *testing.T, ops string) int {
	t.Helper()
	return metric(t, ops, "go_goroutines")
}

func metric(t *testing.T, ops, name string) int {
	t.Helper()
	figure, err := bed.Metric(t.Context(), ops, name)
	check(t, err)
	return int(figure)
}

func TestATransferThatIsCutChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	relay := f.relay()
	s := f.join(shared(t), "site", "--hub", relay.Address)
	s.ship("app --wait", configMap("a", "1"))
	before := goroutines(t, s.agent.Ops)

	relay.Refuse(true)
	relay.CutAfter(bulk / 2)
	s.ship("app", configMap("b", "1"), bulkySecret())
	logs(t, s.agent.Process, "fetching the objects")
	equal(t, "the ConfigMaps", s.configMaps(), "a=1")

	relay.Refuse(false)
	s.towline("wait distribution app")
	equal(t, "the ConfigMaps", s.configMaps(), "b=1")
	s.ship("app --wait", configMap("b", "1"))
	eventually(t, "the old link's goroutines to end", func() (int, bool) {
		n := goroutines(t, s.agent.Ops)
		return n, n <= before+3
	})
}
