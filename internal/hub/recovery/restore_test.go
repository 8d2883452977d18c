package recovery_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

const (
	active    = towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE
	suspended = towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED
)

// contentsOf returns what a cluster holds, as in "a=1 b=2".
func contentsOf(agent *hubtest.Agent) string {
	var contents []string
	for _, holding := range agent.Holdings() {
		contents = append(contents, holding.GetDistribution()+"="+agent.Content(holding.GetDistribution()))
	}
	return strings.Join(contents, " ")
}

// heldOn returns the distributions that are Held on a cluster.
func heldOn(h *hubtest.Hub, cluster string) string {
	var names []string
	for _, delivery := range h.Deliveries("", cluster) {
		if delivery.GetState() == hubtest.Held {
			names = append(names, delivery.GetDistribution())
		}
	}
	return strings.Join(names, " ")
}

func TestARestoreChangesNoWorkload(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("site")
		for _, name := range []string{"changed", "deleted", "same"} {
			h.Apply(hubtest.Distribution(name, "1"))
		}
		backup := h.Backup()
		h.Apply(hubtest.Distribution("changed", "2"))
		h.Apply(hubtest.Distribution("added", "1"))
		h.Delete("deleted")

		h.Restore(backup)
		agent.Received()
		for round := range 2 {
			agent.Connect()
			h.Label("site", fmt.Sprint("round=", round))
			hubtest.Equal(t, heldOn(h, "site"), "added changed deleted")
			hubtest.Equal(t, h.Delivery("same", "site").GetState(), hubtest.Healthy)
		}
		hubtest.Equal(t, len(agent.ReceivedAssignments()), 0)

		h.Apply(hubtest.Distribution("changed", "1"))
		h.Apply(hubtest.Distribution("deleted", "1"))
		h.Delete("added")
		hubtest.Equal(t, contentsOf(agent), "changed=1 deleted=1 same=1")
	})
}

func TestARestoreListsWhoIsBackAndVoidsJoinTokens(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("site")
		gone := h.NewUser(&towlinev1.User{Name: "gone", Role: towlinev1.Role_ROLE_EDITOR, Groups: []string{"ops"}})
		token := h.JoinToken(&towlinev1.JoinToken{})
		backup := h.Backup()
		_, err := h.DeleteUser(t.Context(), &towlinev1.DeleteUserRequest{Name: "gone"})
		hubtest.Check(t, err)

		restoration := h.Restore(backup)
		hubtest.Equal(t, fmt.Sprint(restoration.Users, restoration.Clusters), "[admin (admin) gone (editor, in ops)] [site]")
		hubtest.Equal(t, gone.Cluster("site").GetName(), "site")
		hubtest.Refused(t, h.NewAgent("new").Enroll(token), codes.Unauthenticated)
		hubtest.Contains(t, h.Events("Restored")[0].GetMessage(), "restored from the backup of", "its join tokens are void")
	})
}

func TestARestorePausesARollout(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		canary, later := h.Join("canary", "ring=canary"), h.Join("later")
		h.Apply(hubtest.Distribution("app", "v1"))
		req := hubtest.Distribution("app", "v2")
		req.Spec.Rollout = &towlinev1.RolloutSpec{
			Waves: []*towlinev1.Wave{{Name: "canary", ClusterSelector: "ring=canary"}},
			Soak:  durationpb.New(time.Hour),
		}
		h.Apply(req)
		hubtest.Contains(t, h.Rollout("app").GetMessage(), "to stay healthy")

		h.Restore(h.Backup())
		canary.Connect()
		later.Connect()
		h.Advance(2 * time.Hour)
		hubtest.Equal(t, h.Rollout("app").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_PAUSED)
		hubtest.Contains(t, h.Rollout("app").GetMessage(), "restored from a backup")
		hubtest.Equal(t, later.Content("app"), "v1")

		_, err := h.PromoteRollout(t.Context(), &towlinev1.PromoteRolloutRequest{Distribution: "app", Force: true})
		hubtest.Check(t, err)
		h.Settle()
		hubtest.Equal(t, later.Content("app"), "v2")
	})
}

func TestARollbackGoesOnAfterARestore(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("site")
		h.Apply(hubtest.Distribution("app", "v1"))
		req := hubtest.Distribution("app", "v2")
		req.Spec.Rollout = &towlinev1.RolloutSpec{OnFailure: towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK}
		agent.SetOutcome(hubtest.Failed, "Invalid")
		h.Apply(req)
		agent.SetOutcome(hubtest.Progressing, "")
		h.Advance(time.Minute)

		h.Restore(h.Backup())
		agent.Connect()
		hubtest.Equal(t, h.Rollout("app").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_ROLLING_BACK)
		agent.Report("app", hubtest.Healthy, "")
		h.Advance(time.Second) // An agent that has just come back is given a moment to say more.
		hubtest.Equal(t, h.Rollout("app").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_ROLLED_BACK)
	})
}

func TestARestoreLeavesAClusterSuspended(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent, other := h.Join("site"), h.Join("other")
		backup := h.Backup()
		h.Change("site", &towlinev1.ClusterChange{Mode: suspended})

		h.Restore(backup)
		agent.Connect()
		other.Connect()
		hubtest.Equal(t, h.Cluster("site").GetMode(), suspended)
		hubtest.Equal(t, agent.Suspended(), true)
		hubtest.Equal(t, h.Cluster("other").GetMode(), active)

		// Only its first link after the restore is believed.
		agent.Disconnect()
		h.Change("site", &towlinev1.ClusterChange{Mode: active})
		agent.Connect()
		hubtest.Equal(t, agent.Suspended(), false)
	})
}

func TestARestoreRepeatsNoPurgeAndNoDeletion(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("site")
		h.Apply(hubtest.Distribution("a", "1"))
		h.Apply(hubtest.Distribution("b", "1"))
		agent.Disconnect()
		h.Delete("b")
		_, err := h.DeleteCluster(t.Context(), &towlinev1.DeleteClusterRequest{Name: "site", Purge: true})
		hubtest.Refused(t, err, codes.FailedPrecondition, "site")
		backup := h.Backup()

		h.Change("site", &towlinev1.ClusterChange{Mode: active})
		_, err = h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "b", Force: true})
		hubtest.Check(t, err)
		h.Apply(hubtest.Distribution("b", "2"))
		agent.Connect()
		h.Apply(hubtest.Distribution("c", "1"))
		hubtest.Equal(t, contentsOf(agent), "a=1 b=2 c=1")

		h.Restore(backup)
		agent.Connect()
		hubtest.Equal(t, heldOn(h, "site"), "a b c")
		hubtest.Equal(t, len(h.Events("PurgeCalledOff")), 1)
		hubtest.Equal(t, h.Cluster("site").GetMode(), suspended)
		h.Change("site", &towlinev1.ClusterChange{Mode: active})
		h.Apply(hubtest.Distribution("b", "3"))
		hubtest.Equal(t, contentsOf(agent), "a=1 b=3 c=1")
	})
}

func TestAnOlderCopyOfTheDatabaseChangesNoWorkload(t *testing.T) {
	for _, inPlace := range []bool{false, true} {
		t.Run(fmt.Sprint("restored in place: ", inPlace), func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				agent := h.Join("site")
				h.Apply(hubtest.Distribution("app", "1"))
				putBack := h.CopyDatabase()
				h.Apply(hubtest.Distribution("app", "2"))
				h.Stop()
				putBack()
				reason := "UnknownHistory"
				if inPlace {
					_, err := h.TryRestoreInPlace()
					hubtest.Check(t, err)
					reason = "Restored"
				}
				h.Start()
				agent.Connect()
				hubtest.Equal(t, h.Delivery("app", "site").GetReason(), reason)
				hubtest.Equal(t, agent.Content("app"), "2")
			})
		})
	}
}
