package access_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func newLink(t *testing.T, client *hubtest.Client) string {
	t.Helper()
	link, err := client.CreateDashboardLink(t.Context(), &towlinev1.CreateDashboardLinkRequest{})
	hubtest.Check(t, err)
	return link.GetUrl()
}

// isSignedIn reports whether a cookie opens a page. One that does not is sent to sign in.
func isSignedIn(t *testing.T, h *hubtest.Hub, cookie *http.Cookie) bool {
	t.Helper()
	code := h.BrowseWith(cookie, "/events", nil).Code
	if code != http.StatusOK {
		hubtest.Equal(t, code, http.StatusSeeOther)
	}
	return code == http.StatusOK
}

func TestALinkWorksOnce(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		link := newLink(t, h.Client)
		_, secret, _ := strings.Cut(link, "#")
		hubtest.Equal(t, h.Browse("/", nil, "Cookie", "__Host-towline="+secret).Code, http.StatusSeeOther)

		hubtest.Equal(t, isSignedIn(t, h, h.SignIn(link)), true)
		again := h.TrySignIn(link)
		hubtest.Equal(t, again.Code, http.StatusUnauthorized)
		hubtest.Contains(t, again.Body, "has been used")
	})
}

func TestALinkLastsTenMinutes(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		early, late := newLink(t, h.Client), newLink(t, h.Client)
		h.Advance(10*time.Minute - time.Second)
		hubtest.Equal(t, h.TrySignIn(early).Code, http.StatusSeeOther)
		h.Advance(time.Second)
		hubtest.Equal(t, h.TrySignIn(late).Code, http.StatusUnauthorized)
	})
}

func TestALinkCannotOutlastASession(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		_, err := h.CreateDashboardLink(t.Context(), &towlinev1.CreateDashboardLinkRequest{Ttl: durationpb.New(hubtest.Day)})
		hubtest.Invalid(t, err, "ttl", "at most 12 hours")
	})
}

func TestASessionLasts12HoursOrAsLongAsItsToken(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		brief, err := h.AdminToken("admin", time.Hour)
		hubtest.Check(t, err)
		short, full := h.SignIn(brief), h.SignIn(h.Token)
		hubtest.Equal(t, short.MaxAge, 3600)
		hubtest.Equal(t, full.MaxAge, 12*3600)

		h.Advance(time.Hour)
		hubtest.Equal(t, isSignedIn(t, h, short), false)
		hubtest.Equal(t, isSignedIn(t, h, full), true)
		h.Advance(11 * time.Hour)
		hubtest.Equal(t, isSignedIn(t, h, full), false)
	})
}

func TestSigningOutEndsOnlyThatSession(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		first, second := h.SignIn(h.Token), h.SignIn(h.Token)
		h.BrowseWith(first, "/logout", url.Values{})
		hubtest.Equal(t, isSignedIn(t, h, first), false)
		hubtest.Equal(t, isSignedIn(t, h, second), true)
	})
}

func TestASessionEndsWithItsToken(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		ann := h.NewUser(&towlinev1.User{Name: "ann", Role: hubtest.Admin})
		cookie := h.SignIn(ann.Token)
		_, err := h.DeleteUserToken(t.Context(), &towlinev1.DeleteUserTokenRequest{Id: ann.Token})
		hubtest.Check(t, err)
		hubtest.Equal(t, isSignedIn(t, h, cookie), false)
	})
}

func TestATokensOldestSessionGivesWay(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		first := h.SignIn(h.Token)
		for range 99 {
			h.Advance(time.Second)
			h.SignIn(h.Token)
		}
		hubtest.Equal(t, isSignedIn(t, h, first), true)
		h.SignIn(h.Token)
		hubtest.Equal(t, isSignedIn(t, h, first), false)
	})
}
