package recovery_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// stopFor has the hub be down for a time. It sweeps as it starts.
func stopFor(h *hubtest.Hub, d time.Duration) {
	h.Stop()
	h.Advance(d)
	h.Start()
}

func TestEventsAreKeptForThirtyDays(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("app", "v1"))
		stopFor(h, 30*hubtest.Day-time.Minute)
		hubtest.Equal(t, len(h.Events("DistributionApplied")), 1)
		h.Advance(time.Hour) // It also sweeps while it runs.
		hubtest.Equal(t, len(h.Events("DistributionApplied")), 0)
	})
}

func TestANoisyClusterPushesOutOnlyItsOwnEvents(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("quiet")
		noisy := h.Join("noisy")
		h.Label("noisy", "env=test")
		h.Apply(hubtest.Distribution("app", "v1"))
		repairs := &agentv1.Repairs{Repairs: slices.Repeat([]*agentv1.Repair{{Distribution: "app"}}, 100)}
		for range 21 {
			noisy.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Repairs{Repairs: repairs}})
		}
		h.Advance(time.Hour)

		hubtest.Equal(t, len(h.Events("DriftRepaired")), 2000)
		connected := h.Events("Connected")
		hubtest.Equal(t, len(connected), 1)
		hubtest.Equal(t, connected[0].GetCluster(), "quiet")
		hubtest.Equal(t, len(h.Events("ClusterUpdated")), 1) // A user's write is counted apart.
	})
}

func TestAnExpiredTokenIsRememberedForAWeek(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		token := h.JoinToken(&towlinev1.JoinToken{})
		count := func() int {
			resp, err := h.ListJoinTokens(t.Context(), &towlinev1.ListJoinTokensRequest{})
			hubtest.Check(t, err)
			return len(resp.GetJoinTokens())
		}
		stopFor(h, 7*hubtest.Day)
		hubtest.Refused(t, h.NewAgent("a").Enroll(token), codes.Unauthenticated, "expired")
		hubtest.Equal(t, count(), 1)
		stopFor(h, 2*time.Hour)
		hubtest.Equal(t, count(), 0)
	})
}

func TestASweepSparesAllThatCanStillBeSent(t *testing.T) {
	const secret = `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "${cluster.secrets.db}"}}`
	keepTwo := func(config *hub.Config) { config.KeepRevisions = 2 }
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		for _, content := range []string{"v1", "v2", "v3"} {
			h.Change("a", &towlinev1.ClusterChange{SetSecrets: map[string][]byte{"db": []byte("secret " + content)}})
			req := hubtest.Distribution("app", content)
			req.Spec.Substitute = true
			req.Manifests.Files = append(req.Manifests.Files, hubtest.Manifests(secret).GetFiles()...)
			req.Overrides = []*towlinev1.Override{{Target: &towlinev1.ObjectSelector{Kind: "ConfigMap"}, Patch: "data: {patched: x}"}}
			h.Apply(req)
		}
		h.Advance(time.Hour)

		agent.Connect()
		hubtest.Equal(t, agent.Content("app"), "v3")
		hubtest.Equal(t, string(agent.Blob(agent.Assignment("app").GetHold().GetSecrets()["secrets.db"])), "secret v3")
		_, err := h.UndoRollout(t.Context(), &towlinev1.UndoRolloutRequest{Distribution: "app"})
		hubtest.Check(t, err)
		h.Settle()
		hubtest.Equal(t, agent.Content("app"), "v2")
	}, keepTwo)
}
