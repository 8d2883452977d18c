package e2e

import (
	"strings"
	"testing"
)

func TestGetImagesSaysWhoRunsAnImage(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	rows := func(args string) string {
		return strings.Join(strings.Fields(s.towline("get images "+args).Stdout), " ")
	}
	const titles = "IMAGE CLUSTER DISTRIBUTION REVISION STATE NOTE "
	s.ship("app --wait", deployment("web", "nginx:1"))
	equal(t, "the images", rows("docker.io/library/nginx"), titles+"nginx:1 "+s.name+" app 1 Applied -")

	s.ship("app", deployment("web", "nginx:broken"))
	both := titles + "nginx:1 " + s.name + " app 1 Possible - nginx:broken " + s.name + " app 2 Applied -"
	eventually(t, "the images of both revisions", func() (string, bool) { got := rows(""); return got, got == both })

	s.ship("app --wait", deployment("web", "nginx:3"))
	s.goOffline()
	s.ship("app", deployment("web", "nginx:4"))
	contains(t, rows("--image nginx"), titles+"nginx:3 "+s.name+" app 3 Applied offline, last seen")
	contains(t, rows("--image nginx:3 -o json"), `"fullName": "docker.io/library/nginx:3"`, `"offline": true`)
	for _, absent := range []string{"nginx:1", "nginx:4", "--cluster-selector no=such"} {
		contains(t, s.towline("get images "+absent).Stderr, "No images found.")
	}
}
