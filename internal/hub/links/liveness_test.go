package links_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/condition"
)

const heartbeat = protocol.DefaultHeartbeat

// run runs a test with heartbeats at their usual interval.
func run(t *testing.T, test func(*testing.T, *hubtest.Hub)) {
	t.Helper()
	hubtest.Run(t, test, hubtest.Heartbeat(heartbeat))
}

// connection returns the status and the reason of the condition Connected of the cluster "a".
func connection(h *hubtest.Hub) string {
	connected := h.Condition("a", condition.Connected)
	return connected.GetStatus() + " " + connected.GetReason()
}

func lastSeen(h *hubtest.Hub, cluster string) time.Time {
	return h.Cluster(cluster).GetStatus().GetLastSeenTime().AsTime()
}

func TestASilentLinkEndsAfterThreeHeartbeats(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Advance(10 * heartbeat)
		agent.SetSilent(true)
		heard := lastSeen(h, "a")
		h.Advance(time.Until(heard.Add(3*heartbeat)) - time.Millisecond)
		hubtest.Equal(t, connection(h), "True Linked")

		h.Advance(time.Millisecond)
		hubtest.Equal(t, connection(h), "False HeartbeatsMissed")
		hubtest.Equal(t, lastSeen(h, "a"), heard)
		hubtest.Refused(t, agent.LinkError(), codes.Unavailable, "missed three heartbeats")
		hubtest.Equal(t, h.Metric(`towline_links_closed_total{cause="silent"}`), 1)
	})
}

func TestHeartbeatsWriteNothing(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.Apply(hubtest.Distribution("app", "v1"))
		journal := func() string {
			info, err := os.Stat(filepath.Join(h.Config.DataDir, "hub.db-wal"))
			hubtest.Check(t, err)
			return fmt.Sprint(info.Size(), info.ModTime())
		}
		before := journal()
		h.Advance(10 * heartbeat)
		hubtest.Equal(t, time.Since(lastSeen(h, "a")) < heartbeat, true)
		hubtest.Equal(t, journal(), before)
	})
}

func TestAnOldLinksEndNeverTouchesANewOne(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		leader := h.Join("a")
		baseline := runtime.NumGoroutine()
		const successors = 25
		for term := range int64(successors) {
			// A leader loses its API. The hub does not hear that it has gone until its successor is connected.
			leader.SetFacts(&agentv1.Facts{ApiError: "no route"})
			successor := leader.Clone()
			successor.Hello.LeaseTerm = term + 1
			successor.Connect()
			hubtest.Refused(t, leader.LinkError(), codes.Aborted, "a newer link")
			leader = successor
		}
		h.Apply(hubtest.Distribution("app", "v1"))
		hubtest.Equal(t, leader.Content("app"), "v1")
		hubtest.Equal(t, connection(h), "True Linked")
		hubtest.Equal(t, len(h.Events("Disconnected")), 0)
		if grown := runtime.NumGoroutine() - baseline; grown >= successors {
			t.Errorf("the old links have left %d goroutines behind", grown)
		}
	})
}

func TestALinkThatFailsItsProbeIsDisplaced(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		old := h.Join("a")
		old.SetSilent(true)
		successor := old.Clone()
		successor.Connect()
		hubtest.Refused(t, old.LinkError(), codes.Aborted, "a newer link")
		h.Apply(hubtest.Distribution("app", "v1"))
		hubtest.Equal(t, successor.Content("app"), "v1")
		hubtest.Equal(t, len(h.Events(condition.DuplicateAgent)), 0)
		hubtest.Equal(t, len(h.Events("Disconnected")), 0)
	})
}

func TestALinkThatAnswersItsProbeStays(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		clone := agent.Clone()
		clone.Hello.LeaseTerm = 9 // That counts only against a link that has lost its API.
		hubtest.Refused(t, clone.TryConnect(), codes.AlreadyExists, "another agent with this key")
		hubtest.Equal(t, agent.Connected(), true)
		hubtest.Equal(t, h.Condition("a", condition.DuplicateAgent).GetStatus(), condition.True)
		h.Advance(9 * heartbeat)
		hubtest.Equal(t, h.Condition("a", condition.DuplicateAgent), nil)
	})
}

func TestASkewedClock(t *testing.T) {
	cases := []struct {
		name string
		skew time.Duration
		want string
	}{
		{"ahead", 10 * time.Minute, "10m0s ahead of"},
		{"behind", -10 * time.Minute, "10m0s behind"},
		{"reset", -50 * 365 * hubtest.Day, "behind"},
	}
	run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, c := range cases {
			agent := h.Enroll(c.name)
			agent.Skew = c.skew
			agent.Connect()
			hubtest.Contains(t, h.Condition(c.name, condition.ClockSkew).GetMessage(), c.want)
			h.Apply(hubtest.Distribution("app", c.name))
			hubtest.Equal(t, agent.Content("app"), c.name)
			if off := time.Since(lastSeen(h, c.name)).Abs(); off > time.Second {
				t.Errorf("%s was last seen %s from now, which is not by the hub's clock", c.name, off)
			}

			agent.Skew = 0
			agent.Connect()
			hubtest.Equal(t, h.Condition(c.name, condition.ClockSkew), nil)
		}
	})
}

func TestAnAgentThatDoesNotReturnGoesOffline(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.Crash()
		h.Start()
		h.Advance(7 * heartbeat)
		hubtest.Equal(t, connection(h), "Unknown HubRestarted")
		h.Advance(2 * heartbeat)
		hubtest.Equal(t, connection(h), "False NotReturned")
	})
}

func TestARestartIsNoNewsAboutAgentsThatReturn(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(hubtest.Distribution("app", "v1"))
		events := len(h.Events(""))
		h.Restart()
		h.Crash()
		h.Start()
		agent.Connect()
		h.Advance(10 * heartbeat)
		hubtest.Equal(t, connection(h), "True Linked")
		hubtest.Equal(t, h.Distribution("app").GetStatus().GetHealthy(), 1)
		hubtest.Equal(t, len(h.Events("")), events)
		hubtest.Equal(t, len(agent.ReceivedAssignments()), 1)
	})
}
