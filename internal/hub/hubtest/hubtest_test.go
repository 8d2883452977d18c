package hubtest_test

import (
	"crypto/rand"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// This is the test in the package's comment.
func TestASoakDelaysTheNextWave(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("canary", "env=test")
		prod := h.Join("prod")

		web := hubtest.Distribution("web", "v1")
		web.Spec.Rollout = &towlinev1.RolloutSpec{
			Waves: []*towlinev1.Wave{{ClusterSelector: "env=test"}},
			Soak:  durationpb.New(time.Hour),
		}
		h.Apply(web)
		hubtest.Equal(t, h.Rollout("web").GetReason(), "Soaking")
		hubtest.Equal(t, prod.Content("web"), "")

		h.Advance(time.Hour)
		hubtest.Equal(t, prod.Content("web"), "v1")
	})
}

func TestAnAgentFetchesWhatIsTooLargeToComeWithItsOrders(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		var content strings.Builder
		for range 10_000 {
			content.WriteString(rand.Text())
		}
		h.Apply(hubtest.Distribution("web", content.String()))
		hubtest.Equal(t, agent.Content("web") == content.String(), true)

		h.Delete("web")
		hubtest.Equal(t, len(agent.Holdings()), 0)
		hubtest.Equal(t, h.Distribution("web"), nil)
	})
}

func TestTheHubRestartsAndIsRestored(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		backup := h.Backup()

		h.Restart()
		h.Apply(hubtest.Distribution("web", "v2"))
		hubtest.Equal(t, agent.Content("web"), "v2")

		h.Restore(backup)
		agent.Connect()
		hubtest.Equal(t, h.Delivery("web", "a").GetState(), hubtest.Held)
	})
}

func TestEachClientIsItsOwnUser(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		viewer := h.NewUser(&towlinev1.User{Name: "vera", Role: towlinev1.Role_ROLE_VIEWER})
		_, err := viewer.ApplyDistribution(t.Context(), hubtest.Distribution("web", "v1"))
		hubtest.Refused(t, err, codes.PermissionDenied)

		token, err := h.AdminToken("second", time.Hour)
		hubtest.Check(t, err)
		h.As(token).Apply(hubtest.Distribution("web", "v1"))
		h.Advance(time.Hour)
		_, err = h.As(token).GetHub(t.Context(), &towlinev1.GetHubRequest{})
		hubtest.Refused(t, err, codes.Unauthenticated)
	})
}

func TestTheHTTPPortsAnswer(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		code, body := h.Get("/ca.crt")
		hubtest.Equal(t, code, http.StatusOK)
		hubtest.Contains(t, body, "BEGIN CERTIFICATE")
		hubtest.Equal(t, h.Metric("towline_links_opened_total"), 1)
	})
}
