package proxy

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func TestWhatAReadOnlyTunnelRefuses(t *testing.T) {
	for request, want := range map[string]string{
		"GET /version":                                    "",
		"HEAD /api/v1/namespaces/secrets":                 "",
		"GET /api/v1/namespaces/secrets/pods/proxy/log":   "",
		"GET /apis/apps/v1/namespaces/a/deployments/exec": "",
		"POST /api/v1/namespaces":                         "writes",
		"OPTIONS /api":                                    "writes",
		"GET /api/v1/secrets":                             "Secrets",
		"GET /api/v1/watch/namespaces/a/secrets/b":        "Secrets",
		"GET /api/v1/namespaces/a/%73ecrets/":             "Secrets",
		"GET /api/v1/namespaces/a/pods/b/exec":            "exec",
		"GET /api/v1/nodes/a/proxy/run":                   "proxying",
		"GET /api/v1/proxy/nodes/a":                       "proxying",
	} {
		method, path, _ := strings.Cut(request, " ")
		got := beyondReading(httptest.NewRequestWithContext(t.Context(), method, path, nil))
		if !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("%s is refused as %q, want %q", request, got, want)
		}
	}
}

func TestNoHubCanRaiseAUsersRoleThroughTheirGroups(t *testing.T) {
	user := &towlinev1.User{Name: "a", Role: towlinev1.Role_ROLE_EDITOR, Groups: []string{"admins", "system:masters"}}
	for access, want := range map[towlinev1.TunnelAccess]string{
		towlinev1.TunnelAccess_TUNNEL_ACCESS_FULL:      "system:masters editors",
		towlinev1.TunnelAccess_TUNNEL_ACCESS_READ_ONLY: "viewers",
	} {
		p := &Proxy{Config: Config{Access: access}}
		groups, err := p.admit(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/version", nil), proto.CloneOf(user))
		if got := strings.Join(groups, " "); err != nil || got != want {
			t.Errorf("with %s the groups, before their prefix, are %q (%v), want %q", access, got, err, want)
		}
	}
}
