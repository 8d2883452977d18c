package distributions_test

import (
	"fmt"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// web returns a distribution for every cluster, with further fields of the request in YAML.
func web(t *testing.T, fields string) *towlinev1.ApplyDistributionRequest {
	t.Helper()
	return hubtest.FromYAML(t, hubtest.Distribution("web", "v1"), "{"+fields+"}")
}

// list returns a list in YAML, with an item for each number below count. format has one %d.
func list(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

// refusal is a bad setting. Programs get field, as the proto spells it, and people get message, in the file's words.
type refusal struct{ setting, field, message string }

// checkRefusals applies each setting, in the part of the request that format gives, and sees that nothing is stored.
func checkRefusals(t *testing.T, format string, refusals []refusal) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, r := range refusals {
			hubtest.Invalid(t, h.ApplyError(web(t, fmt.Sprintf(format, r.setting))), r.field, r.message)
		}
		hubtest.EqualList(t, h.DistributionNames())
	})
}

var kibibyte = strings.Repeat("x", 1<<10)

func TestABadNameLabelOrNoteIsRefused(t *testing.T) {
	checkRefusals(t, "%s", []refusal{
		{"name: My_App", "name", `"My_App" is not a valid distribution name; use at most 63 lower-case`},
		{"labels: {bad!: x}", "labels", `"bad!" is not a valid label key`},
		{"note: x" + kibibyte, "note", "the note is over the limit of 1 KiB"},
		{"maxRemovals: -1", "max_removals", "the most removals to allow cannot be negative"},
	})
}

func TestABadSpecIsRefused(t *testing.T) {
	checkRefusals(t, "spec: {%s}", []refusal{
		{"namespace: Shop", "spec.namespace", `"Shop" is not a valid namespace; use at most 63 lower-case`},
		{"drift: {mode: 9}", "spec.drift.mode", "the drift mode must be correct or report"},
		{"drift: {ignore: " + list(101, "{path: /a%d}") + "}", "spec.drift.ignore", "101 ignored fields are over the limit of 100"},
		{"drift: {ignore: [{path: /" + kibibyte + "}]}", "spec.drift.ignore[0]", "spec.drift.ignore[0] is over the limit of 1 KiB"},
		{"drift: {ignore: [{path: spec}]}", "spec.drift.ignore[0].path", `spec.drift.ignore[0].path: "spec" is not a JSON pointer`},
		{"dependsOn: " + list(33, "d%d"), "spec.depends_on", "spec.dependsOn: 33 names are over the limit of 32"},
		{"dependsOn: [My_App]", "spec.depends_on", `"My_App" is not a valid distribution name`},
		{"dependsOn: [db]", "spec.depends_on", "spec.dependsOn: there is no distribution db, or it is being deleted"},
		{"dependsOn: [web]", "spec.depends_on", "spec.dependsOn: these would wait for each other: web → web"},
	})
}

func TestBadTargetsAreRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, r := range []refusal{
			{"{}", "spec.targets", "targets must be exactly one of"},
			{"{allClusters: true, clusterNames: [a]}", "spec.targets", "exactly one of: all clusters, cluster names, or a cluster selector"},
			{"{clusterSelector: env=(}", "spec.targets", `the selector "env=(" is not valid`},
			{"{clusterSelector: ' '}", "spec.targets", "the cluster selector is blank"},
			{"{clusterNames: [Shop_1]}", "spec.targets.cluster_names", `"Shop_1" is not a valid cluster name`},
			{"{clusterNames: " + list(10_001, "c%d") + "}", "spec.targets.cluster_names", "over 10,000 clusters are named"},
		} {
			req := web(t, "")
			req.Spec.Targets = hubtest.FromYAML(t, &towlinev1.Targets{}, r.setting)
			hubtest.Invalid(t, h.ApplyError(req), r.field, r.message)
		}
		hubtest.Invalid(t, h.ApplyError(&towlinev1.ApplyDistributionRequest{Name: "web"}), "spec.targets", "exactly one of")
	})
}

func TestABadOverrideIsRefused(t *testing.T) {
	checkRefusals(t, "overrides: %s", []refusal{
		{list(65, "{clusterSelector: a%d}"), "overrides", "65 overrides are over the limit of 64"},
		{"[{clusterSelector: a=(}]", "overrides[0].cluster_selector", `overrides[0].clusterSelector: the selector "a=(" is not valid`},
		{"[{clusterSelector: a=b}]", "overrides[0]", "overrides[0] needs sources, or a patch for its target"},
		{"[{manifests: {}, target: {kind: Job}}]", "overrides[0]", "overrides[0] needs sources, or a patch for its target"},
		{"[{patch: x, target: {name: " + kibibyte + "}}]", "overrides[0].target", "the target of overrides[0] is over the limit of 1 KiB"},
	})
}

func TestABadRolloutIsRefused(t *testing.T) {
	checkRefusals(t, "spec: {rollout: {%s}}", []refusal{
		{"onFailure: 9", "spec.rollout.on_failure", "spec.rollout.onFailure: it must be pause or rollback"},
		{"maxFailures: {percent: 101}", "spec.rollout.max_failures", "spec.rollout.maxFailures: 101% is over 100%"},
		{"maxFailures: {count: -1}", "spec.rollout.max_failures", "spec.rollout.maxFailures: it must be at least 0"},
		{"soak: -1s", "spec.rollout.soak", "spec.rollout.soak: it must be from 0s to 30 days"},
		{"soak: 2592001s", "spec.rollout.soak", "spec.rollout.soak: it must be from 0s to 30 days"},
		{"timeout: 0s", "spec.rollout.timeout", "spec.rollout.timeout: it must be from 1s to 30 days"},
		{"revertIfCutOff: 4s", "spec.rollout.revert_if_cut_off", "spec.rollout.revertIfCutOff: it must be from 5s to 30 days"},
	})
}

func TestABadWindowIsRefused(t *testing.T) {
	checkRefusals(t, "spec: {rollout: {window: {%s}}}", []refusal{
		{"from: noon, to: '14:00'", "spec.rollout.window.from", "spec.rollout.window.from: "},
		{"from: '12:00', to: '25:00'", "spec.rollout.window.to", "spec.rollout.window.to: "},
		{"from: '12:00', to: '12:00'", "spec.rollout.window.to", "spec.rollout.window.to: the window has no length"},
		{"from: '12:00', to: '14:00', days: [9]", "spec.rollout.window.days", "spec.rollout.window.days: 9 is no day of the week"},
	})
}

func TestABadWaveIsRefused(t *testing.T) {
	const first, second = "spec.rollout.waves[0]", "spec.rollout.waves[1]"
	checkRefusals(t, "spec: {rollout: {waves: %s}}", []refusal{
		{list(33, "{clusterSelector: a%d}"), "spec.rollout.waves", "spec.rollout.waves: 33 are over the limit of 32"},
		{"[{clusterSelector: a=(}]", first + ".cluster_selector", first + `.clusterSelector: the selector "a=(" is not valid`},
		{"[{name: First}]", first + ".name", first + ".name: use at most 63 lower-case letters"},
		{"[{clusterSelector: a}, {name: wave-1}]", second + ".name", second + ".name: another wave is called wave-1"},
		{"[{name: rest, clusterSelector: a}]", first + ".name", first + ".name: another wave is called rest"},
		{"[{clusterSelector: ' '}, {clusterSelector: a}]", first, first + ": it has no selector and no size"},
		{"[{size: {count: 0}}]", first + ".size", first + ".size: it must be at least 1"},
		{"[{size: {percent: 101}}]", first + ".size", first + ".size: 101% is over 100%"},
	})
}

func TestTwoWaysToWriteOneSpecAreOneRevision(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("cache", "1"))
		h.Apply(hubtest.Distribution("db", "1"))
		apply := func(spec string) bool {
			req := web(t, "")
			req.Spec = hubtest.FromYAML(t, &towlinev1.DistributionSpec{}, spec)
			return h.Apply(req).GetNewRevision()
		}
		hubtest.Equal(t, apply(`
targets: {clusterNames: [a, b]}
dependsOn: [cache, db]
rollout:
  waves: [{name: wave-1, clusterSelector: env}]
  window: {from: "01:00", to: "02:00", days: [WEEKDAY_MONDAY, WEEKDAY_FRIDAY]}`), true)
		hubtest.Equal(t, apply(`
targets: {clusterNames: [b, a, b]}
dependsOn: [db, cache, db]
drift: {mode: DRIFT_MODE_CORRECT}
rollout:
  onFailure: FAILURE_ACTION_PAUSE
  waves: [{clusterSelector: " env "}]
  window: {from: "01:00", to: "02:00", days: [WEEKDAY_FRIDAY, WEEKDAY_MONDAY, WEEKDAY_FRIDAY]}`), false)
	})
}
