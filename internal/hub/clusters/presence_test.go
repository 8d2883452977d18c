package clusters_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol/condition"
)

// conditions returns those of the cluster a, each as TYPE=STATUS REASON.
func conditions(client *hubtest.Client) []string {
	return hubtest.Map(client.Cluster("a").GetStatus().GetConditions(), func(c *towlinev1.Condition) string {
		return c.GetType() + "=" + c.GetStatus() + " " + c.GetReason()
	})
}

func TestConditionsFollowTheLink(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		hubtest.EqualList(t, conditions(h.Client), "Connected=False NeverConnected", "Ready=Unknown Offline", "Synced=Unknown Offline")
		hubtest.Equal(t, h.Cluster("a").GetStatus().GetLastSeenTime(), nil)

		agent.Connect()
		hubtest.EqualList(t, conditions(h.Client), "Connected=True Linked", "Ready=True APIAnswers", "Synced=True Applied")
		hubtest.EqualList(t, h.EventMessages("Connected"), "agent test connected, as the replica simulated")

		agent.Disconnect()
		hubtest.EqualList(t, conditions(h.Client), "Connected=False LinkClosed", "Ready=Unknown Offline", "Synced=Unknown Offline")
		hubtest.EqualList(t, h.EventMessages("Disconnected"), "the agent's link closed")
		hubtest.Equal(t, h.Cluster("a").GetStatus().GetStale(), true)
		hubtest.Equal(t, h.Cluster("a").GetStatus().GetNodeCount(), 1)
	})
}

func TestSyncedNamesWhatIsBehindButNotToAConfinedUser(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a", "env=prod").SetOutcome(hubtest.Failed, "Broken")
		h.Apply(hubtest.Distribution("app", "1"))
		hubtest.Equal(t, h.Condition("a", condition.Synced).GetMessage(), "not as assigned: app")
		vic := h.NewUser(&towlinev1.User{Name: "vic", Role: hubtest.Viewer, ClusterSelector: "env=prod"})
		hubtest.Equal(t, vic.Condition("a", condition.Synced).GetMessage(), "some distribution is not as assigned")
	})
}

func TestAnAgentThatReturnsAfterARestartMakesNoTransition(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		since := h.Condition("a", condition.Connected).GetLastTransitionTime().AsTime()
		h.Stop()
		h.Start()
		hubtest.EqualList(t, conditions(h.Client), "Connected=Unknown HubRestarted", "Ready=Unknown HubRestarted", "Synced=Unknown HubRestarted")

		agent.Connect()
		hubtest.Equal(t, h.Condition("a", condition.Connected).GetLastTransitionTime().AsTime(), since)
		hubtest.Equal(t, len(h.Events("Connected")), 1)
		hubtest.EqualList(t, h.EventMessages("Disconnected"))
	})
}

func TestAnAgentHasEightHeartbeatsToReturnAfterARestart(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.Stop()
		h.Start()
		h.Advance(7 * time.Minute)
		hubtest.Equal(t, h.Condition("a", condition.Connected).GetReason(), "HubRestarted")
		h.Advance(2 * time.Minute)
		hubtest.Equal(t, h.Condition("a", condition.Connected).GetReason(), "NotReturned")
		hubtest.Equal(t, len(h.Events("Disconnected")), 1)
	}, hubtest.Heartbeat(time.Minute))
}

func TestACloneRaisesOneAlarmWhichEndsWithTheLink(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		for range 2 {
			hubtest.RefusedFor(t, agent.Clone().TryConnect(), codes.AlreadyExists, "DUPLICATE_AGENT", "another agent with this key is connected")
		}
		hubtest.Equal(t, h.Condition("a", condition.DuplicateAgent).GetStatus(), condition.True)
		hubtest.Equal(t, len(h.Events("DuplicateAgent")), 1)

		agent.Disconnect()
		hubtest.Equal(t, h.Condition("a", condition.DuplicateAgent), nil)
		hubtest.Equal(t, len(h.Events("DuplicateAgentEnded")), 1)
	})
}

func TestAWrongClockIsAnAlarmUntilItIsRight(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		agent.Skew = time.Hour
		agent.Connect()
		hubtest.Contains(t, h.Condition("a", condition.ClockSkew).GetMessage(), "ahead", "check time synchronisation")

		agent.Skew = 0
		agent.Connect()
		hubtest.Equal(t, h.Condition("a", condition.ClockSkew), nil)
		hubtest.Equal(t, len(h.Events("ClockSkewEnded")), 1)
	})
}

func TestOnlyValidServicesAreListed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		agent.Hello.Services = []string{"db", "Not a name", "metrics"}
		agent.Connect()
		hubtest.EqualList(t, h.Cluster("a").GetStatus().GetServices(), "db", "metrics")
	})
}
