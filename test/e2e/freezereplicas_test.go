package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func TestAFreezeOfOneReplicaHoldsAtOnceOnAnother(t *testing.T) {
	long(t)
	t.Parallel()
	replicas := newReplicas(t, 2, newDatabase(t), "--lease=1m")
	one, other := replicas[0], replicas[1]
	cluster := other.simulate("a")
	other.connect(cluster)
	other.apply("app --all-clusters --wait", configMap("a", "0"))

	for i := range 5 {
		one.towline("create freeze peak --all-clusters --reason Sales")
		contains(t, other.apply("app --all-clusters", configMap("a", fmt.Sprint(i+1))).Stderr, "peak on 1 cluster")
		other.awaitDelivery("app", "a", waiting, "the freeze peak")
		contains(t, cluster.Contents()["app"], fmt.Sprintf(`"%d"`, i))

		one.towline("delete freeze peak")
		other.towline("wait distribution app")
		contains(t, cluster.Contents()["app"], fmt.Sprintf(`"%d"`, i+1))
	}
}

func TestFreezesStartAndEndOnceAcrossAFailover(t *testing.T) {
	long(t)
	t.Parallel()
	replicas := newReplicas(t, 2, newDatabase(t), "--lease=10s", "--heartbeat=5s")
	if replicas[0].awaitReplicas(2, 0)[0].GetAddress() != replicas[0].hub.Address {
		slices.Reverse(replicas)
	}
	oldest, other := replicas[0], replicas[1]
	cluster := other.simulate("a")
	other.connect(cluster)
	other.apply("app --all-clusters --wait", configMap("a", "1"))
	in := func(wait time.Duration) string { return time.Now().Add(wait).UTC().Format(time.RFC3339) }
	awaitEvent := func(reason string) {
		eventually(t, "one event "+reason, func() (int, bool) { n := other.events(reason); return n, n == 1 })
	}

	// The oldest replica ends a freeze that the other has made.
	other.towline("create freeze brief --all-clusters --reason Sales --until " + in(5*time.Second))
	awaitEvent("FreezeEnded")

	// The next one starts while the dead replica still has its lease.
	oldest.hub.Kill()
	other.towline("create freeze peak --all-clusters --reason Sales --from " + in(5*time.Second))
	eventually(t, "the start", func() (*towlinev1.Freeze, bool) {
		freeze, _ := other.api.Freezes.GetFreeze(t.Context(), &towlinev1.GetFreezeRequest{Name: "peak"})
		return freeze, freeze.GetState() == towlinev1.FreezeState_FREEZE_STATE_ACTIVE
	})
	contains(t, other.apply("app --all-clusters", configMap("a", "2")).Stderr, "peak on 1 cluster")
	other.awaitReplicas(1, 1)
	other.towline("create freeze last --all-clusters --reason Sales --until " + in(5*time.Second))
	contains(t, cluster.Contents()["app"], `"1"`)
	other.towline("delete freeze peak")
	other.towline("wait distribution app")
	contains(t, cluster.Contents()["app"], `"2"`)
	equal(t, "the number of ends", other.events("FreezeEnded"), 2)
}

// freezeAndPinAnOlderAgent checks that an agent which knows nothing of freezes is kept on what it has, and still repairs it.
func (s *site) freezeAndPinAnOlderAgent() {
	const spec = "substitute: true\nrollout: {window: cluster}"
	tills := configMap("tills", "${cluster.values.tills}")
	breakAndAwait := func(want string) {
		s.kubectl("", "delete", "configmap", "a")
		s.awaitConfigMaps(want)
	}
	s.towline("set cluster site --value tills=1" + windowIn(-time.Hour))
	s.shipFile("app", spec, configMap("a", "1"), tills)

	// The agent already waits with a new value when the freeze comes.
	s.towline("set cluster site --value tills=2" + windowIn(5*time.Hour))
	s.awaitDelivery("app", s.name, waiting, "its window opens on")
	s.towline("create freeze peak --all-clusters --reason Sales")
	s.towline("set cluster site" + windowIn(-time.Hour))
	s.towline("apply -f " + s.file("app", spec, configMap("a", "2"), tills))
	s.awaitDelivery("app", s.name, waiting, "the freeze peak")
	breakAndAwait("a=1 tills=1")
	s.goOffline()
	s.comeBack()
	breakAndAwait("a=1 tills=1")
	s.towline("delete freeze peak")
	s.awaitConfigMaps("a=2 tills=2")

	s.towline("create freeze old --cluster site --distribution app --revision 1 --reason Scanners")
	s.awaitConfigMaps("a=1 tills=2")
	s.towline("apply -f " + s.file("app", spec, configMap("a", "3"), tills))
	breakAndAwait("a=1 tills=2")
	s.towline("delete freeze old")
	s.awaitConfigMaps("a=3 tills=2")
	s.towline("wait distribution app")

	s.towline("create freeze peak --all-clusters --reason Sales")
	s.towline("delete distribution app")
	breakAndAwait("a=3 tills=2")
	s.towline("delete freeze peak")
	s.awaitConfigMaps("")
}
