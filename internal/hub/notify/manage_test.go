package notify_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

const givenSecret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"

func TestBadNotifiersAreRefusedWithoutQuotingASecret(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, c := range []struct{ change, field, want string }{
			{"{notifier: {name: Ops}}", "notifier.name", "not a valid notifier name"},
			{"{url: 'receivers.test/s3cr3t'}", "url", "such as https://"},
			{"{url: 'https://receivers.test/%s3cr3t'}", "url", "such as https://"},
			{"{notifier: {clusterSelector: 'a in'}}", "notifier.cluster_selector", "selector"},
			{"{notifier: {format: 7}}", "notifier.format", "webhook or slack"},
			{"{notifier: {format: 1}, url: 'https://hooks.slack.com/s3cr3t'}", "notifier.format", "only the format slack"},
			{"{notifier: {reasons: [0]}}", "notifier.reasons", "ReleaseFailed"},
			{"{notifier: {offlineAfter: -1s}}", "notifier.offline_after", "as in 15m"},
			{"{signingSecret: whsec_s3cr3t00}", "signing_secret", "24 to 64 bytes"},
			{"{notifier: {format: 2}, signingSecret: " + givenSecret + "}", "signing_secret", "not signed"},
		} {
			_, err := h.CreateNotifier(t.Context(), hubtest.FromYAML(t, creation(t, "ops", "{}"), c.change))
			hubtest.Invalid(t, err, c.field, c.want)
			hubtest.Lacks(t, err.Error(), "s3cr3t", givenSecret)
		}
		_, err := h.TestNotifier(t.Context(), &towlinev1.TestNotifierRequest{Name: "ops"})
		hubtest.Refused(t, err, codes.NotFound, "towline get notifiers")
		_, err = h.DeleteNotifier(t.Context(), &towlinev1.DeleteNotifierRequest{Name: "a\x00"})
		hubtest.Refused(t, err, codes.NotFound)
	})
}

func TestNamesAreUniqueAndNotifiersAreBounded(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		for i := range 100 {
			_, err := h.CreateNotifier(t.Context(), creation(t, fmt.Sprint("n", i), "{}"))
			hubtest.Check(t, err)
		}
		_, err := h.CreateNotifier(t.Context(), creation(t, "n1", "{}"))
		hubtest.Refused(t, err, codes.AlreadyExists)
		_, err = h.CreateNotifier(t.Context(), creation(t, "more", "{}"))
		hubtest.Refused(t, err, codes.FailedPrecondition, "100 notifiers")
	})
}

func TestASecretThatIsGivenSignsAndIsNotReturned(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		req := creation(t, "ops", "{}")
		req.Notifier.Name = "given"
		req.SigningSecret = givenSecret
		resp, err := h.CreateNotifier(t.Context(), req)
		hubtest.Check(t, err)
		hubtest.Equal(t, resp.GetSigningSecret(), "")
		_, err = h.TestNotifier(t.Context(), &towlinev1.TestNotifierRequest{Name: "given"})
		hubtest.Check(t, err)
		checkSignature(t, givenSecret, r.all()[0])
	})
}

func TestTheAddressAndTheReceiversWordsShowNowhere(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		webhook, channel := listen(t, h, "ops", "{}"), listen(t, h, "channel", slack)
		broken(h, "a")
		for _, r := range []*receiver{webhook, channel} {
			r.answers(answer{code: http.StatusNotFound, body: "nothing at " + secretPath})
		}
		release(t, h, "shop", "1", "")
		h.Advance(soon)
		list, err := h.ListNotifiers(t.Context(), &towlinev1.ListNotifiersRequest{})
		hubtest.Check(t, err)
		page := h.BrowseWith(h.SignIn(h.Token), "/notifiers", nil).Body
		hubtest.Contains(t, page, "the receiver answered 404 Not Found", "1 message")

		everything := fmt.Sprint(channel.test(), list, page, h.Events(""), h.Audit(nil), h.Log(), h.Metrics())
		for _, name := range []string{"hub.db", "hub.db-wal"} {
			data, err := os.ReadFile(filepath.Join(h.Config.DataDir, name))
			hubtest.Check(t, err)
			everything += string(data)
		}
		for _, secret := range []string{secretPath, "receivers.test", strings.TrimPrefix(webhook.secret, "whsec_")} {
			if strings.Contains(everything, secret) {
				t.Errorf("%s shows", secret)
			}
		}
	})
}

func TestTheDashboardIsForAdminsAndEachWriteIsRecorded(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		editor := h.SignIn(h.NewUser(&towlinev1.User{Name: "ed", Role: hubtest.Editor}).Token)
		admin, form := h.SignIn(h.Token), url.Values{"next": {"/notifiers"}}
		hubtest.Equal(t, h.BrowseWith(editor, "/notifiers", nil).Code, http.StatusForbidden)
		hubtest.Equal(t, h.BrowseWith(editor, "/notifiers/ops/test", form).Code, http.StatusForbidden)
		hubtest.Equal(t, h.BrowseWith(admin, "/notifiers/ops/test", form).Code, http.StatusSeeOther)
		r.gets("notifier.test")
		r.answers(unavailable)
		hubtest.Contains(t, h.BrowseWith(admin, "/notifiers/ops/test", form).Body, "was not delivered", "503")
		_, err := h.DeleteNotifier(t.Context(), &towlinev1.DeleteNotifierRequest{Name: "ops"})
		hubtest.Check(t, err)

		var actions []string
		for _, record := range h.Audit(&towlinev1.ListAuditRecordsRequest{User: "admin"}) {
			if record.GetResource() == "notifier/ops" {
				actions = append(actions, record.GetAction())
			}
		}
		hubtest.EqualList(t, actions, "CreateNotifier", "TestNotifier", "TestNotifier", "DeleteNotifier")
	})
}
