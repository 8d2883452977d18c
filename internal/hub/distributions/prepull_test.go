package distributions_test

import (
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
)

const pullByDay = `prePull: true, window: {from: "01:00", to: "05:00"}`

// startPull returns the agent of a cluster that has revision 1 of web, and pulls the images of revision 2.
func startPull(t *testing.T, h *hubtest.Hub) *hubtest.Agent {
	t.Helper()
	shop := h.Join("shop")
	h.Apply(rolled(t, "v1", pullByDay))
	h.Advance(time.Second)
	shop.SetManual(true)
	h.Apply(rolled(t, "v2", pullByDay))
	reportPull(shop, hubtest.Waiting, protocol.ReasonPulling, 0, 2)
	h.Advance(time.Second)
	return shop
}

func TestAClusterWhosePullOnceFailedDoesNotStartOnAStoppedRollout(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop := startPull(t, h)
		reportPull(shop, hubtest.Failed, protocol.ReasonPullFailed, 0, 2)
		h.Advance(20 * time.Second)
		hubtest.Equal(t, h.Rollout("web").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_FAILED)
		hubtest.Equal(t, h.Delivery("web", "shop").GetReason(), protocol.ReasonPullFailed)

		reportPull(shop, hubtest.Waiting, protocol.ReasonWindow, 2, 2)
		h.Advance(time.Second)
		hubtest.Equal(t, h.Delivery("web", "shop").GetRevision(), 1)
	})
}

func TestAClusterWhosePullOnceFailedDoesNotStartOnAReplacedRevision(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		shop := startPull(t, h)
		reportPull(shop, hubtest.Failed, protocol.ReasonPullFailed, 0, 2)
		h.Advance(time.Second)
		reportPull(shop, hubtest.Waiting, protocol.ReasonWindow, 2, 2)
		h.Advance(time.Second)

		h.Join("canary").SetManual(true)
		h.ChangeYAML("canary", "{setLabels: {ring: first}}")
		h.Apply(rolled(t, "v3", pullByDay+`, waves: [{name: first, clusterSelector: "ring=first"}]`))
		h.Advance(time.Second)
		hubtest.Equal(t, h.Delivery("web", "shop").GetRevision(), 1)
	})
}

func TestAFreezeEndsAPull(t *testing.T) {
	for reason, state := range map[string]towlinev1.DeliveryState{
		protocol.ReasonPulling: hubtest.Waiting, protocol.ReasonPullFailed: hubtest.Failed,
	} {
		t.Run(reason, func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				shop := startPull(t, h)
				pulling := shop.Assignment("web").GetHold().GetContent()
				pulls := func() bool {
					order := shop.Assignment("web")
					return order.GetTerms().GetPrePull() && string(order.GetHold().GetContent()) == string(pulling)
				}
				reportPull(shop, state, reason, 1, 2)
				h.Advance(time.Second)

				freeze := &towlinev1.Freeze{Name: "sale", Reason: "the sale", Targets: &towlinev1.Targets{AllClusters: true}}
				_, err := h.CreateFreeze(t.Context(), &towlinev1.CreateFreezeRequest{Freeze: freeze})
				hubtest.Check(t, err)
				h.Advance(time.Minute)
				hubtest.Equal(t, pulls(), false)
				hubtest.Equal(t, h.Delivery("web", "shop").GetReason(), protocol.ReasonFreeze)
				hubtest.Equal(t, h.Delivery("web", "shop").GetPull(), nil)
				hubtest.EqualList(t, h.EventMessages("RolloutFailed"))

				_, err = h.DeleteFreeze(t.Context(), &towlinev1.DeleteFreezeRequest{Name: "sale"})
				hubtest.Check(t, err)
				h.Advance(time.Second)
				hubtest.Equal(t, pulls(), true)
			})
		})
	}
}
