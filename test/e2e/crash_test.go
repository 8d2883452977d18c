package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
)

func TestKillingHubOrAgentRewritesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"), deployment("web", "web:1"), job("migrate", "migrate:1"))
	eventually(t, "the Job to be cleaned up", func() (string, bool) { return "the Job", s.uid("job/migrate") == "" })
	healthySince := func() time.Time { return s.awaitDelivery("app", s.name, healthy, "").GetLastTransitionTime().AsTime() }
	connectedSince := func() time.Time {
		return s.awaitCondition(s.name, condition.Connected, condition.True).GetLastTransitionTime().AsTime()
	}
	before := s.writes()
	since := healthySince()
	connected := connectedSince()

	s.restart()
	equal(t, "the time of connection", connectedSince(), connected)
	equal(t, "the number of Disconnected events", s.events("Disconnected"), 0)
	s.goOffline()
	s.comeBack()
	// Once the agent can list the objects, it has been over all of them.
	eventually(t, "the agent to list its objects", func() (int, bool) {
		objects := all(t, s.api.ListObjects(t.Context(), &towlinev1.ListObjectsRequest{Distribution: "app", Cluster: s.name}))
		return len(objects), len(objects) == 3
	})
	equal(t, "the time since when it is healthy", healthySince(), since)

	s.ship("app --wait", configMap("a", "2"), deployment("web", "web:1"), job("migrate", "migrate:1"))
	if diff := cmp.Diff(append(before, "patch configmaps "+s.ns+"/a"), s.writes()); diff != "" {
		t.Errorf("the agent's writes (-want +got):\n%s", diff)
	}
}

func TestAcknowledgedWritesSurviveKill(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	var (
		writers      sync.WaitGroup
		acknowledged = make(chan string, 1<<16)
	)
	for writer := range 4 {
		writers.Go(func() {
			for i := range 10_000 {
				name := fmt.Sprintf("c%d-%d", writer, i)
				request := &towlinev1.CreateClusterRequest{Cluster: &towlinev1.Cluster{Name: name}}
				if _, err := f.api.Clusters.CreateCluster(t.Context(), request); err != nil {
					return
				}
				acknowledged <- name
			}
		})
	}
	eventually(t, "writes", func() (int, bool) { return len(acknowledged), len(acknowledged) > 150 })
	f.hub.Kill()
	writers.Wait()
	close(acknowledged)

	f.resume()
	stored := all(t, f.api.ListClusters(t.Context(), nil))
	for name := range acknowledged {
		if !slices.ContainsFunc(stored, func(c *towlinev1.Cluster) bool { return c.GetName() == name }) {
			t.Errorf("the cluster %s was acknowledged, and is lost", name)
		}
	}
}

func TestOfflineAgentCatchesUp(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range []string{"updated", "deleted", "retargeted", "forced", "orphaned"} {
		s.ship(name, configMap(name, "1"), configMap(name+"-old", "1"))
	}
	s.awaitCondition(s.name, condition.Synced, condition.True)
	s.goOffline()

	s.ship("updated", configMap("updated", "2"))
	s.ship("updated", configMap("updated", "3"))
	s.towline("delete distribution deleted")
	s.apply("retargeted --cluster elsewhere --max-removals 1 -n "+s.ns, configMap("retargeted", "1"))
	s.towline("delete distribution retargeted")
	contains(t, s.towline("delete distribution forced --force --wait").Stderr, "left on site")
	s.towline("delete distribution orphaned --force")
	s.towline("delete distribution orphaned --orphan")
	s.ship("orphaned", configMap("successor", "1"))
	s.ship("never", configMap("never", "1"))
	contains(t, s.towline("delete distribution never").Stderr, "never deleted")

	d := s.awaitDelivery("updated", s.name, waiting, "not connected")
	if !d.GetOffline() || d.GetRevision() != 3 || d.GetAppliedRevision() != 1 {
		t.Errorf("the delivery is %v, want revision 3 waiting offline, with 1 applied", d)
	}
	s.refuses("", "wait distribution updated --timeout 1s", "timed out", "site (offline)")
	s.refuses("", "wait distribution deleted --for deleted --timeout 1s", "site (offline)", "--force")
	s.refuses(configMap("a", "1"), "apply deleted -f - --all-clusters", "being deleted")
	s.refuses("", "get objects --distribution updated --cluster site", "not connected")

	s.restart()
	s.comeBack()
	s.awaitCondition(s.name, condition.Synced, condition.True)
	equal(t, "the ConfigMaps", s.configMaps(), "orphaned=1 orphaned-old=1 successor=1 updated=3")
	equal(t, "the distributions", s.towline("get distributions -o name").Stdout, "orphaned\nupdated\n")
}

func TestAgentKilledInTheMiddleLeavesNoOrphans(t *testing.T) {
	t.Parallel()
	checkKillInTheMiddle(t, 400)
}

func TestAgentKilledInTheMiddleOfALargeRevisionLeavesNoOrphans(t *testing.T) {
	long(t)
	t.Parallel()
	checkKillInTheMiddle(t, 1500)
}

func checkKillInTheMiddle(t *testing.T, count int) {
	s := newSite(t)
	var objects []string
	for i := range count {
		objects = append(objects, configMap(fmt.Sprint("c", i), "1"))
	}
	killed := s.killAgentAt("c20")
	s.ship("app", objects...)
	check(t, <-killed)
	s.awaitCondition(s.name, condition.Connected, condition.False)
	if len(s.writes()) >= len(objects) {
		t.Fatal("the agent was done before it was killed")
	}
	s.ship("app", configMap("last", "1"))
	s.comeBack()
	s.towline("wait distribution app")
	equal(t, "the ConfigMaps", s.configMaps(), "last=1")
}

// killAgentAt kills the agent as soon as it has made some ConfigMap. Polling would let it get much further.
func (s *site) killAgentAt(name string) <-chan error {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	s.t.Cleanup(cancel)
	configMaps := typedcorev1.NewForConfigOrDie(s.member.Config).ConfigMaps(s.ns)
	made, err := configMaps.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0"})
	check(s.t, err)
	killed := make(chan error, 1)
	go func() {
		defer made.Stop()
		if event := <-made.ResultChan(); event.Type != watch.Added {
			killed <- fmt.Errorf("the watch for the ConfigMap %s has ended with %v", name, event)
			return
		}
		s.agent.Kill()
		killed <- nil
	}()
	return killed
}

func TestTheClustersAPIGoesDown(t *testing.T) {
	t.Parallel()
	s := newFleet(t).install(ownMember(t, 0), "site")
	s.agent = s.startAgent("--lease-duration=9s")
	s.towline("wait cluster site --for ready")
	s.ship("app --wait", configMap("a", "1"))

	s.member.KillAPI()
	// The request that finds out is refused, reset or cut short, by where the kill catches it.
	contains(t, s.awaitCondition(s.name, condition.Ready, condition.False).GetMessage(), s.member.Config.Host)
	s.refuses("", "wait distribution app --timeout 1s", "site is NotReady (was healthy)")
	contains(t, s.towline("get distributions").Stdout, "1 not ready")
	s.ship("app", configMap("a", "2"))
	s.awaitDelivery("app", s.name, applying, "cannot renew its Lease")
	cluster := s.cluster(s.name)
	status := cluster.GetStatus()
	if condition.Of(cluster, condition.Connected) != condition.True || !status.GetStale() || status.GetKubernetesVersion() == "" {
		t.Errorf("the status is %v, want it connected, with its facts kept and marked stale", status)
	}

	check(t, s.member.ResumeAPI(t.Context()))
	s.towline("wait cluster site --for ready")
	s.towline("wait distribution app")
	equal(t, "the ConfigMaps", s.configMaps(), "a=2")
	equal(t, "the number of Disconnected events", s.events("Disconnected"), 0)
}

func TestAgentWorksAloneAfterARestart(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"))
	equal(t, "the hub's exit code", s.hub.Stop(), 0)
	s.agent.Kill()
	s.kubectl("", "delete", "configmap/a")
	check(t, s.agent.Start())
	eventually(t, "the ConfigMap to be made again", func() (string, bool) { return s.configMaps(), s.configMaps() == "a=1" })
}

func TestAnotherHubDeletesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range []string{"a", "b", "c"} {
		s.ship(name+" --wait", configMap(name, "1"))
	}
	before := s.writes()
	uid := s.uid("configmap/a")
	s.agent.Stop()

	s.fleet = newFleet(t)
	s.reinstall(s.fleet, s.name)
	s.agent = s.startAgent()
	for _, name := range []string{"a", "b", "c"} {
		s.awaitDelivery(name, s.name, held, "the hub has not assigned it")
	}
	equal(t, "the number of writes", len(s.writes()), len(before))

	s.ship("a --wait", configMap("a", "2"))
	s.towline("delete distribution b --wait")
	equal(t, "the ConfigMaps", s.configMaps(), "a=2 c=1")
	equal(t, "the UID", s.uid("configmap/a"), uid)
}

func TestAnOlderDatabaseChangesNoWorkload(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("updated --wait", configMap("updated", "1"))
	s.ship("deleted --wait", configMap("deleted", "1"))
	s.ship("same --wait", configMap("same", "1"))
	goBack := s.copyDatabase()

	// A deletion alone leaves no holding for the hub to know the agent is ahead by.
	s.towline("delete distribution deleted --wait")
	s.goOffline()
	goBack()
	s.comeBack()
	s.awaitDelivery("deleted", s.name, held, "no longer holds this")

	s.ship("updated --wait", configMap("updated", "2"), configMap("more", "1"))
	s.ship("added --wait", configMap("added", "1"))
	before := s.writes()
	goBack()
	for _, name := range []string{"updated", "added", "deleted"} {
		s.awaitDelivery(name, s.name, held, "")
	}
	s.towline("wait distribution same")
	equal(t, "the number of writes", len(s.writes()), len(before))

	s.ship("updated --wait", configMap("updated", "1"))
	s.ship("deleted --wait", configMap("deleted", "1"))
	s.towline("delete distribution added --wait")
	equal(t, "the ConfigMaps", s.configMaps(), "deleted=1 same=1 updated=1")
}
