package hubtest

import (
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Answer is what the HTTPS port has answered.
type Answer struct {
	Code    int
	Header  http.Header
	Cookies []*http.Cookie
	Body    string
}

// Browse sends a request to the HTTPS port with no token, and follows no redirect.
// A form makes it a POST. headers has names and values alternately.
func (h *Hub) Browse(path string, form url.Values, headers ...string) Answer {
	h.t.Helper()
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(h.t.Context(), method, "https://"+HTTPSAddress+path, strings.NewReader(form.Encode()))
	Check(h.t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for header := range slices.Chunk(headers, 2) {
		req.Header.Set(header[0], header[1])
	}
	resp, err := h.HTTPClient().Transport.RoundTrip(req)
	Check(h.t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	Check(h.t, err)
	return Answer{Code: resp.StatusCode, Header: resp.Header, Cookies: resp.Cookies(), Body: string(body)}
}

// BrowseWith is [Hub.Browse] with a cookie.
func (h *Hub) BrowseWith(cookie *http.Cookie, path string, form url.Values, headers ...string) Answer {
	h.t.Helper()
	return h.Browse(path, form, append([]string{"Cookie", cookie.Name + "=" + cookie.Value}, headers...)...)
}

// TrySignIn sends a user's token or a sign-in link to the dashboard's form.
func (h *Hub) TrySignIn(secret string, headers ...string) Answer {
	h.t.Helper()
	return h.Browse("/login", url.Values{"token": {secret}}, headers...)
}

// SignIn returns the dashboard's cookie for a user's token or a sign-in link.
func (h *Hub) SignIn(secret string) *http.Cookie {
	h.t.Helper()
	answer := h.TrySignIn(secret)
	Equal(h.t, answer.Code, http.StatusSeeOther)
	return answer.Cookies[0]
}
