package sets_test

import (
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func restartWeb(t *testing.T, h *hubtest.Hub) {
	t.Helper()
	h.Advance(time.Second)
	_, err := h.RestartRollout(t.Context(), &towlinev1.RestartRolloutRequest{Distribution: "web"})
	hubtest.Check(t, err)
	h.Advance(time.Second)
}

func TestASyncSeesNoDifferenceInARestart(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		site := h.Join("site")
		set := h.Set("sync: main, "+from("a"), app("web", "1"))
		apply(t, h.Client, set, "web ADD +site")
		restartWeb(t, h)
		differs(t, h, "main", "", false)
		idle(t, h, set, "")
		hubtest.Equal(t, h.Distribution("web").GetSync(), "main")

		next := h.Set("sync: main, "+from("ba"), app("web", "2"))
		apply(t, h.Client, next, "web CHANGE")
		hubtest.Equal(t, site.Assignment("web").GetHold().GetRestarts(), 2)
		undo(t, h, "web")
		restartWeb(t, h)
		differs(t, h, "main", "web UNDONE", false)
		idle(t, h, next, "web SKIP UNDONE")
	})
}

func TestASetDoesNotTryARestartAgain(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		site := h.Join("site")
		web := careful(t, "1")
		web.Spec.Rollout.ClusterWindows = true
		apply(t, h.Client, h.Set("sync: main", web), "web ADD +site")
		site.SetOutcome(hubtest.Progressing, "")
		restartWeb(t, h)
		site.SetOutcome(hubtest.Healthy, "")
		h.Advance(5 * time.Minute)
		differs(t, h, "main", "", false)
		idle(t, h, h.Set("sync: main", web), "")

		apply(t, h.Client, h.Set("overrule: true, ignoreWindow: true", web), "")
		hubtest.Equal(t, h.Rollout("web").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_ROLLED_BACK)
	})
}
