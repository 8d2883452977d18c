package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func TestAFreezeHoldsAReleaseBackWhileDriftIsRepairedAndAHotfixPassesIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"))
	contains(t, s.towline("create freeze peak --all-clusters --reason Sales --until 2h").Stderr, "for 1 cluster", "from now until")

	held := s.try(configMap("a", "2"), strings.Fields("apply app -f - --wait --detailed-exit-codes"+s.here())...)
	equal(t, "the exit code after "+held.Stderr, held.Code, 10)
	contains(t, held.Stderr, "changes wait for a freeze: peak on 1 cluster", "site (the freeze peak)")
	contains(t, s.towline("describe freeze peak").Stdout, "Sales", "Waiting for it")

	s.kubectl("", "patch", "configmap", "a", "-p", `{"data": {"value": "by hand"}}`)
	eventually(t, "the repair", func() (string, bool) { return s.configMaps(), s.configMaps() == "a=1" })

	s.ship("app --past-freeze peak --wait", configMap("a", "3"))
	equal(t, "the ConfigMaps after the hotfix", s.configMaps(), "a=3")
	contains(t, s.towline("rollout history app").Stdout, "let past the freeze peak")

	s.ship("app", configMap("a", "4"))
	contains(t, s.towline("delete freeze peak").Stderr, "1 waiting delivery is let go")
	s.towline("rollout status app")
	equal(t, "the ConfigMaps after the freeze", s.configMaps(), "a=4")
}

func TestTheCommandSaysWhatFreezesAndWindowsHoldBack(t *testing.T) {
	long(t)
	t.Parallel()
	f := newFleet(t)
	f.connect(f.simulate("a"))
	f.connect(f.simulate("b"))
	dir := t.TempDir()
	release := func(value string) {
		const file = `{apiVersion: towline.io/v1, kind: Distribution, metadata: {name: app},
  spec: {targets: {allClusters: true}, sources: [{path: %q}], rollout: {window: cluster, waves: [{size: 1}]}}}
---
{apiVersion: towline.io/v1, kind: Cluster, metadata: {name: a}}`
		objects := writeTemp(t, "objects.yaml", configMap("a", value))
		check(t, os.WriteFile(filepath.Join(dir, "app.yaml"), fmt.Appendf(nil, file, objects), 0o600))
	}
	release("1")
	f.towline("apply --wait -f " + dir)

	f.towline("create freeze count --cluster a --reason Counting")
	contains(t, f.towline("__complete apply --past-freeze c").Stdout, "count\n")
	contains(t, f.towline("describe cluster a -o json").Stdout, `"reason": "Counting"`)
	release("2")
	plan := f.try("", "diff", "-f", dir, "-o", "markdown").Stdout
	contains(t, plan, "changes of app wait for the freeze count on a")
	equal(t, "the number of warnings of it in:\n"+plan, strings.Count(plan, "wait for"), 1)
	contains(t, f.towline("apply --wait -f "+dir).Stderr, "has passed on 1 cluster", "has not reached 1 frozen cluster: a (the freeze count)")
	contains(t, f.towline("rollout status app --watch=false").Stderr, "a (the freeze count)")

	f.towline("create freeze all --all-clusters --reason Sales")
	release("3")
	held := f.try("", "apply", "--wait", "-f", dir, "-o", "json")
	equal(t, "the exit code after "+held.Stderr, held.Code, 1)
	contains(t, held.Stdout, `"outcome": "frozen"`, "only frozen clusters")
	contains(t, f.towline("apply --wait --past-freeze all,count -f "+dir).Stderr, "has passed on 2 clusters")
	contains(t, f.towline("rollout undo app --past-freeze all").Stderr, "wait for the freeze count on a")
	f.towline("delete freeze all")
	f.towline("delete freeze count")
	f.towline("rollout status app")

	contains(t, f.succeeds("", "set", "cluster", "a", "--window", "mon-wed 1:00-5:00").Stderr, "Mon-Wed 01:00-05:00", "go by UTC")
	contains(t, f.towline("describe cluster a").Stdout, "Mon-Wed 01:00-05:00", "Next window:")
	contains(t, f.towline("set cluster a --no-windows --now").Stderr, "nothing was waiting for a window")
	equal(t, "the number of windows", len(f.cluster("a").GetWindows()), 0)
	contains(t, f.towline("rollout restart app --wait").Stderr, "(a restart)", "has passed on 2 clusters")
}

func TestFreezingAClusterFromTheDashboard(t *testing.T) {
	long(t)
	t.Parallel()
	f := newFleet(t)
	f.connect(f.simulate("oslo"))
	b := f.dashboard()
	b.open("/fleet/oslo")
	b.click("#new-freeze")
	b.submit(typeInto("input[name=reason]", "Counting"+kb.Enter))
	b.shows("#freezes", "In force", "Counting")

	f.towline("create freeze peak --all-clusters --reason Sales --from 1d")
	b.shows("#freeze-peak", "Scheduled", "Sales")
	b.neverReloaded()

	b.click("#freeze-peak .button")
	b.click("#confirm")
	equal(t, "the page after the deletion", b.eval("location.pathname"), "/fleet/oslo")
	equal(t, "the number of freezes", b.count("#freezes tbody tr"), "1")
}

// freezeOnAnOlderHub checks that the hub drops nothing that it does not know, and that the rest works as before.
func (s *site) freezeOnAnOlderHub() {
	s.ship("app --wait", configMap("a", "1"))
	for _, command := range []string{
		"create freeze f --all-clusters --reason why", "get freezes", "describe freeze f", "delete freeze f",
		"rollout restart app", "rollout undo app --past-freeze f", "apply app -f - --past-freeze f" + s.here(),
		"set cluster site --window 01:00-05:00", "set cluster site --no-windows", "set cluster site --now",
		"create cluster other --window 01:00-05:00",
	} {
		s.refuses(configMap("a", "2"), command, "upgrade the hub")
	}
	contains(s.t, s.towline("describe cluster site").Stdout, "Healthy")
	contains(s.t, s.towline("describe distribution app").Stdout, "Healthy")
	equal(s.t, "the ConfigMaps", s.configMaps(), "a=1")
}

func TestAWaitSaysWhichClustersItHasLeftOut(t *testing.T) {
	long(t)
	t.Parallel()
	f := newFleet(t)
	for _, name := range []string{"canary", "frozen", "suspended"} {
		f.connect(f.simulate(name))
	}
	f.towline("label cluster canary ring=canary")
	f.apply("plain --all-clusters --wait", configMap("a", "1"))
	f.apply("gone --cluster frozen --wait", configMap("b", "1"))
	f.towline("create freeze count --cluster frozen --reason Counting")
	f.towline("set cluster suspended --mode suspended")

	withWaves := func(name, waves string) string {
		const file = `{apiVersion: towline.io/v1, kind: Distribution, metadata: {name: %s},
  spec: {targets: {allClusters: true}, sources: [{path: %q}], rollout: {waves: [{clusterSelector: ring=canary}%s]}}}`
		return writeTemp(t, "app.yaml", fmt.Sprintf(file, name, writeTemp(t, "objects.yaml", configMap(name, "1")), waves))
	}
	set := filepath.Dir(withWaves("waves", ", {size: 1}"))
	for _, args := range []string{
		"plain --all-clusters --wait -f " + writeTemp(t, "plain.yaml", configMap("a", "2")),
		"--wait -f " + set,
		"--wait -f " + set, // Unchanged, it is followed once as a rollout and once by its clusters.
	} {
		result := f.towline("apply -o json " + args)
		contains(t, strings.Join(strings.Fields(result.Stdout), ""),
			`"wait":{"frozen":["frozen"],"outcome":"succeeded","skipped":["suspended"]}`)
		equal(t, "the number of warnings in:\n"+result.Stderr, strings.Count(result.Stderr, "has not reached 1 frozen cluster"), 1)
	}
	gated := withWaves("gated", ", {name: stores, manual: true}")
	f.towline("set cluster suspended --mode active")
	contains(t, f.towline("apply --wait=gate -f "+gated).Stderr, "is at a gate", "frozen (the freeze count)")

	contains(t, f.towline("delete distribution gone --force --wait").Stderr, "frozen (the freeze count)")
	f.refuses("", "delete cluster frozen --purge --timeout 1ms", "the purge waits for the freeze count")
	contains(t, f.towline("upgrade agents --tag v2 --past-freeze count").Stderr, "is now at revision 2")
	contains(t, f.towline("rollout history towline-agent").Stdout, "let past the freeze count")
}

func TestTheCommandWarnsOfAFreezeOnSite(t *testing.T) {
	long(t)
	t.Parallel()
	f := newFleet(t)
	site := f.simulate("site")
	f.connect(site)
	f.connect(f.simulate("other"))
	f.apply("app --all-clusters --wait", configMap("a", "1"))
	site.SetFacts(&agentv1.Facts{SiteFreeze: &towlinev1.SiteFreeze{EndTime: timestamppb.New(time.Now().Add(time.Hour))}})
	f.awaitCluster("site", "a freeze on site", func(c *towlinev1.Cluster) bool { return c.GetStatus().GetSiteFreeze() != nil })

	const warning = "changes of app wait for a freeze on site at site;"
	contains(t, f.try(configMap("a", "2"), strings.Fields("diff app --all-clusters -f -")...).Stderr, warning)
	contains(t, f.apply("app --all-clusters", configMap("a", "2")).Stderr, warning)
	contains(t, f.towline("delete distribution app --dry-run").Stderr, warning)
	contains(t, f.try("", strings.Fields("delete cluster site --purge --timeout 1ms")...).Stderr, "the purge waits for a freeze on site")
	elsewhere := f.apply("elsewhere --cluster other", configMap("b", "1")).Stderr
	equal(t, "whether there is a warning in:\n"+elsewhere, strings.Contains(elsewhere, "warning"), false)
}

func TestASyncStoresWhatAFreezeHoldsBackAndAPersonLetsItPast(t *testing.T) {
	long(t)
	t.Parallel()
	s, r := newSite(t), newRepository(t)
	first := r.push(appFiles("a", s.ns, "1")...)
	follower := s.startSync("fleet", append(r.overHTTPS(), "--path=fleet")...)
	follower.await(first, "state=synced")
	s.holds("a=1")

	s.towline("create freeze peak --all-clusters --reason Sales")
	follower.await(r.push(appFiles("a", s.ns, "2")...), "state=synced")
	s.awaitDelivery("a", s.name, towlinev1.DeliveryState_DELIVERY_STATE_WAITING, "the freeze peak")
	equal(t, "the ConfigMaps under the freeze", s.configMaps(), "a=1")

	contains(t, s.towline("apply --past-freeze peak --wait -f "+filepath.Join(r.dir, "fleet", "a.yaml")).Stderr, "unchanged at revision 2")
	s.holds("a=2")
	follower.await(r.push(appFiles("a", s.ns, "3")...), "state=synced")
	s.awaitDelivery("a", s.name, towlinev1.DeliveryState_DELIVERY_STATE_WAITING, "the freeze peak")
}

func TestAWaitLeavesOutAClusterWhoseDependencyIsFrozen(t *testing.T) {
	long(t)
	t.Parallel()
	f := newFleet(t)
	f.connect(f.simulate("a"))
	f.connect(f.simulate("b"))
	release := func(value string) string {
		const file = `{apiVersion: towline.io/v1, kind: Distribution, metadata: {name: %s},
  spec: {targets: {allClusters: true}, sources: [{path: %q}], dependsOn: [%s]}}`
		db := fmt.Sprintf(file, "db", writeTemp(t, "db.yaml", configMap("db", value)), "")
		web := fmt.Sprintf(file, "web", writeTemp(t, "web.yaml", configMap("web", value)), "db")
		return f.towline("apply --wait -f " + writeTemp(t, "set.yaml", documents(db, web))).Stderr
	}
	release("1")
	f.towline("create freeze data --cluster a --distribution db --reason Migration")
	contains(t, release("2"), "web is healthy on 1 cluster", "web has not reached 1 frozen cluster: a (the freeze data)")
}
