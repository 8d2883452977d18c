package e2e

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

// nodeWithImages returns a node that lists 20 images, which are most of a real node's size.
func nodeWithImages(name string, digest int) *corev1.Node {
	node := bed.NewNode(name)
	for i := range 20 {
		image := fmt.Sprintf("registry.example.com/image-%d@sha256:%064d", i, digest)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{image}})
	}
	return node
}

func TestALargeClusterFitsTheAgentsMemoryLimit(t *testing.T) {
	long(t)
	t.Parallel()
	member := ownMemberIn(t, plainBed, 0)
	var group errgroup.Group
	group.SetLimit(16)
	core := member.Client.CoreV1()
	filler := map[string][]byte{"value": make([]byte, 2<<10)}
	for i := range 15_000 {
		group.Go(func() error {
			name := fmt.Sprint("n", i)
			if i%3 == 0 {
				_, err := core.Nodes().Create(t.Context(), nodeWithImages(name, i), metav1.CreateOptions{})
				return err
			}
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: filler}
			_, err := core.Secrets("default").Create(t.Context(), secret, metav1.CreateOptions{})
			return err
		})
	}
	check(t, group.Wait())
	s := newFleetIn(t, plainBed, "--heartbeat=15s").join(member, "site")
	s.ship("app --wait", opaque, configMap("a", "1"))
	eventually(t, "the hub to have every node", func() (int, bool) {
		nodes := len(all(t, s.api.ListNodes(t.Context(), &towlinev1.ListNodesRequest{Cluster: "site", PageSize: 1000})))
		return nodes, nodes == 5000
	})
	limit := resource.MustParse(s.field("deployment/towline-agent -n "+s.home, "..limits.memory"))
	peak, err := s.agent.Memory("VmHWM")
	check(t, err)
	t.Logf("the agent's peak was %.0f MiB", peak)
	if peak*(1<<20) > float64(limit.Value()) {
		t.Errorf("that is over its limit of %s", &limit)
	}
}

func TestManyLongFailuresStaySmall(t *testing.T) {
	long(t)
	t.Parallel()
	const clusters, objects = 500, 131
	f := newFleetIn(t, plainBed, "--heartbeat=15s", "--log-level=warn", "--anonymous-rate=1000")
	// One real agent shows what it reports, and the simulated ones say all that they could.
	s := f.join(ownMemberIn(t, plainBed, 0), "real")
	failure := &agentv1.HoldingStatus{
		State:   failed,
		Message: strings.Repeat("long ", 1000),
		Objects: &towlinev1.ObjectCounts{Total: objects, Failed: objects},
	}
	var manifests []string
	invalidKey := strings.Repeat("!", 900)
	for i := range objects {
		manifests = append(manifests, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: c%d}, data: {%q: x}}", i, invalidKey))
		failure.Problems = append(failure.Problems, &towlinev1.ObjectStatus{Name: fmt.Sprint("c", i), Message: failure.GetMessage()})
	}
	f.apply("app --all-clusters -n "+s.ns, manifests...)
	token := f.token(fmt.Sprint("--uses ", clusters))
	for i := range clusters - 1 {
		cluster := sim.New(fmt.Sprint("c", i), f.hub.Address, token)
		cluster.Outcome = failure
		t.Cleanup(cluster.Start(t.Context()).Stop)
	}
	eventually(t, "all to have failed", func() (string, bool) {
		status := f.towline("get distribution app").Stdout
		return status, strings.Contains(status, " 500 failed\n")
	})
	deliveries := all(t, f.api.ListDeliveries(t.Context(), &towlinev1.ListDeliveriesRequest{PageSize: 1000}))
	equal(t, "the number of deliveries", len(deliveries), clusters)
	for _, d := range deliveries {
		if size := proto.Size(d); size > 4<<10 || d.GetObjects().GetFailed() != objects {
			t.Fatalf("the delivery on %s has %d bytes, and counts %v", d.GetCluster(), size, d.GetObjects())
		}
	}
	listed := all(t, f.api.ListObjects(t.Context(), &towlinev1.ListObjectsRequest{Distribution: "app", Cluster: "real"}))
	equal(t, "the number of objects listed", len(listed), objects)
	f.hub.Kill()
}
