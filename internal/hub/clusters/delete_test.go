package clusters_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// deleteCluster returns the distributions that are left on the cluster.
func deleteCluster(t *testing.T, h *hubtest.Hub, req string) ([]string, error) {
	t.Helper()
	resp, err := h.DeleteCluster(t.Context(), hubtest.FromYAML(t, &towlinev1.DeleteClusterRequest{}, req))
	h.Settle()
	return resp.GetLeftDistributions(), err
}

// stuckPurge returns the agent of the cluster site, which went offline with app before a purge began.
func stuckPurge(t *testing.T, h *hubtest.Hub) *hubtest.Agent {
	t.Helper()
	agent := h.Join("site")
	h.Apply(hubtest.Naming("site", "app", "1"))
	agent.Disconnect()
	_, err := deleteCluster(t, h, "{name: site, purge: true, purgeTimeout: 1s}")
	hubtest.RefusedFor(t, err, codes.FailedPrecondition, "PURGE_INCOMPLETE",
		"site has not confirmed the removal of app", "the purge goes on", "--force")
	return agent
}

func TestDeletingAClusterLeavesItsWorkloadsRunning(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("site")
		h.Apply(hubtest.Distribution("app", "1"))
		left, err := deleteCluster(t, h, "name: site")
		hubtest.Check(t, err)
		hubtest.EqualList(t, left, "app")
		hubtest.Equal(t, agent.Content("app"), "1")
		hubtest.EqualList(t, h.ClusterNames())
		hubtest.EqualList(t, h.EventMessages("ClusterDeleted"), "deleted; left running: app")
	})
}

func TestAPurgeTakesEverythingOffFirst(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("site")
		h.Apply(hubtest.Distribution("app", "1"))
		_, err := deleteCluster(t, h, "{name: site, purge: true, validateOnly: true}")
		hubtest.Check(t, err)
		hubtest.Equal(t, agent.Content("app"), "1")
		hubtest.Equal(t, h.Cluster("site").GetPurging(), false)

		left, err := deleteCluster(t, h, "{name: site, purge: true}")
		hubtest.Check(t, err)
		hubtest.EqualList(t, left)
		hubtest.Equal(t, agent.Holding("app"), nil)
		hubtest.EqualList(t, h.EventMessages("ClusterDeleted"), "deleted")
	})
}

func TestAPurgeGoesOnWhenItsAgentComesBack(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := stuckPurge(t, h)
		hubtest.EqualList(t, h.Apply(hubtest.Naming("site", "app", "1")).GetWarnings(),
			"site gets nothing while it is being purged; setting its mode calls that off")

		agent.Connect()
		hubtest.Equal(t, agent.Holding("app"), nil)
		_, err := deleteCluster(t, h, "{name: site, purge: true}")
		hubtest.Check(t, err)
		hubtest.Equal(t, len(h.Events("PurgeStarted")), 1)
	})
}

func TestForceEndsAPurgeAndSaysWhatIsLeft(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		stuckPurge(t, h)
		left, err := deleteCluster(t, h, "{name: site, purge: true, purgeTimeout: 1s, force: true}")
		hubtest.Check(t, err)
		hubtest.EqualList(t, left, "app")
		hubtest.EqualList(t, h.ClusterNames())
	})
}

func TestSettingTheModeCallsAPurgeOff(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := stuckPurge(t, h)
		h.Change("site", &towlinev1.ClusterChange{Mode: hubtest.ModeActive})
		hubtest.EqualList(t, h.EventMessages("ClusterUpdated"), "purge called off")
		agent.Connect()
		hubtest.Equal(t, agent.Content("app"), "1")
		hubtest.Equal(t, h.Delivery("app", "site").GetState(), hubtest.Healthy)
	})
}

func TestAPurgeIsNotForTheAgentThatReplacesTheOldOne(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		stuckPurge(t, h)
		replacement := h.NewAgent("site")
		hubtest.Check(t, replacement.Enroll(h.JoinToken(&towlinev1.JoinToken{Cluster: "site", Replace: true})))
		replacement.Connect()
		hubtest.Equal(t, replacement.Content("app"), "1")
		hubtest.Equal(t, h.Delivery("app", "site").GetState(), hubtest.Healthy)
	})
}

func TestDeletingAClusterEndsTheDeletionsThatWaitedForIt(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("site")
		h.Apply(hubtest.Distribution("app", "1"))
		agent.Disconnect()
		h.Delete("app")
		hubtest.EqualList(t, h.DistributionNames(), "app")
		_, err := deleteCluster(t, h, "name: site")
		hubtest.Check(t, err)
		hubtest.EqualList(t, h.DistributionNames())
	})
}
