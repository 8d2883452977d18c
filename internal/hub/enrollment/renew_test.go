package enrollment_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// shortCertificates has a certificate last an hour, and be renewable for an hour after that.
func shortCertificates(config *hub.Config) {
	config.CertificateTTL = time.Hour
	config.RenewalGrace = time.Hour
}

func checkKey(t *testing.T, agent *hubtest.Agent) (*agentv1.CheckResponse, error) {
	return agent.Service().CheckKey(t.Context(), &agentv1.CheckKeyRequest{})
}

func TestAnExpiredCertificateOpensNoLinkUntilItIsRenewed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a", "env=prod")
		h.Advance(90 * time.Minute)
		hubtest.RefusedFor(t, agent.TryConnect(), codes.Unauthenticated, "CERTIFICATE_EXPIRED", "renew it")
		checked, err := checkKey(t, agent)
		hubtest.Check(t, err)
		hubtest.Equal(t, checked.GetCluster(), "a")

		hubtest.Check(t, agent.Renew())
		expires := h.Cluster("a").GetStatus().GetCertificateExpireTime()
		hubtest.Equal(t, expires.GetSeconds(), time.Now().Add(time.Hour).Unix())
		agent.Connect()
		hubtest.Equal(t, h.Cluster("a").GetLabels()["env"], "prod")
		hubtest.Equal(t, len(h.Events("Enrolled")), 1)
	}, shortCertificates)
}

func TestACertificateThatExpiredTooLongAgoIsNotRenewed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent, token := h.NewAgent("a"), h.JoinToken(&towlinev1.JoinToken{})
		hubtest.Check(t, agent.Enroll(token))
		h.Advance(2*time.Hour + time.Second)

		_, checkErr := checkKey(t, agent)
		for _, err := range []error{checkErr, agent.Renew(), agent.Enroll(token)} {
			hubtest.RefusedFor(t, err, codes.Unauthenticated, "KEY_REVOKED", "expired on 2000-01-01, too long ago to renew")
		}
	}, shortCertificates)
}

func TestALinkOutlivesItsFirstCertificate(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		first := agent.Certificate
		for range 4 {
			h.Advance(45 * time.Minute)
			agent.Certificate = first // An open connection goes on presenting the one that it began with.
			hubtest.Check(t, agent.Renew())
		}
		h.Apply(hubtest.Distribution("web", "v1"))
		hubtest.Equal(t, agent.Content("web"), "v1")
		hubtest.EqualList(t, h.EventMessages("Disconnected"))
	}, shortCertificates)
}

func TestACertificateIsWorthNothingAtAnotherHub(t *testing.T) {
	var stranger *hubtest.Agent
	hubtest.Run(t, func(_ *testing.T, h *hubtest.Hub) { stranger = h.Enroll("a") })
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		agent.Key = stranger.Key
		agent.Certificate = stranger.Certificate
		hubtest.RefusedFor(t, agent.Renew(), codes.Unauthenticated, "KEY_REVOKED", "not from this hub's CA")
	})
}
