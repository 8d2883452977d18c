package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

// The troubles. Cluster number i has trouble i, and so does one in every few hundred after it.
const (
	failing = iota + 1
	offline
	stalled
	apiDown
	troubleEvery = 211
)

var towns = []string{"oslo", "bergen", "lund", "turku", "aarhus", "umea", "tartu"}

func clusterName(i int) string { return fmt.Sprintf("%s-%03d", towns[i%len(towns)], i/len(towns)+1) }

// stager runs commands until one fails.
type stager struct {
	ctx context.Context
	hub *bed.Hub
	err error
}

func (s *stager) towline(stdin, command string) string {
	if s.err != nil {
		return ""
	}
	result := bed.Run(s.hub.CLI(s.ctx, strings.Fields(command)...), stdin)
	s.err = result.Err()
	return strings.TrimSpace(result.Stdout)
}

func (s *stager) until(command, want string) {
	s.err = cmp.Or(s.err, bed.Poll(s.ctx, func() error {
		if got := s.towline("", command); s.err == nil && !strings.Contains(got, want) {
			return fmt.Errorf("towline %s does not say %q", command, want)
		}
		return nil
	}), s.err)
}

func workload(name, image string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: "registry.example.com/%[2]s"}]}}}}`, name, image)
}

// stage makes a fleet that is in the middle of a rollout. Its agents run until ctx ends.
func stage(ctx context.Context, hub *bed.Hub, size int) error {
	s := &stager{ctx: ctx, hub: hub}
	for _, name := range []string{"ingress", "monitoring", "shop"} {
		s.towline(workload(name, name+":1.4.0"), "apply "+name+" -f - --all-clusters -n "+name)
	}
	tokens := map[bool]string{}
	for staging, labels := range map[bool]string{true: "env=staging,size=small", false: "env=prod,size=large"} {
		tokens[staging] = s.towline("", fmt.Sprintf("create token --uses %d --label %s", size, labels))
	}
	agents := make([]sim.Agent, size)
	for i := 0; i < size && s.err == nil; i++ {
		agents[i] = simulate(i, hub.Address, tokens[i%troubleEvery < 6]).Start(ctx)
		if i%200 == 199 || i == size-1 { // That is how fast a hub enrols.
			s.until("get distribution shop", fmt.Sprint(" ", i+1-(i+troubleEvery-apiDown)/troubleEvery, " healthy"))
		}
	}
	sim.New("visby-001", hub.Address, s.towline("", "create token --require-approval")).Start(ctx)
	for i := 0; i < size && s.err == nil; i++ {
		if i == offline || i > troubleEvery && i%53 == 7 {
			agents[i].Stop()
		}
	}
	s.towline("", "set cluster "+clusterName(8)+" --mode suspended")
	s.towline("", "set cluster "+clusterName(failing)+" --time-zone Europe/Oslo --value tills=4")
	objects := filepath.Join(hub.DataDir, "shop.yaml")
	s.err = cmp.Or(s.err, os.WriteFile(objects, []byte(workload("shop", "shop:1.5.0")), 0o600))
	s.towline(fmt.Sprintf(`{apiVersion: towline.io/v1, kind: Distribution, metadata: {name: shop}, spec: {targets: {allClusters: true}, namespace: shop, sources: [{path: %q}],
  rollout: {soak: 10m, waves: [{name: staging, clusterSelector: env=staging}, {name: canary, size: 10%%, manual: true}]}}}`, objects), "apply -f - --note=1.5.0")
	s.until("get distribution shop", "failed")
	s.until("rollout status shop --watch=false", "soaking")
	return s.err
}

func simulate(i int, hub, token string) *sim.Cluster {
	c, trouble := sim.New(clusterName(i), hub, token), i%troubleEvery
	c.NodeCount = 1 + i%3
	nodes := int64(c.NodeCount)
	capacity := &towlinev1.Resources{CpuMillis: 4000 * nodes, MemoryBytes: nodes * 16 << 30, Pods: 110 * nodes}
	facts := &agentv1.Facts{
		KubernetesVersion: []string{"v1.34.3", "v1.34.3", "v1.35.0", "v1.34.3", "v1.33.7"}[i%5], Vendor: "k3s", ApiEndpoint: "https://127.0.0.1:6443",
		ClusterId: uuid.NewString(), NodeCount: int32(nodes), ReadyNodeCount: int32(nodes), Capacity: capacity, Allocatable: capacity, WorkerAllocatable: capacity,
	}
	if trouble == apiDown {
		facts.ApiError = "dial tcp 127.0.0.1:6443: connection refused"
	}
	c.SetFacts(facts)
	c.Took = func(_ *agentv1.Assignment, objects string) {
		c.Outcome = &agentv1.HoldingStatus{State: towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, Applied: true, Objects: &towlinev1.ObjectCounts{Total: 1, Applied: 1, Healthy: 1}}
		switch o := c.Outcome; {
		case !strings.Contains(objects, "shop:1.5.0"):
		case trouble == failing:
			o.State, o.Reason, o.Objects.Healthy = towlinev1.DeliveryState_DELIVERY_STATE_FAILED, "Forbidden", 0
			o.Message = `Deployment shop/shop: admission webhook "images.example.com" denied the request: the image is not signed`
		case trouble == stalled:
			o.State, o.Reason, o.Objects.Healthy = towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING, "ImagePullBackOff", 0
			o.Message = "Deployment shop/shop: pod shop-6c9f7d-x2k4p: ImagePullBackOff"
		}
	}
	return c
}
