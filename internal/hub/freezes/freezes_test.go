package freezes_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/test/expect"
)

const (
	everywhere = "targets: {allClusters: true}"
	onA        = "targets: {clusterNames: [a]}"
)

// described returns a freeze with some fields in YAML.
func described(t *testing.T, name, fields string) *towlinev1.Freeze {
	t.Helper()
	return hubtest.FromYAML(t, &towlinev1.Freeze{}, "{name: "+name+", reason: Black Friday, "+fields+"}")
}

func tryFreeze(t *testing.T, c *hubtest.Client, f *towlinev1.Freeze) error {
	_, err := c.CreateFreeze(t.Context(), &towlinev1.CreateFreezeRequest{Freeze: f})
	return err
}

func freeze(t *testing.T, h *hubtest.Hub, name, fields string) *towlinev1.CreateFreezeResponse {
	t.Helper()
	resp, err := h.CreateFreeze(t.Context(), &towlinev1.CreateFreezeRequest{Freeze: described(t, name, fields)})
	hubtest.Check(t, err)
	h.Settle()
	return resp
}

func thaw(t *testing.T, h *hubtest.Hub, name string) int32 {
	t.Helper()
	resp, err := h.DeleteFreeze(t.Context(), &towlinev1.DeleteFreezeRequest{Name: name})
	hubtest.Check(t, err)
	h.Settle()
	return resp.GetThawedCount()
}

func in(d time.Duration) string { return time.Now().Add(d).UTC().Format(time.RFC3339) }

// shown returns a delivery's state, reason and freezes.
func shown(h *hubtest.Hub, distribution, cluster string) string {
	d := h.Delivery(distribution, cluster)
	return strings.TrimSpace(text.Word(d.GetState()) + " " + d.GetReason() + " " + strings.Join(d.GetFreezes(), ","))
}

// withSecret returns the distribution web, whose one object has the secret db.
func withSecret(version string) *towlinev1.ApplyDistributionRequest {
	req := hubtest.Distribution("web", "")
	req.Spec.Substitute = true
	req.Manifests = hubtest.Documents(
		`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {p: "${cluster.secrets.db}", v: ` + version + `}}`)
	return req
}

func webStamp(agent *hubtest.Agent) int64 {
	return agent.Holding("web").GetStamp().GetCounter()
}

func fetch(agent *hubtest.Agent, order *agentv1.Assignment) error {
	_, err := agent.Fetch(&agentv1.FetchContentRequest{Distribution: order.GetDistribution(), Content: order.GetHold().GetContent()})
	return err
}

func TestARevisionWaitsForEveryFreezeAndSaysSo(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a, b := h.Join("a"), h.Join("b")
		h.Apply(hubtest.Distribution("web", "v1"))
		end := in(time.Hour)
		freeze(t, h, "sale", everywhere+", endTime: "+end)
		freeze(t, h, "audit", onA)
		hubtest.Equal(t, shown(h, "web", "a"), "healthy")

		a.Disconnect()
		resp := h.Apply(hubtest.Distribution("web", "v2"))
		expect.Contains(t, strings.Join(resp.GetWarnings(), "\n"), "audit on 1 cluster, sale on 2 clusters")
		hubtest.Equal(t, shown(h, "web", "a"), "waiting ChangeFreeze sale,audit")
		hubtest.Equal(t, h.Delivery("web", "b").GetMessage(), "it waits for the freeze sale, by admin, until "+end+": Black Friday")
		hubtest.Equal(t, h.Rollout("web").GetRevisionState(), towlinev1.RevisionState_REVISION_STATE_WAITING)
		a.Connect()
		hubtest.Equal(t, a.Content("web")+b.Content("web"), "v1v1")

		h.Advance(time.Hour)
		h.Settle()
		hubtest.Equal(t, a.Content("web")+b.Content("web"), "v1v2")
		hubtest.Equal(t, h.Rollout("web").GetRevisionState(), towlinev1.RevisionState_REVISION_STATE_HEALTHY)
		hubtest.EqualList(t, h.EventMessages("FreezeEnded"), "the freeze sale has ended")
		hubtest.Equal(t, thaw(t, h, "audit"), 1)
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "v2 healthy")
	})
}

func TestRemovalsWait(t *testing.T) {
	for way, remove := range map[string]func(*testing.T, *hubtest.Hub){
		"delete": func(_ *testing.T, h *hubtest.Hub) { h.Delete("web") },
		"force": func(t *testing.T, h *hubtest.Hub) {
			_, err := h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "web", Force: true})
			hubtest.Check(t, err)
		},
		"relabel out of the freeze": func(_ *testing.T, h *hubtest.Hub) { h.Label("a", "env=test") },
		"purge": func(t *testing.T, h *hubtest.Hub) {
			_, err := h.DeleteCluster(t.Context(), &towlinev1.DeleteClusterRequest{Name: "a", Purge: true})
			expect.Contains(t, err.Error(), "the purge goes on")
		},
	} {
		t.Run(way, func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				a := h.Join("a", "env=prod")
				h.Apply(hubtest.Selecting("env=prod", "web", "v1"))
				freeze(t, h, "sale", "targets: {clusterSelector: env=prod}")
				remove(t, h)
				a.Disconnect()
				a.Connect()
				hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "v1 removing ChangeFreeze sale")
				thaw(t, h, "sale")
				hubtest.Equal(t, len(a.Holdings()), 0)
			})
		})
	}
}

func TestASecretWaitsAndWhatChangesNothingDoesNot(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.SetSecret("a", "db", "1")
		h.Apply(withSecret("v1"))
		freeze(t, h, "sale", onA)
		before := webStamp(a)
		resp, err := h.BatchUpdateClusters(t.Context(), &towlinev1.BatchUpdateClustersRequest{
			Name: "a", Change: &towlinev1.ClusterChange{SetSecrets: map[string][]byte{"db": []byte("2")}},
		})
		hubtest.Check(t, err)
		h.Settle()
		hubtest.EqualList(t, hubtest.Map(resp.GetEffects(), (*towlinev1.ClusterEffect).GetWaitReason), "ChangeFreeze")
		hubtest.Equal(t, webStamp(a), before)

		h.SetSecret("a", "db", "1")
		hubtest.Equal(t, shown(h, "web", "a"), "healthy")
	})
}

func TestTroubleShowsWhileAChangeWaits(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		freeze(t, h, "sale", onA)
		h.Apply(hubtest.Distribution("web", "v2"))
		a.Report("web", hubtest.Failed, "CrashLoopBackOff")
		expect.Contains(t, h.Delivery("web", "a").GetMessage(), "meanwhile revision 1 has failed: CrashLoopBackOff")
		hubtest.EqualList(t, h.EventMessages("NoLongerHealthy"), "revision 1 has failed: CrashLoopBackOff")
		hubtest.Equal(t, h.Cluster("a").GetStatus().GetState(), towlinev1.ClusterState_CLUSTER_STATE_DEGRADED)
		a.Report("web", hubtest.Healthy, "")
		hubtest.Lacks(t, h.Delivery("web", "a").GetMessage(), "meanwhile")
		hubtest.Equal(t, h.Cluster("a").GetStatus().GetState(), towlinev1.ClusterState_CLUSTER_STATE_BEHIND)
	})
}

func TestAnOrderThatWaitsInTheAgentIsTakenBack(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a, b := h.Join("a"), h.Join("b")
		h.Apply(hubtest.Distribution("web", "v1"))
		a.SetManual(true)
		b.SetManual(true)
		h.Apply(hubtest.Distribution("web", "v2"))
		order := a.Assignment("web")
		b.Take("web")

		freeze(t, h, "sale", everywhere)
		hubtest.Equal(t, a.Assignment("web").GetTerms().GetWithheld(), true)
		hubtest.Equal(t, fetch(a, order) != nil, true)
		a.Report("web", hubtest.Waiting, "AwaitingWave")
		hubtest.Equal(t, shown(h, "web", "a"), "waiting ChangeFreeze sale")
		b.Report("web", hubtest.Healthy, "") // It had started a moment before.
		hubtest.Equal(t, shown(h, "web", "b"), "healthy")

		thaw(t, h, "sale")
		hubtest.Equal(t, a.Assignment("web").GetTerms().GetWithheld(), false)
		hubtest.Check(t, fetch(a, order))
	})
}

// An older agent needs no hub to start on new values in its window.
func TestValuesAreNotSentForAWindowThatOpensUnderAScheduledFreeze(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.SetSecret("a", "db", "1")
		req := withSecret("v1")
		opens := time.Now().UTC().Add(3 * time.Hour)
		window := &towlinev1.Window{From: opens.Format("15:04"), To: opens.Add(time.Hour).Format("15:04")}
		req.Spec.Rollout = &towlinev1.RolloutSpec{Window: window}
		h.Apply(req)
		a.SetManual(true)
		h.SetSecret("a", "db", "2")

		freeze(t, h, "later", onA+", startTime: "+in(5*time.Hour))
		hubtest.Equal(t, a.Assignment("web").GetTerms().GetWithheld(), false)
		freeze(t, h, "sooner", onA+", startTime: "+in(time.Hour))
		hubtest.Equal(t, a.Assignment("web").GetTerms().GetWithheld(), true)
		thaw(t, h, "sooner")
		hubtest.Equal(t, a.Assignment("web").GetTerms().GetWithheld(), false)
	})
}

func TestAFreezeStartsAndEndsWhileTheHubIsDownAndIdleCommitsNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		created := freeze(t, h, "sale", onA+", startTime: "+in(30*time.Minute)+", endTime: "+in(48*time.Hour))
		hubtest.Equal(t, created.GetFreeze().GetState(), towlinev1.FreezeState_FREEZE_STATE_SCHEDULED)
		a.Disconnect()
		h.Apply(hubtest.Distribution("web", "v2"))
		const commits = `towline_store_transactions_total{outcome="committed"}`
		h.Advance(time.Minute)
		before := h.Metric(commits)
		h.Advance(20 * time.Minute)
		hubtest.Equal(t, h.Metric(commits), before)

		downFor := func(d time.Duration) {
			a.Disconnect()
			h.Stop()
			h.Advance(d)
			h.Start()
			a.Connect()
		}
		downFor(time.Hour)
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "v1 waiting ChangeFreeze sale")
		hubtest.Equal(t, len(h.Events("FreezeStarted")), 1)
		downFor(48 * time.Hour)
		hubtest.Equal(t, a.Content("web"), "v2")
	})
}

func TestAnAgentThatLostItsRecordGetsWhatItHadAndANewClusterNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Config.KeepRevisions = 1
		h.Restart()
		a := h.Join("a")
		h.SetSecret("a", "db", "1")
		h.Apply(withSecret("v1"))
		had := a.Assignment("web").GetHold()
		freeze(t, h, "sale", everywhere)
		h.SetSecret("a", "db", "2")
		h.Apply(withSecret("v2"))
		h.Apply(withSecret("v3"))
		a.Disconnect()
		h.Advance(2 * time.Hour) // Unused content is swept.

		a.Forget("web")
		a.Connect()
		hubtest.Equal(t, a.Assignment("web").GetTakeBack(), true)
		hubtest.Equal(t, string(a.Holding("web").GetContent()), string(had.GetContent()))
		hubtest.Equal(t, shown(h, "web", "a"), "waiting ChangeFreeze sale")

		a.Disconnect()
		replacement := h.NewAgent("a")
		hubtest.Check(t, replacement.Enroll(h.JoinToken(&towlinev1.JoinToken{Cluster: "a", Replace: true})))
		replacement.Connect()
		hubtest.Equal(t, string(replacement.Holding("web").GetContent()), string(had.GetContent()))
		hubtest.Equal(t, string(replacement.Blob(had.GetSecrets()["secrets.db"])), "1")
		hubtest.Equal(t, h.Delivery("web", "a").GetRevision(), 3)

		hubtest.Equal(t, len(h.Join("b").Holdings()), 0)
		hubtest.Equal(t, shown(h, "web", "b"), "waiting ChangeFreeze sale")
	})
}

func TestAFreezeOutlastsARestore(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		freeze(t, h, "sale", onA)
		h.Restore(h.Backup())
		a.Connect()
		h.Apply(hubtest.Distribution("web", "v2"))
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "v1 waiting ChangeFreeze sale")
	})
}

func TestNothingIsPrunedThatAFrozenDistributionIsBringing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		old, heir := hubtest.Distribution("old", "v1"), hubtest.Distribution("heir", "v1")
		h.Apply(old)
		h.Apply(heir)
		freeze(t, h, "pin", onA+", distributions: [heir], revision: 1")
		heir.Manifests = old.GetManifests()
		h.Apply(heir)
		h.Delete("old")
		hubtest.Equal(t, shown(h, "old", "a"), "removing AwaitingHandover")
		thaw(t, h, "pin")
		hubtest.Equal(t, len(a.Holdings()), 1)
	})
}

func TestBadInputIsRefusedAndADryRunFreezesNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, c := range []struct {
			field, says string
			change      func(*towlinev1.Freeze)
		}{
			{"name", "lower-case", func(f *towlinev1.Freeze) { f.Name = "Sale" }},
			{"targets", "exactly one", func(f *towlinev1.Freeze) { f.Targets = nil }},
			{"targets.cluster_names", "limit of 1000", func(f *towlinev1.Freeze) { f.Targets.ClusterNames = make([]string, 1001) }},
			{"targets.cluster_names", "not a valid", func(f *towlinev1.Freeze) { f.Targets.ClusterNames = []string{"A"} }},
			{"distributions", "not a valid", func(f *towlinev1.Freeze) { f.Distributions = []string{"a b"} }},
			{"revision", "exactly one distribution", func(f *towlinev1.Freeze) { f.Revision = 1 }},
			{"revision", "negative", func(f *towlinev1.Freeze) { f.Revision = -1 }},
			{"reason", "needs a reason", func(f *towlinev1.Freeze) { f.Reason = " " }},
			{"reason", "256 bytes", func(f *towlinev1.Freeze) { f.Reason = strings.Repeat("x", 257) }},
			{"reason", "one line", func(f *towlinev1.Freeze) { f.Reason = "a\x1b[2Jb" }},
			{"start_time", "such as", func(f *towlinev1.Freeze) { f.StartTime = &timestamppb.Timestamp{Nanos: -1} }},
			{"end_time", "has passed", func(f *towlinev1.Freeze) { f.EndTime = timestamppb.Now() }},
			{"end_time", "not after the start", func(f *towlinev1.Freeze) {
				f.EndTime = timestamppb.New(time.Now().Add(time.Hour))
				f.StartTime = f.GetEndTime()
			}},
		} {
			f := described(t, "sale", onA)
			c.change(f)
			hubtest.Invalid(t, tryFreeze(t, h.Client, f), "freeze."+c.field, c.says)
		}

		dry, err := h.CreateFreeze(t.Context(), &towlinev1.CreateFreezeRequest{
			Freeze: described(t, "sale", onA+", distributions: [web]"), ValidateOnly: true,
		})
		hubtest.Check(t, err)
		hubtest.EqualList(t, dry.GetWarnings(), "there is no cluster named a yet", "there is no distribution named web that you can read")
		a := h.Join("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		hubtest.Equal(t, a.Content("web"), "v1")
	})
}

func TestAClusterWhoseDependencyIsFrozenHoldsUpNoWave(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a, b := h.Join("a"), h.Join("b")
		applyBoth := func(version string) {
			h.Apply(hubtest.Distribution("db", version))
			web := hubtest.Distribution("web", version)
			web.Spec.DependsOn = []string{"db"}
			web.Spec.Rollout = &towlinev1.RolloutSpec{OnFailure: towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK}
			h.Apply(web)
		}
		applyBoth("v1")
		freeze(t, h, "sale", onA+", distributions: [db]")
		applyBoth("v2")
		hubtest.Equal(t, a.Content("web")+b.Content("web")+" "+shown(h, "web", "a"), "v1v2 waiting AwaitingDependency sale")
		hubtest.Equal(t, h.Rollout("web").GetRevisionState(), towlinev1.RevisionState_REVISION_STATE_HEALTHY)
		thaw(t, h, "sale")
		hubtest.Equal(t, a.Content("web")+" "+shown(h, "web", "a"), "v2 healthy")
	})
}
