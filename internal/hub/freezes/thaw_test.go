package freezes_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/text"
)

const onBAndC = "targets: {clusterNames: [b, c]}"

// gatedFleet has the clusters a and b in the first wave of web, and c behind a gate.
type gatedFleet struct {
	*hubtest.Hub
	t      *testing.T
	agents []*hubtest.Agent
}

func newGatedFleet(t *testing.T, h *hubtest.Hub) *gatedFleet {
	return &gatedFleet{Hub: h, t: t, agents: []*hubtest.Agent{h.Join("a", "env=test"), h.Join("b", "env=test"), h.Join("c")}}
}

func gated(version string, dependsOn ...string) *towlinev1.ApplyDistributionRequest {
	req := hubtest.Distribution("web", version)
	req.Spec.DependsOn = dependsOn
	req.Spec.Rollout = &towlinev1.RolloutSpec{
		Waves: []*towlinev1.Wave{{Name: "test", ClusterSelector: "env=test"}, {Name: "prod", Manual: true}},
	}
	return req
}

// expect checks the state of web's rollout, its reason, and what each cluster has.
func (f *gatedFleet) expect(want string) {
	f.t.Helper()
	rollout := f.Rollout("web")
	got := text.Words(rollout.GetState()) + " " + rollout.GetReason()
	for _, agent := range f.agents {
		got += " " + agent.Content("web")
	}
	hubtest.Equal(f.t, strings.Join(strings.Fields(got), " "), want)
}

func (f *gatedFleet) promote() {
	f.t.Helper()
	_, err := f.PromoteRollout(f.t.Context(), &towlinev1.PromoteRolloutRequest{Distribution: "web"})
	hubtest.Check(f.t, err)
	f.Settle()
}

func (f *gatedFleet) reconnect() {
	for _, agent := range f.agents {
		agent.Connect()
	}
	f.Advance(time.Minute)
}

func (f *gatedFleet) restoreAndResume(backup []byte) {
	f.t.Helper()
	f.Restore(backup)
	f.reconnect()
	hubtest.Equal(f.t, f.Rollout("web").GetState(), towlinev1.RolloutState_ROLLOUT_STATE_PAUSED)
	_, err := f.ResumeRollout(f.t.Context(), &towlinev1.ResumeRolloutRequest{Distribution: "web"})
	hubtest.Check(f.t, err)
	f.Settle()
}

func (f *gatedFleet) applySet(options, version string) {
	f.t.Helper()
	_, err := f.TryApplySet(f.Set(options, gated(version)))
	hubtest.Check(f.t, err)
	f.Settle()
}

func TestADependentTakesItsWavesAfterItsDependencysFreeze(t *testing.T) {
	ends := map[string]func(*gatedFleet){
		"the freeze ends":          func(f *gatedFleet) { thaw(f.t, f.Hub, "sale") },
		"the dependency passes it": func(f *gatedFleet) { f.Apply(past(hubtest.Distribution("db", "fix"), "sale")) },
		"it ends while they are away": func(f *gatedFleet) {
			for _, agent := range f.agents {
				agent.Disconnect()
			}
			thaw(f.t, f.Hub, "sale")
			f.reconnect()
		},
	}
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				f := newGatedFleet(t, h)
				h.Apply(hubtest.Distribution("db", "v1"))
				h.Apply(gated("v1", "db"))
				f.promote()
				freeze(t, h, "sale", onBAndC+", distributions: [db]")
				h.Apply(hubtest.Distribution("db", "v2"))
				h.Apply(gated("v2", "db"))
				f.promote()
				f.expect("complete v2 v1 v1")
				end(f)
				f.expect("progressing Promotion v2 v2 v1")
				f.promote()
				f.expect("complete v2 v2 v2")
			})
		})
	}
}

func TestADependentThatThawsDuringItsRolloutTakesTheWavesAgain(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		f := newGatedFleet(t, h)
		slow := h.Join("slow")
		h.Apply(hubtest.Distribution("db", "v1"))
		h.Apply(gated("v1", "db"))
		f.promote()
		freeze(t, h, "sale", onBAndC+", distributions: [db]")
		h.Apply(hubtest.Distribution("db", "v2"))
		slow.SetManual(true)
		h.Apply(gated("v2", "db"))
		f.promote()
		f.expect("progressing Deploying v2 v1 v1")
		thaw(t, h, "sale")
		f.expect("progressing Promotion v2 v2 v1")
		slow.Report("web", hubtest.Healthy, "")
		f.promote()
		f.expect("complete v2 v2 v2")
	})
}

func TestAClusterWhoseHeirIsFrozenHoldsUpNoWave(t *testing.T) {
	holding := func(name string, objects ...string) *towlinev1.ApplyDistributionRequest {
		req := hubtest.Distribution(name, "")
		req.Manifests = hubtest.Documents(hubtest.Map(objects, func(o string) string { return hubtest.ConfigMap(o, "1") })...)
		req.Spec.Rollout = &towlinev1.RolloutSpec{OnFailure: towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK}
		return req
	}
	for name, fields := range map[string]string{"a freeze": ", distributions: [web]", "a pin": webAt + "1"} {
		t.Run(name, func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				a := h.Join("a")
				h.Join("b")
				h.Apply(holding("old", "stays", "moves"))
				h.Apply(holding("web", "own"))
				freeze(t, h, "sale", onA+fields)
				h.Apply(holding("web", "own", "moves"))
				h.Apply(holding("old", "stays"))
				hubtest.Equal(t, len(a.Objects("old")), 2)
				hubtest.Equal(t, shown(h, "old", "a"), "waiting AwaitingHandover sale")
				hubtest.Equal(t, h.Rollout("old").GetRevisionState(), towlinev1.RevisionState_REVISION_STATE_HEALTHY)

				a.Disconnect()
				thaw(t, h, "sale")
				hubtest.Equal(t, shown(h, "old", "a"), "waiting AwaitingHandover")
				a.Connect()
				h.Settle()
				hubtest.Equal(t, shown(h, "old", "a")+" "+shown(h, "web", "a"), "healthy healthy")
				hubtest.Equal(t, len(a.Objects("old")), 1)
			})
		})
	}
}

// runReopened runs a test on a rollout that has completed under a freeze, and now waits at its gate for the thawed c.
// options is those of the set that has applied it.
func runReopened(t *testing.T, options string, test func(*gatedFleet)) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		f := newGatedFleet(t, h)
		f.applySet(options, "v1")
		f.promote()
		freeze(t, h, "sale", onBAndC)
		f.applySet(options, "v2")
		f.expect("complete v2 v1 v1")
		thaw(t, h, "sale")
		f.expect("progressing Promotion v2 v2 v1")
		test(f)
	})
}

func TestAThawsGateOutlastsWhatChangesNothing(t *testing.T) {
	cases := map[string]struct {
		setOptions string
		step       func(*gatedFleet)
	}{
		"an apply":        {"", func(f *gatedFleet) { f.Apply(gated("v2")) }},
		"a set":           {"", func(f *gatedFleet) { f.applySet("", "v2") }},
		"a sync":          {"sync: fleet", func(f *gatedFleet) { f.applySet("sync: fleet", "v2") }},
		"a hub's restart": {"", func(f *gatedFleet) { f.Restart(); f.reconnect() }},
		"a hub's crash":   {"", func(f *gatedFleet) { f.Crash(); f.Start(); f.reconnect() }},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			runReopened(t, c.setOptions, func(f *gatedFleet) {
				c.step(f)
				f.expect("progressing Promotion v2 v2 v1")
				f.promote()
				f.expect("complete v2 v2 v2")
			})
		})
	}
}

func TestAThawsGateOutlastsARestoreAndTheApplyThatEndsHeld(t *testing.T) {
	runReopened(t, "", func(f *gatedFleet) {
		f.restoreAndResume(f.Backup())
		hubtest.Equal(f.t, shown(f.Hub, "web", "c"), "held Restored")
		f.Apply(gated("v2"))
		f.expect("progressing Promotion v2 v2 v1")
		f.promote()
		f.expect("complete v2 v2 v2")
	})
}

func TestARestoreFromBeforeAThawsGateTakesNoClusterBack(t *testing.T) {
	runReopened(t, "", func(f *gatedFleet) {
		backup := f.Backup()
		f.promote()
		f.restoreAndResume(backup)
		f.expect("complete v2 v2 v2")
	})
}

func TestARestartWaitsForAThawsWaves(t *testing.T) {
	runReopened(t, "", func(f *gatedFleet) {
		restart := &towlinev1.RestartRolloutRequest{Distribution: "web"}
		_, err := f.RestartRollout(f.t.Context(), restart)
		hubtest.Refused(f.t, err, codes.FailedPrecondition, "needs a complete rollout")
		f.promote()
		_, err = f.RestartRollout(f.t.Context(), restart)
		hubtest.Check(f.t, err)
		f.Settle()
		f.expect("progressing Promotion v2 v2 v2")
	})
}

func TestARestartUnderAFreezeSparesNoClusterItsGate(t *testing.T) {
	runReopened(t, "", func(f *gatedFleet) {
		freeze(f.t, f.Hub, "again", onBAndC)
		f.expect("complete v2 v2 v1")
		_, err := f.RestartRollout(f.t.Context(), &towlinev1.RestartRolloutRequest{Distribution: "web"})
		hubtest.Check(f.t, err)
		f.Settle()
		thaw(f.t, f.Hub, "again")
		f.expect("progressing Promotion v2 v2 v1")
		f.promote()
		f.expect("complete v2 v2 v2")
	})
}
