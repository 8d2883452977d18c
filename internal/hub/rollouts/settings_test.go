package rollouts_test

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func withSettings(t *testing.T, settings string) *towlinev1.ApplyDistributionRequest {
	t.Helper()
	req := hubtest.Distribution("app", "v1")
	req.Spec.Rollout = &towlinev1.RolloutSpec{}
	hubtest.Check(t, prototext.Unmarshal([]byte(settings), req.Spec.Rollout))
	return req
}

func TestBadSettingsAreRefusedByField(t *testing.T) {
	const one = `size {count: 1}`
	cases := []struct{ settings, field, message string }{
		{`waves {size {percent: 101}}`, "waves[0].size", "101% is over 100%"},
		{`waves {` + one + `} waves {size {count: 0}}`, "waves[1].size", "it must be at least 1"},
		{`waves {name: "a" ` + one + `} waves {name: "a" ` + one + `}`, "waves[1].name", "another wave is called a"},
		{`waves {name: "rest" ` + one + `}`, "waves[0].name", "another wave is called rest"},
		{`waves {name: "A b"}`, "waves[0].name", "lower-case"},
		{`waves {name: "a"} waves {` + one + `}`, "waves[0]", "it has no selector and no size"},
		{`waves {cluster_selector: "a b"}`, "waves[0].cluster_selector", ""},
		{strings.Repeat(`waves {`+one+`} `, 33), "waves", "over the limit of 32"},
		{`max_failures {count: -1}`, "max_failures", "at least 0"},
		{`soak {seconds: -60}`, "soak", "from 0s to 30 days"},
		{`soak {seconds: 2592001}`, "soak", "from 0s to 30 days"},
		{`timeout {}`, "timeout", "from 1s"},
		{`revert_if_cut_off {seconds: 1}`, "revert_if_cut_off", "from 5s"},
		{`on_failure: 9`, "on_failure", "pause or rollback"},
		{`window {from: "01:00" to: "01:00"}`, "window.to", "the window has no length"},
		{`window {from: "25:00" to: "01:00"}`, "window.from", ""},
	}
	asInAFile := strings.NewReplacer("_selector", "Selector", "_failure", "Failure", "_if_cut_off", "IfCutOff")
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, c := range cases {
			_, err := h.ApplyDistribution(t.Context(), withSettings(t, c.settings))
			hubtest.Invalid(t, err, "spec.rollout."+c.field, "spec.rollout."+asInAFile.Replace(c.field)+": ", c.message)
		}
		hubtest.Equal(t, h.Distribution("app"), nil)
	})
}

func TestEqualSettingsMakeNoNewRevision(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(withSettings(t, `waves {cluster_selector: " env=test "} on_failure: FAILURE_ACTION_PAUSE
			window {days: [WEEKDAY_FRIDAY, WEEKDAY_MONDAY, WEEKDAY_FRIDAY] from: "01:00" to: "05:00"}`))
		again := h.Apply(withSettings(t, `waves {name: "wave-1" cluster_selector: "env=test"}
			window {days: [WEEKDAY_MONDAY, WEEKDAY_FRIDAY] from: "01:00" to: "05:00"}`))
		hubtest.Equal(t, again.GetNewRevision(), false)
	})
}
