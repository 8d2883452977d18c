package freezes_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/test/expect"
)

const webAt = ", distributions: [web], revision: "

func TestAPinnedRevisionIsNeverTrimmed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Config.KeepRevisions = 2
		h.Restart()
		h.Apply(hubtest.Distribution("web", "v1"))
		freeze(t, h, "old", "targets: {clusterSelector: tills=old}"+webAt+"1")
		for version := 2; version <= 6; version++ {
			h.Apply(hubtest.Distribution("web", fmt.Sprint("v", version)))
		}
		h.Advance(2 * time.Hour) // Unused content is swept.
		hubtest.Refused(t, tryFreeze(t, h.Client, described(t, "gone", onA+webAt+"2")), codes.NotFound, "keeps no revision 2")

		a := h.Join("a", "tills=old")
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "v1 healthy Pinned old")
		h.Label("a", "tills=new")
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "v6 healthy")
	})
}

func TestPinsAmongOtherFreezes(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		for _, version := range []string{"v1", "v2", "v3"} {
			h.Apply(hubtest.Distribution("web", version))
		}
		freeze(t, h, "sale", everywhere)
		warnings := freeze(t, h, "one", onA+webAt+"1").GetWarnings()
		expect.Contains(t, strings.Join(warnings, "\n"), "only after the freeze sale")
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "v3 waiting ChangeFreeze sale")
		thaw(t, h, "sale")
		hubtest.Equal(t, a.Content("web"), "v1")

		err := tryFreeze(t, h.Client, described(t, "two", everywhere+webAt+"2"))
		hubtest.Refused(t, err, codes.FailedPrecondition, "the pin one keeps a on revision 1")
		freeze(t, h, "two", "targets: {clusterSelector: tills=old}"+webAt+"2")
		h.Label("a", "tills=old")
		hubtest.Equal(t, a.Content("web"), "v1")
		thaw(t, h, "one")
		hubtest.Equal(t, a.Content("web"), "v2")
	})
}

func TestSecretsWaitUnderAPin(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.SetSecret("a", "db", "1")
		h.Apply(withSecret("v1"))
		h.Apply(hubtest.Distribution("web", "v2"))
		freeze(t, h, "old", onA+webAt+"1")
		before := webStamp(a)
		h.Apply(hubtest.Distribution("web", "v3"))
		hubtest.Equal(t, shown(h, "web", "a"), "healthy Pinned old")
		h.SetSecret("a", "db", "2")
		hubtest.Equal(t, shown(h, "web", "a"), "waiting Pinned old")
		hubtest.Equal(t, webStamp(a), before)
	})
}

func TestAPinOnlyFreezesAnotherDistributionOfItsName(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		freeze(t, h, "old", onA+webAt+"1")
		_, err := h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "web", Force: true})
		hubtest.Check(t, err)
		h.Apply(hubtest.Distribution("web", "other"))
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "v1 waiting Pinned old")
	})
}

func TestAClusterStaysOnARevisionThatWasLetPastItsPin(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		freeze(t, h, "old", onA+webAt+"1")
		h.Apply(past(hubtest.Distribution("web", "fix"), "old"))
		h.Apply(hubtest.Distribution("web", "v3"))
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "fix waiting Pinned old")
	})
}
