package distributions_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func deleteWeb(t *testing.T, h *hubtest.Hub, fields string) *towlinev1.DeleteDistributionResponse {
	t.Helper()
	resp, err := h.DeleteDistribution(t.Context(), hubtest.FromYAML(t, &towlinev1.DeleteDistributionRequest{Name: "web"}, "{"+fields+"}"))
	hubtest.Check(t, err)
	h.Settle()
	return resp
}

// offlineWithWeb returns the agent of the cluster away, which got web and went offline.
func offlineWithWeb(h *hubtest.Hub) *hubtest.Agent {
	agent := h.Join("away")
	h.Apply(hubtest.Distribution("web", "v1"))
	agent.Disconnect()
	return agent
}

// heldWeb returns the agent of a cluster that has web, which the hub has lost in a restore.
func heldWeb(t *testing.T, h *hubtest.Hub) *hubtest.Agent {
	t.Helper()
	agent := h.Join("a", "region=north")
	backup := h.Backup()
	h.Apply(hubtest.Distribution("web", "v1"))
	h.Restore(backup)
	agent.Connect()
	hubtest.Equal(t, h.Delivery("web", "a").GetState(), hubtest.Held)
	return agent
}

func TestADistributionGoesWhenItsLastClusterHasConfirmed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("never-sent")
		h.Join("here")
		away := offlineWithWeb(h)
		hubtest.EqualList(t, deleteWeb(t, h, "").GetRemainingClusters(), "away", "here")
		hubtest.EqualList(t, h.EventMessages("DistributionDeleting"), "removing it from 2 clusters")
		hubtest.Refused(t, h.ApplyError(web(t, "")), codes.FailedPrecondition, "web is being deleted", "--for deleted", "--force")

		away.Connect()
		hubtest.Equal(t, away.Holding("web"), nil)
		hubtest.EqualList(t, h.DistributionNames())
		hubtest.EqualList(t, h.EventMessages("DistributionDeleted"), "deleted")
	})
}

func TestADryRunDeletesNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(web(t, ""))
		hubtest.EqualList(t, deleteWeb(t, h, "validateOnly: true").GetRemainingClusters(), "a")
		hubtest.Equal(t, h.Distribution("web").GetDeleteTime(), nil)
		hubtest.Equal(t, agent.Content("web"), "v1")
	})
}

func TestAnOrphaningStaysOneWhenTheDeletionIsRepeated(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		away := offlineWithWeb(h)
		deleteWeb(t, h, "orphan: true")
		deleteWeb(t, h, "")
		hubtest.EqualList(t, h.EventMessages("DistributionDeleting"), "leaving its objects on 1 cluster", "leaving its objects on 1 cluster")
		away.Connect()
		hubtest.Equal(t, away.Assignment("web").GetRemove().GetOrphan(), true)
	})
}

func TestForceFreesTheNameAndTheRemovalStillArrives(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		away := offlineWithWeb(h)
		deleteWeb(t, h, "force: true")
		hubtest.EqualList(t, h.DistributionNames())
		hubtest.EqualList(t, h.EventMessages("DistributionDeleted"), "deleted by force; not yet confirmed by away")
		away.Connect()
		hubtest.Equal(t, away.Holding("web"), nil)
		hubtest.Equal(t, away.Assignment("web").GetRemove().GetOrphan(), false)
	})
}

func TestAForcedRemovalCanStillBecomeAnOrphaning(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		away := offlineWithWeb(h)
		deleteWeb(t, h, "force: true")
		_, err := h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "web"})
		hubtest.Refused(t, err, codes.NotFound, `there is no distribution "web"`)

		deleteWeb(t, h, "orphan: true")
		hubtest.EqualList(t, h.DistributionNames())
		away.Connect()
		hubtest.Equal(t, away.Assignment("web").GetRemove().GetOrphan(), true)
	})
}

func TestWhatIsHeldCanBeDeletedByName(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := heldWeb(t, h)
		hubtest.EqualList(t, deleteWeb(t, h, "").GetRemainingClusters(), "a")
		hubtest.Equal(t, agent.Holding("web"), nil)
		hubtest.EqualList(t, h.DistributionNames())
	})
}

func TestWhatIsHeldIsNotAConfinedUsersToReplaceOrDelete(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := heldWeb(t, h)
		eve := h.NewUser(&towlinev1.User{Name: "eve", Role: hubtest.Editor, ClusterSelector: "region=north"})
		hubtest.Refused(t, eve.ApplyError(hubtest.Distribution("web", "v2")), codes.AlreadyExists, "the name web is taken")
		_, err := eve.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "web"})
		hubtest.Refused(t, err, codes.NotFound)
		hubtest.Equal(t, agent.Content("web"), "v1")
	})
}

func TestADeletionFromABackupGivesWayToAnApply(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		away := offlineWithWeb(h)
		deleteWeb(t, h, "")
		h.Restore(h.Backup())
		hubtest.Equal(t, h.Apply(web(t, "")).GetNewRevision(), true)
		hubtest.Equal(t, h.Distribution("web").GetDeleteTime(), nil)
		away.Connect()
		hubtest.Equal(t, h.Delivery("web", "away").GetState(), hubtest.Healthy)
	})
}
