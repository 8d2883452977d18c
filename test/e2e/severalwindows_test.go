package e2e

import (
	"testing"
	"time"
)

func TestAnyOfAClustersWindowsWillDo(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	now := time.Now().UTC()
	opensIn := func(wait time.Duration) string {
		return " --window " + now.Add(wait).Format("15:04") + "-" + now.Add(wait+2*time.Hour).Format("15:04")
	}
	s.towline("set cluster site" + opensIn(11*time.Hour) + opensIn(5*time.Hour))
	s.towline("apply -f " + s.file("app", "rollout: {window: cluster}", configMap("a", "1")))
	s.awaitDelivery("app", s.name, waiting, "its window opens on "+now.Add(5*time.Hour).Format("Mon 2 Jan at 15:04, UTC"))
	equal(t, "the ConfigMaps", s.configMaps(), "")

	s.towline("set cluster site" + opensIn(11*time.Hour) + opensIn(-time.Hour))
	s.awaitConfigMaps("a=1")
}
