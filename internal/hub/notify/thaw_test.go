package notify_test

import (
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func freeze(t *testing.T, h *hubtest.Hub, cluster string) (thaw func()) {
	t.Helper()
	frozen := &towlinev1.Freeze{Name: cluster, Reason: "a sale", Targets: &towlinev1.Targets{ClusterNames: []string{cluster}}}
	_, err := h.CreateFreeze(t.Context(), &towlinev1.CreateFreezeRequest{Freeze: frozen})
	hubtest.Check(t, err)
	return func() {
		_, err := h.DeleteFreeze(t.Context(), &towlinev1.DeleteFreezeRequest{Name: cluster})
		hubtest.Check(t, err)
		h.Settle()
	}
}

func TestAThawThatStartsTheWavesAgainOpensNoGate(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		h.Join("canary", "env=test")
		h.Join("prod")
		late := h.Join("late", "env=test")
		late.SetManual(true)
		thaw := freeze(t, h, "late")
		release(t, h, "shop", "1", gated)
		r.getsSoon("gate.waiting")

		thaw()
		hubtest.Equal(t, h.Rollout("shop").GetCurrentWave(), 0)
		r.getsSoon()
		late.Report("shop", hubtest.Healthy, "")
		r.getsSoon("gate.waiting")
	})
}

func TestAGateThatClosesAgainBetweenTwoScansIsToldAgain(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		h.Join("prod")
		h.Join("late")
		thaw := freeze(t, h, "late")
		release(t, h, "shop", "1", "{waves: [{manual: true}]}")
		r.getsSoon("gate.waiting")

		startRest(t, h)
		_, err := h.PromoteRollout(t.Context(), &towlinev1.PromoteRolloutRequest{Distribution: "shop"})
		hubtest.Check(t, err)
		h.Settle()
		thaw()
		r.gets()
		r.getsSoon("gate.waiting")
	})
}
