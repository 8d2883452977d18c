package clusters_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/text"
)

func TestAPendingClusterGetsNothingUntilItIsApproved(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.NewAgent("site")
		hubtest.Check(t, agent.Enroll(h.JoinToken(&towlinev1.JoinToken{RequireApproval: true})))
		agent.Connect()
		h.Apply(hubtest.Distribution("web", "v1"))
		hubtest.Equal(t, h.Delivery("web", "site").GetReason(), "ClusterPending")
		hubtest.Equal(t, agent.Assignment("web"), nil)

		_, err := update(t, h, "{name: site, change: {mode: CLUSTER_MODE_ACTIVE}}")
		hubtest.Refused(t, err, codes.FailedPrecondition, "awaits approval", "towline approve cluster site")

		for range 2 {
			approved, err := h.ApproveCluster(t.Context(), &towlinev1.ApproveClusterRequest{Name: "site"})
			hubtest.Check(t, err)
			hubtest.Equal(t, approved.GetMode(), hubtest.ModeActive)
		}
		h.Settle()
		hubtest.Equal(t, agent.Content("web"), "v1")
		hubtest.Equal(t, len(h.Events("ClusterApproved")), 1)
	})
}

func TestASuspendedClusterOrOneInMaintenanceIsLeftAlone(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("site")
		for _, mode := range []towlinev1.ClusterMode{hubtest.ModeSuspended, hubtest.ModeMaintenance} {
			word := text.Word(mode)
			h.Change("site", &towlinev1.ClusterChange{Mode: mode})
			hubtest.Equal(t, agent.Suspended(), true)

			h.Apply(hubtest.Distribution(word, "v1"))
			hubtest.Equal(t, agent.Assignment(word), nil)
			hubtest.Equal(t, h.Delivery(word, "site").GetMessage(), "the cluster's mode is "+word)
			_, err := deleteCluster(t, h, "{name: site, purge: true}")
			hubtest.Refused(t, err, codes.FailedPrecondition, "site is in the mode "+word, "make it active first")

			h.Change("site", &towlinev1.ClusterChange{Mode: hubtest.ModeActive})
			hubtest.Equal(t, agent.Suspended(), false)
			hubtest.Equal(t, agent.Content(word), "v1")
		}
	})
}

func TestAClusterThatWasSuspendedAfterTheBackupStaysSuspended(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("site")
		backup := h.Backup()
		h.Change("site", &towlinev1.ClusterChange{Mode: hubtest.ModeSuspended})
		h.Restore(backup)
		agent.Connect()
		hubtest.Equal(t, h.Cluster("site").GetMode(), hubtest.ModeSuspended)
		hubtest.Equal(t, agent.Suspended(), true)
		hubtest.Equal(t, len(h.Events("StillFrozen")), 1)
	})
}
