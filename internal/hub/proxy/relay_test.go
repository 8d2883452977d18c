package proxy

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
)

func TestAClustersAnswerStaysWithinThatCluster(t *testing.T) {
	req := &request{cluster: "a", path: "/api/v1/nodes/n/proxy"}
	for location, want := range map[string]string{
		"/api/v1/nodes/n/proxy/?x=1":  "/clusters/a/api/v1/nodes/n/proxy/?x=1",
		"proxy/":                      "/clusters/a/api/v1/nodes/n/proxy/",
		"../../../../../../b/api":     "/clusters/a/b/api",
		"/%2e%2e/b/api":               "",
		"https://elsewhere.test/api":  "",
		"//elsewhere.test/clusters/a": "",
	} {
		header := http.Header{"Location": {location}, "Set-Cookie": {"a=b"}, "X-Accel-Redirect": {"/clusters/b/api"}}
		if req.confine(header); header.Get("Location") != want || header.Get("Set-Cookie")+header.Get("X-Accel-Redirect") != "" {
			t.Errorf("an answer with the location %s becomes %v", location, header)
		}
	}
}

func TestASilentWatchIsPaddedOnlyBetweenEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, cluster := io.Pipe()
		go func() {
			for _, piece := range []string{`{"a":"b`, `c"}` + "\n", "{}\n"} {
				<-time.After(25 * time.Second)
				_, _ = io.WriteString(cluster, piece)
			}
			_ = cluster.Close()
		}()
		got, err := io.ReadAll(newPadder(body, 10*time.Second))
		if want := `  {"a":"bc"}` + "\n  {}\n"; err != nil || string(got) != want {
			t.Errorf("read %q (%v), want %q", got, err, want)
		}
	})
}

func TestLimits(t *testing.T) {
	r := newRegistry(Limits{PerCluster: 4, PerUser: 3, PerHub: 6})
	var open []*request
	for _, step := range []string{
		"ann a", "ann a", "ann a for this cluster you have 2", "ann b", "ann c --max-tunnels-per-user",
		"bob a", "bob a", "cat a the cluster has 4", "cat b", "cat c the hub has 6",
	} {
		words := append(strings.SplitN(step, " ", 3), "")
		req := &request{cluster: words[1], token: store.UserToken{User: &towlinev1.User{Name: words[0]}}}
		if err := r.add(req); err == nil && words[2] == "" {
			open = append(open, req)
		} else if err == nil || words[2] == "" || !strings.Contains(err.Error(), words[2]) {
			t.Fatalf("%s: %v", step, err)
		}
	}
	for _, req := range open {
		r.remove(req)
	}
	if left := r.total + len(r.byCluster) + len(r.byUser) + len(r.shares); left != 0 {
		t.Errorf("%d entries are left", left)
	}
}

func TestASPDYCommandThatIsCutAnywhereEndsWithAFailure(t *testing.T) {
	const (
		ping    = "\x80\x03\x00\x06\x00\x00\x00\x04\x00\x00\x00\x01"
		output  = "\x00\x00\x00\x03\x00\x00\x00\x02hi"
		success = "\x00\x00\x00\x01\x01\x00\x00\x02{}"
		session = ping + output + success
	)
	failure := string(statusFrame(io.EOF))
	for cut := range len(session) + 1 {
		want := failure
		switch {
		case cut == len(session):
			want = session
		case cut >= len(ping+output):
			want = ping + output + failure
		case cut >= len(ping):
			want = ping + failure
		}
		c := &spdyCommand{from: bufio.NewReader(strings.NewReader(session[:cut])), why: func(err error) error { return err }}
		if got, err := io.ReadAll(c); err != nil || string(got) != want {
			t.Errorf("cut at %d: %q (%v), want %q", cut, got, err, want)
		}
	}
}
