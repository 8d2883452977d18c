package cli

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/test/expect"
)

func TestMistakesInAFreezeOrAWindowGetAnExample(t *testing.T) {
	const freeze = "create freeze f --reason why --cluster a "
	config := " --config " + filepath.Join(t.TempDir(), "none.yaml")
	for line, want := range map[string]string{
		"create freeze f --reason why":           "exactly one of --cluster",
		freeze + "--all-clusters":                "exactly one of --cluster",
		"create freeze f --cluster a":            `--reason "Black Friday"`,
		freeze + "--distribution=":               "--distribution is empty",
		freeze + "--revision 3":                  "--distribution shop --revision 4",
		freeze + "--distribution d --revision 0": "--distribution shop --revision 4",
		freeze + "--until friday":                "write it as in 4h, 3d, 2030-11-29",
		freeze + "--until 2020-01-01":            "in the past; give a later time, as in --until 4h",
		freeze + "--from 3d --until 1d":          "a duration counts from now",
		freeze + "--from 1d --until 3d":          "there is no configuration",
		"set cluster a --window nights":          `such as "Mon-Sat 23:00-05:00"`,
		"set cluster a --window=":                "--no-windows",
	} {
		expect.Contains(t, stderrOf(t, strings.Fields(line+config)...), want)
	}
}

func activeDelivery(cluster string, revision int64, state towlinev1.DeliveryState, reason string, freezes ...string) *towlinev1.Delivery {
	return &towlinev1.Delivery{
		Cluster: cluster, Revision: revision, State: state, Reason: reason, Freezes: freezes,
		ClusterMode: towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE,
	}
}

func TestAWaitNeitherCountsAFrozenClusterNorWaitsForIt(t *testing.T) {
	const waiting, healthy = towlinev1.DeliveryState_DELIVERY_STATE_WAITING, towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY
	var (
		done       = activeDelivery("done", 2, healthy, "")
		frozen     = activeDelivery("frozen", 2, waiting, protocol.ReasonFreeze, "f")
		twice      = activeDelivery("twice", 2, waiting, protocol.ReasonFreeze, "f", "g")
		onSite     = activeDelivery("site", 2, waiting, protocol.ReasonSiteFreeze)
		pinnedBack = activeDelivery("back", 1, healthy, protocol.ReasonPinned, "p")
		pinnedHere = activeDelivery("here", 2, healthy, protocol.ReasonPinned, "p")
	)
	for _, c := range []struct {
		past       []string
		deliveries []*towlinev1.Delivery
		want       string
	}{
		{nil, []*towlinev1.Delivery{done, frozen, pinnedBack}, "succeeded on 1 without frozen (the freeze f), back (the freeze p)"},
		{nil, []*towlinev1.Delivery{frozen, onSite}, "frozen on 0 without frozen (the freeze f), site (a freeze on site)"},
		{nil, []*towlinev1.Delivery{pinnedHere}, "succeeded on 1 without "},
		{[]string{"f"}, []*towlinev1.Delivery{done, frozen}, "waiting on 1 without "},
		{[]string{"f"}, []*towlinev1.Delivery{twice}, "frozen on 0 without twice (the freezes f, g)"},
	} {
		w := wait{goal: goalHealthy, revision: 2, pastFreezes: c.past}
		got := w.status(c.deliveries)
		end := "waiting"
		if err := w.deadEnd(got); err != nil || got.succeeded() {
			end = string(outcomeOf(err))
		}
		expect.Equal(t, "the wait", fmt.Sprintf("%s on %d without %s", end, got.reached(), frozenNames(got.frozen)), c.want)
	}
	expect.Equal(t, "the detailed code", exitCode("apply", wait{}.frozenError(""), true), 10)
}

func TestAForcedDeletionSucceedsWithoutItsFrozenClusters(t *testing.T) {
	w := wait{goal: goalDeleted, removals: 1, forced: true}
	frozen := activeDelivery("a", 0, towlinev1.DeliveryState_DELIVERY_STATE_REMOVING, protocol.ReasonFreeze, "f")
	got := w.status([]*towlinev1.Delivery{frozen})
	expect.Equal(t, "the outcome", outcomeOf(w.deadEnd(got)), outcomeSucceeded)
	expect.Equal(t, "whether it has ended", got.succeeded(), true)
	expect.Equal(t, "what it has left out", fmt.Sprint(got.leftOut().frozen), "[a]")
}

func TestAWaveCountsItsFrozenClusters(t *testing.T) {
	wave := &towlinev1.WaveStatus{Total: 2, Offline: 2, Skipped: []*towlinev1.SkippedClusters{
		{Reason: protocol.ReasonFreeze, Count: 1}, {Reason: protocol.ReasonSiteFreeze, Count: 1},
	}}
	expect.Equal(t, "the others", waveOthers(wave), "1 frozen, 1 frozen on site")
}

func TestAWaitShowsAPullsProgress(t *testing.T) {
	d := activeDelivery("a", 1, towlinev1.DeliveryState_DELIVERY_STATE_WAITING, protocol.ReasonPulling)
	d.Message = "pulling web:2 on the node n"
	d.Pull = &towlinev1.PullProgress{Total: 4, Pulled: 3}
	var out strings.Builder
	(&app{stderr: &out}).newProgress(goalHealthy).show(wait{goal: goalHealthy}.status([]*towlinev1.Delivery{d}))
	expect.Equal(t, "the line", out.String(), "a: Waiting: 3/4 images pulled; pulling web:2 on the node n\n")
}

func TestOnlyAMissingCallMeansThatTheHubIsTooOld(t *testing.T) {
	missing := explainTooOld(status.Error(codes.Unimplemented, "unknown service"), "freezes")
	expect.Equal(t, "the error", missing.Error(), "the hub is too old for freezes; upgrade the hub")
	expect.Equal(t, "another's code", status.Code(explainTooOld(status.Error(codes.NotFound, ""), "freezes")), codes.NotFound)
}
