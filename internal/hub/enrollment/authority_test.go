package enrollment_test

import (
	"bytes"
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/text"
)

func rotate(t *testing.T, h *hubtest.Hub) {
	t.Helper()
	_, err := h.RotateAuthority(t.Context(), &towlinev1.RotateAuthorityRequest{})
	hubtest.Check(t, err)
	h.Settle()
}

func retire(t *testing.T, h *hubtest.Hub) {
	t.Helper()
	_, err := h.RetireAuthorities(t.Context(), &towlinev1.RetireAuthoritiesRequest{})
	hubtest.Check(t, err)
	h.Settle()
}

// authorities returns each CA, newest first, as its state and the number of its clusters.
func authorities(t *testing.T, h *hubtest.Hub) []string {
	t.Helper()
	resp, err := h.ListAuthorities(t.Context(), &towlinev1.ListAuthoritiesRequest{})
	hubtest.Check(t, err)
	return hubtest.Map(resp.GetAuthorities(), func(ca *towlinev1.Authority) string {
		return fmt.Sprint(text.Word(ca.GetState()), "=", ca.GetClusterCount())
	})
}

// trustedCAs returns how many CAs the welcome of an agent's newest link has told it to trust.
func trustedCAs(agent *hubtest.Agent) (count int) {
	for _, message := range agent.Received() {
		if welcome := message.GetWelcome(); welcome != nil {
			count = bytes.Count(welcome.GetCaBundle(), []byte("BEGIN CERTIFICATE"))
		}
	}
	return count
}

func TestAfterARotationBothCAsAreTrustedAndTheNewOneSigns(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		rotate(t, h)
		hubtest.EqualList(t, h.EventMessages("AuthorityRotated"), "CA 2 signs from now on")
		hubtest.EqualList(t, authorities(t, h), "signing=0", "trusted=1")

		agent.Connect()
		hubtest.Equal(t, trustedCAs(agent), 2)
		hubtest.Check(t, agent.Renew())
		hubtest.EqualList(t, authorities(t, h), "signing=1", "trusted=0")
	})
}

func TestAnAgentOfARetiredCARenewsWithNoNewEnrolment(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		rotate(t, h)
		retire(t, h)
		hubtest.EqualList(t, authorities(t, h), "signing=0", "retired=1")
		hubtest.RefusedFor(t, agent.TryConnect(), codes.Unauthenticated, "CERTIFICATE_EXPIRED", "its CA has been replaced")

		hubtest.Check(t, agent.Renew())
		agent.Connect()
		hubtest.Equal(t, trustedCAs(agent), 1)
		hubtest.Equal(t, len(h.Events("Enrolled")), 1)
	})
}

func TestRetiringDoesNothingWithoutAnOlderCA(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		retire(t, h)
		rotate(t, h)
		retire(t, h)
		retire(t, h)
		hubtest.EqualList(t, h.EventMessages("AuthoritiesRetired"), "only CA 2 is trusted from now on")
	})
}

func TestARetiredCAAdmitsNobodyThatTheHubHasNoRecordOf(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		backup := h.Backup()
		agent := h.Join("a")
		h.Restore(backup)
		rotate(t, h)
		retire(t, h)
		for _, err := range []error{agent.TryConnect(), agent.Renew()} {
			hubtest.RefusedFor(t, err, codes.Unauthenticated, "KEY_REVOKED", "not from this hub's CA")
		}
		hubtest.EqualList(t, h.ClusterNames())

		hubtest.Check(t, agent.Enroll(h.JoinToken(&towlinev1.JoinToken{})))
		agent.Connect()
	})
}

func TestABackupFromBeforeARotationRenewsALaterCertificate(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		backup := h.Backup()
		rotate(t, h)
		hubtest.Check(t, agent.Renew())

		h.Restore(backup)
		hubtest.RefusedFor(t, agent.TryConnect(), codes.Unauthenticated, "CERTIFICATE_EXPIRED")
		hubtest.Check(t, agent.Renew())
		agent.Connect()
		hubtest.Equal(t, trustedCAs(agent), 1)
	})
}
