package delivery_test

import (
	"crypto/rand"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// noise returns text that does not compress to under five eighths of its size.
func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

// enclosedBlobs counts the blobs that have come with orders since it was last called.
func enclosedBlobs(agent *hubtest.Agent) (count int) {
	for _, message := range agent.Received() {
		count += len(message.GetOrders().GetBlobs())
	}
	return count
}

func TestOnlyASmallChangeComesWithItsOrders(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		large := "{apiVersion: v1, kind: ConfigMap, metadata: {name: large}, data: {noise: N" + noise(100<<10) + "}}"
		apply := func(content string) {
			req := hubtest.Distribution("app", content)
			req.Manifests.Files = append(req.Manifests.Files, hubtest.Manifests(large).GetFiles()...)
			h.Apply(req)
		}
		apply("v1")
		hubtest.Equal(t, enclosedBlobs(agent), 0)
		hubtest.Equal(t, len(agent.Objects("app")), 2)

		apply("v2")
		hubtest.Equal(t, enclosedBlobs(agent), 2) // The index, and the object that has changed.
		hubtest.Equal(t, agent.Content("app"), "v2")
	})
}

func TestOneMessageEnclosesOnlySoMuch(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		h.Apply(hubtest.Distribution("one", noise(14<<10)))
		h.Apply(hubtest.Distribution("two", noise(14<<10)))
		agent.Connect()
		hubtest.Equal(t, enclosedBlobs(agent), 2) // The index and the object of one of them.
		hubtest.Equal(t, len(agent.Holdings()), 2)
	})
}

// fetchIndex asks for the index of some content under a distribution's name, and for more digests.
func fetchIndex(agent *hubtest.Agent, distribution string, content []byte, more ...[]byte) error {
	digests := append([][]byte{content}, more...)
	_, err := agent.Fetch(&agentv1.FetchContentRequest{Distribution: distribution, Content: content, Digests: digests})
	return err
}

func TestAnAgentFetchesOnlyWhatItIsAssigned(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a, b := h.Join("a", "env=prod"), h.Join("b", "env=test")
		h.Apply(targeting("app", "env=prod"))
		h.Apply(targeting("other", "env=test"))
		own, others := a.Holding("app").GetContent(), b.Holding("other").GetContent()
		hubtest.Check(t, fetchIndex(a, "app", own))
		for what, err := range map[string]error{
			"another cluster's distribution": fetchIndex(a, "other", others),
			"another's content":              fetchIndex(a, "app", others),
			"another's blob":                 fetchIndex(a, "app", own, others),
			"a blob twice":                   fetchIndex(a, "app", own, own),
			"no content":                     fetchIndex(a, "app", nil),
		} {
			t.Log(what)
			hubtest.Refused(t, err, codes.PermissionDenied, "not assigned")
		}

		h.Apply(hubtest.Distribution("app", "v2"))
		hubtest.Refused(t, fetchIndex(a, "app", own), codes.PermissionDenied)
	})
}

func TestOnlyAnActiveConnectedClusterFetches(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(hubtest.Distribution("app", "v1"))
		content := agent.Holding("app").GetContent()

		h.Change("a", &towlinev1.ClusterChange{Mode: towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED})
		hubtest.Refused(t, fetchIndex(agent, "app", content), codes.PermissionDenied)
		h.Change("a", &towlinev1.ClusterChange{Mode: towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE})
		hubtest.Check(t, fetchIndex(agent, "app", content))

		agent.Disconnect()
		hubtest.Refused(t, fetchIndex(agent, "app", content), codes.PermissionDenied)

		agent.SetHolding(&agentv1.Holding{Distribution: "app", Stamp: &agentv1.Stamp{Epoch: 7, Counter: 1000}})
		agent.Connect()
		hubtest.Equal(t, h.Delivery("app", "a").GetState(), hubtest.Held)
		hubtest.Refused(t, fetchIndex(agent, "app", content), codes.PermissionDenied)

		_, err := h.DeleteCluster(t.Context(), &towlinev1.DeleteClusterRequest{Name: "a"})
		hubtest.Check(t, err)
		hubtest.Refused(t, fetchIndex(agent, "app", content), codes.Unauthenticated)
	})
}

func TestAClusterFetchesNothingBeforeItsWave(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		canary, later := h.Join("canary", "ring=canary"), h.Join("later")
		req := hubtest.Distribution("app", "v1")
		req.Spec.Rollout = &towlinev1.RolloutSpec{Waves: []*towlinev1.Wave{{ClusterSelector: "ring=canary"}, {Manual: true}}}
		h.Apply(req)
		content := canary.Holding("app").GetContent()
		hubtest.Check(t, fetchIndex(canary, "app", content))
		hubtest.Refused(t, fetchIndex(later, "app", content), codes.PermissionDenied)
	})
}
