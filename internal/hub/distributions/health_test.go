package distributions_test

import (
	"strings"
	"testing"

	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestABadHealthRuleIsRefused(t *testing.T) {
	checkRefusals(t, "spec: {health: %s}", []refusal{
		{list(101, "{objects: {name: n%d}, ignore: true}"), "spec.health", "101 rules are over the limit of 100"},
		{"[{objects: {name: " + kibibyte + "}, ignore: true}]", "spec.health[0]", "over the limit of 1 KiB"},
		{"[{ignore: true}, {objects: {kind: A}}]", "spec.health[1]", "spec.health[1]: it says nothing"},
		{"[{ignore: true, failed: [{path: /a, exists: true}]}]", "spec.health[0].ignore", "cannot go with healthy or failed"},
		{"[{healthy: [{in: [a]}]}]", "spec.health[0].healthy[0]", "exactly one of condition and path"},
		{"[{healthy: [{condition: A, path: /a, in: [a]}]}]", "spec.health[0].healthy[0]", "exactly one of condition and path"},
		{"[{failed: [{path: .status.phase, in: [a]}]}]", "spec.health[0].failed[0].path", `".status.phase" is not a JSON pointer`},
		{"[{failed: [{path: /a//b, in: [a]}]}]", "spec.health[0].failed[0].path", "is not a JSON pointer"},
		{"[{failed: [{path: '/a/*', in: [a]}]}]", "spec.health[0].failed[0].path", "in place of *"},
		{"[{healthy: [{condition: A}]}]", "spec.health[0].healthy[0].in", "list the values"},
		{"[{healthy: [{condition: A, in: [a], exists: true}]}]", "spec.health[0].healthy[0].exists", "cannot go with in"},
	})
	checkRefusals(t, "%s", []refusal{{"name: towline-agent, spec: {health: [{ignore: true}]}", "spec.health", "cannot have rules"}})
}

func TestAHealthRuleForNoObjectIsAWarning(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		resp := h.Apply(web(t, "spec: {health: [{objects: {kind: ConfigMap}, ignore: true}, {objects: {kind: Servise}, ignore: true}]}"))
		hubtest.EqualList(t, resp.GetWarnings(), "health[1] is about no object of the distribution")
	})
}

func TestARollbackWithNoSoakSaysWhatItMisses(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		warnings := func(rollout string) string {
			return strings.Join(h.Apply(web(t, "spec: {rollout: {"+rollout+"}}")).GetWarnings(), "\n")
		}
		hubtest.Contains(t, warnings("onFailure: FAILURE_ACTION_ROLLBACK"), "crashes a moment later is not rolled back", "rollout.soak")
		hubtest.Equal(t, warnings("onFailure: FAILURE_ACTION_ROLLBACK, soak: 60s"), "")
		hubtest.Equal(t, warnings("onFailure: FAILURE_ACTION_PAUSE"), "")
	})
}
