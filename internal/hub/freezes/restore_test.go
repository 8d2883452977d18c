package freezes_test

import (
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// The backup's freeze starts or ends in the restored hub before the agent is back, and so has the hub plan with old data.
func TestWhatIsDueInABackupTakesNoClusterBack(t *testing.T) {
	cases := map[string]func() string{
		"a freeze ends": func() string { return ", endTime: " + in(time.Hour) },
		"a pin ends":    func() string { return webAt + "1, endTime: " + in(time.Hour) },
		"a pin starts":  func() string { return webAt + "1, startTime: " + in(time.Hour) },
	}
	for name, fields := range cases {
		t.Run(name, func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				a := h.Join("a")
				h.Apply(hubtest.Distribution("web", "v1"))
				freeze(t, h, "sale", onA+fields())
				h.Apply(hubtest.Distribution("web", "v2"))
				backup := h.Backup()
				thaw(t, h, "sale")
				h.Apply(hubtest.Distribution("web", "v3"))
				a.Disconnect()
				h.Advance(2 * time.Hour)

				h.Restore(backup)
				h.Settle()
				a.Connect()
				hubtest.Equal(t, a.Content("web"), "v3")
				hubtest.Equal(t, h.Delivery("web", "a").GetState(), towlinev1.DeliveryState_DELIVERY_STATE_HELD)
			})
		})
	}
}

func TestARestoreThatForgetsAPinLeavesItsClusterAlone(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		h.Apply(hubtest.Distribution("web", "v2"))
		backup := h.Backup()
		freeze(t, h, "old", onA+webAt+"1")
		h.Restore(backup)
		a.Connect()
		hubtest.Equal(t, a.Content("web"), "v1")
		hubtest.Equal(t, h.Delivery("web", "a").GetState(), towlinev1.DeliveryState_DELIVERY_STATE_HELD)
	})
}
