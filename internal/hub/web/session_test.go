package web_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
)

func TestTheCookieAndThePagesAreLockedDown(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		cookie := h.SignIn(h.Token)
		hubtest.Equal(t, cookie.Name, "__Host-towline")
		hubtest.Equal(t, cookie.Secure, true)
		hubtest.Equal(t, cookie.HttpOnly, true)
		hubtest.Equal(t, cookie.SameSite, http.SameSiteLaxMode)

		page := h.BrowseWith(cookie, "/", nil)
		hubtest.Equal(t, page.Code, http.StatusOK)
		hubtest.Contains(t, page.Header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'nonce-", "frame-ancestors 'none'")
	})
}

func TestASessionOpensOnlyTheDashboard(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		cookie := h.SignIn(h.Token)
		for _, path := range []string{"/clusters/a/version", protocol.ForwardPrefix + "a/db"} {
			hubtest.Equal(t, h.BrowseWith(cookie, path, nil).Code, http.StatusUnauthorized)
			hubtest.Equal(t, h.Browse(path, nil, "Authorization", "Bearer "+cookie.Value).Code, http.StatusUnauthorized)
		}
		_, err := h.As(cookie.Value).GetHub(t.Context(), &towlinev1.GetHubRequest{})
		hubtest.Refused(t, err, codes.Unauthenticated)
		hubtest.Equal(t, h.TrySignIn(cookie.Value).Code, http.StatusUnauthorized)
	})
}

func TestATokenIsNoCookie(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		hubtest.Equal(t, h.Browse("/", nil, "Cookie", "__Host-towline="+h.Token).Code, http.StatusSeeOther)
	})
}

func TestAnotherOriginCannotSignInOrOut(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		cookie := h.SignIn(h.Token)
		for _, from := range [][]string{
			{"Sec-Fetch-Site", "cross-site"},
			// Another port of the same host is the same site, so SameSite would let the cookie through.
			{"Sec-Fetch-Site", "same-site"},
			{"Origin", "https://127.0.0.1:1"},
			{"Origin", "null"},
		} {
			hubtest.Equal(t, h.BrowseWith(cookie, "/logout", url.Values{}, from...).Code, http.StatusForbidden)
			hubtest.Equal(t, h.TrySignIn(h.Token, from...).Code, http.StatusForbidden)
		}
		hubtest.Equal(t, h.BrowseWith(cookie, "/", nil).Code, http.StatusOK)
	})
}

func TestABadRequestIsRefusedAndKeepsTheSession(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		cookie := h.SignIn(h.Token)
		longQuery := "/?q=" + strings.Repeat("x", 9<<10)
		for _, path := range []string{"/?page=x", longQuery, "/fleet/%ff", "/fleet/a%00", "/fleet/a?page=*", "/events?page=eA"} {
			if code := h.BrowseWith(cookie, path, nil).Code; code != http.StatusBadRequest {
				t.Errorf("the answer to %.30s is %d, want 400", path, code)
			}
		}
		hubtest.Equal(t, h.TrySignIn(strings.Repeat("x", 17<<10)).Code, http.StatusBadRequest)
		hubtest.Equal(t, h.BrowseWith(cookie, "/events?cluster=%ff%00", nil).Code, http.StatusOK)
	})
}

func TestAFormWithNoSessionSaysThatNothingWasDone(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		hubtest.Contains(t, h.Browse("/distributions/app/pause", url.Values{}).Body, "session has ended, so nothing was done")
	})
}
