package enrollment_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func createToken(t *testing.T, h *hubtest.Hub, settings string) error {
	t.Helper()
	token := hubtest.FromYAML(t, &towlinev1.JoinToken{}, settings)
	_, err := h.CreateJoinToken(t.Context(), &towlinev1.CreateJoinTokenRequest{JoinToken: token})
	return err
}

func listTokens(t *testing.T, h *hubtest.Hub) []*towlinev1.JoinToken {
	t.Helper()
	resp, err := h.ListJoinTokens(t.Context(), &towlinev1.ListJoinTokensRequest{})
	hubtest.Check(t, err)
	return resp.GetJoinTokens()
}

func checkToken(t *testing.T, h *hubtest.Hub, token, name string) (*agentv1.CheckResponse, error) {
	t.Helper()
	return h.NewAgent(name).Service().CheckToken(t.Context(), &agentv1.CheckTokenRequest{Token: token, Name: name})
}

func TestAJoinTokenHasOneUseWithinAnHour(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.JoinToken(&towlinev1.JoinToken{})
		token := listTokens(t, h)[0]
		hubtest.Equal(t, token.GetMaxUses(), 1)
		hubtest.Equal(t, time.Until(token.GetExpireTime().AsTime()), time.Hour)
		hubtest.Equal(t, token.GetCreator(), "admin")
		hubtest.EqualList(t, h.EventMessages("JoinTokenCreated"), "join token "+token.GetId()+", for 1 use within 1h0m0s")
	})
}

func TestAJoinTokenWithBadSettingsIsRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, c := range []struct{ settings, field, message string }{
			{"{maxUses: -1}", "join_token.max_uses", "must be at least 1"},
			{"{cluster: a, maxUses: 2}", "join_token.max_uses", "a token for one cluster has one use"},
			{"{replace: true}", "join_token.replace", "must name it"},
			{"{cluster: Shop_1}", "join_token.cluster", "not a valid cluster name"},
			{"{labels: {a: b=c}}", "join_token.labels", "not a valid value"},
		} {
			hubtest.Invalid(t, createToken(t, h, c.settings), c.field, c.message)
		}
		hubtest.Equal(t, len(listTokens(t, h)), 0)
	})
}

func TestAJoinTokenThatCouldNotDoWhatItSaysIsRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a", "env=prod")
		h.Enroll("joined")
		hubtest.RefusedFor(t, createToken(t, h, "{cluster: joined}"), codes.AlreadyExists, "NAME_IN_USE", "has joined already", "--replace")
		hubtest.Refused(t, createToken(t, h, "{cluster: typo, replace: true}"), codes.NotFound, `no cluster "typo"`, "towline get clusters")
		hubtest.Refused(t, createToken(t, h, "{cluster: a, labels: {env: test}}"), codes.FailedPrecondition,
			"a has the label env=prod", "towline label cluster a env=test")
		hubtest.Check(t, createToken(t, h, "{cluster: a, labels: {env: prod}}"))
	})
}

func TestAJoinTokenIsDeletedByItsIDOrItsSecret(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		whole, other := h.JoinToken(&towlinev1.JoinToken{}), h.JoinToken(&towlinev1.JoinToken{})
		wholeID, otherID := strings.Split(whole, "_")[1], strings.Split(other, "_")[1]
		for _, id := range []string{whole, otherID} {
			_, err := h.DeleteJoinToken(t.Context(), &towlinev1.DeleteJoinTokenRequest{Id: id})
			hubtest.Check(t, err)
		}
		hubtest.EqualList(t, h.EventMessages("JoinTokenDeleted"), "join token "+wholeID+" deleted", "join token "+otherID+" deleted")
		_, err := h.DeleteJoinToken(t.Context(), &towlinev1.DeleteJoinTokenRequest{Id: whole})
		hubtest.Refused(t, err, codes.NotFound, "there is no token", "towline get tokens")
	})
}

func TestABadTokenEnrolsNothingAndACheckSaysSo(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		expired := h.JoinToken(&towlinev1.JoinToken{})
		h.Advance(time.Hour)
		spent, deleted := h.JoinToken(&towlinev1.JoinToken{}), h.JoinToken(&towlinev1.JoinToken{})
		hubtest.Check(t, h.NewAgent("first").Enroll(spent))
		_, err := h.DeleteJoinToken(t.Context(), &towlinev1.DeleteJoinTokenRequest{Id: deleted})
		hubtest.Check(t, err)

		agent := h.NewAgent("site")
		for _, c := range []struct{ token, reason, cause, next string }{
			{spent, "TOKEN_SPENT", "has been used already", "make a new one"},
			{deleted, "TOKEN_INVALID", "does not know this join token", "make a new one"},
			{expired, "TOKEN_INVALID", "expired at", "make a new one"},
			{spent[:40], "TOKEN_INVALID", "malformed", "copy all of it"},
		} {
			hubtest.RefusedFor(t, agent.Enroll(c.token), codes.Unauthenticated, c.reason, c.cause, c.next)
			_, err := checkToken(t, h, c.token, "site")
			hubtest.RefusedFor(t, err, codes.Unauthenticated, c.reason, c.cause, c.next)
		}
		hubtest.EqualList(t, h.ClusterNames(), "first")
	})
}

func TestATokenForOneClusterEnrolsNoOther(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		token := h.JoinToken(&towlinev1.JoinToken{Cluster: "other"})
		_, checkErr := checkToken(t, h, token, "site")
		for _, err := range []error{checkErr, h.NewAgent("site").Enroll(token)} {
			hubtest.Refused(t, err, codes.PermissionDenied, "is for the cluster other, not for site", "make another token")
		}
		hubtest.Check(t, h.NewAgent("other").Enroll(token)) // The refusal has not used it up.
	})
}

func TestCheckingATokenChangesNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		named, err := checkToken(t, h, h.JoinToken(&towlinev1.JoinToken{Cluster: "a", RequireApproval: true}), "")
		hubtest.Check(t, err)
		hubtest.Equal(t, named.GetCluster(), "a")
		hubtest.Equal(t, named.GetPending(), true)

		unnamed, err := checkToken(t, h, h.JoinToken(&towlinev1.JoinToken{}), "")
		hubtest.Check(t, err)
		hubtest.Equal(t, unnamed.GetCluster(), "")
		hubtest.Equal(t, unnamed.GetPending(), false)

		hubtest.EqualList(t, hubtest.Map(listTokens(t, h), (*towlinev1.JoinToken).GetUseCount), 0, 0)
		hubtest.EqualList(t, h.ClusterNames())
	})
}
