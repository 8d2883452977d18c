package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"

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
	// frozen is the cluster that has freezes and windows.
	frozen = 9
)

var towns = []string{"oslo", "bergen", "lund", "turku", "aarhus", "umea", "tartu"}

func clusterName(i int) string { return fmt.Sprintf("%s-%03d", towns[i%len(towns)], i/len(towns)+1) }

// script runs commands until one fails, and skips those after it.
type script struct {
	ctx context.Context
	hub *bed.Hub
	err error
}

func (s *script) towline(stdin, command string) string {
	if s.err != nil {
		return ""
	}
	result := bed.Run(s.hub.CLI(s.ctx, strings.Fields(command)...), stdin)
	s.err = result.Err()
	return strings.TrimSpace(result.Stdout)
}

// until repeats a command until its output has some text.
func (s *script) until(command, want string) {
	err := bed.Poll(s.ctx, func() error {
		if got := s.towline("", command); s.err == nil && !strings.Contains(got, want) {
			return fmt.Errorf("towline %s does not say %q", command, want)
		}
		return nil
	})
	if err != nil {
		s.err = err
	}
}

func workload(name, image string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: "registry.example.com/%[2]s"}]}}}}`, name, image)
}

// inWaves is a distribution file, with places for its name, the path of its objects and its rollout.
const inWaves = `{apiVersion: towline.io/v1, kind: Distribution, metadata: {name: %[1]s},
  spec: {targets: {allClusters: true}, namespace: %[1]s, sources: [{path: %[2]q}], rollout: {%[3]s}}}`

func (s *script) release(name, version, rollout string) {
	objects := filepath.Join(s.hub.DataDir, name+".yaml")
	if s.err == nil {
		s.err = os.WriteFile(objects, []byte(workload(name, name+":"+version)), 0o600)
	}
	s.towline(fmt.Sprintf(inWaves, name, objects, rollout), "apply -f - --note="+version)
}

// setUpFleet makes a fleet that is in the middle of a rollout. Its agents run until ctx ends.
func setUpFleet(ctx context.Context, hub *bed.Hub, size int) error {
	s := &script{ctx: ctx, hub: hub}
	for _, name := range []string{"ingress", "monitoring", "tills", "shop"} {
		s.towline(workload(name, name+":1.4.0"), "apply "+name+" -f - --all-clusters -n "+name)
	}
	staging := s.towline("", fmt.Sprintf("create token --uses %d --label env=staging,size=small", size))
	prod := s.towline("", fmt.Sprintf("create token --uses %d --label env=prod,size=large", size))
	agents := make([]sim.Agent, size)
	for i := range agents {
		if s.err != nil {
			return s.err
		}
		token := prod
		if i%troubleEvery < 6 {
			token = staging
		}
		agents[i] = simulate(i, hub.Address, token).Start(ctx)
		if i%200 == 199 || i == size-1 { // That is how fast a hub enrols.
			withoutAPI := (i + troubleEvery - apiDown) / troubleEvery
			s.until("get distribution shop", fmt.Sprint(" ", i+1-withoutAPI, " healthy"))
		}
	}
	sim.New("visby-001", hub.Address, s.towline("", "create token --require-approval")).Start(ctx)
	for i, agent := range agents {
		if i == offline || i > troubleEvery && i%53 == 7 {
			agent.Stop()
		}
	}
	s.towline("", "set cluster "+clusterName(8)+" --mode suspended")
	s.towline("", "set cluster "+clusterName(failing)+" --time-zone Europe/Oslo --value tills=4")
	s.release("monitoring", "1.6.0", "waves: [{name: prod, manual: true}]")
	s.release("tills", "1.5.0", "timeout: 5s, onFailure: rollback, waves: [{name: staging, clusterSelector: env=staging}]")
	s.until("rollout history tills", "rolled back")
	s.release("shop", "1.5.0", "soak: 10m, waves: [{name: staging, clusterSelector: env=staging}, {name: canary, size: 10%, manual: true}]")
	s.until("get distribution shop", "failed")
	s.until("rollout history shop", "Forbidden")
	s.freeze()
	return s.err
}

// freeze gives one cluster windows and freezes, and has a restart wait for them.
func (s *script) freeze() {
	cluster := clusterName(frozen)
	s.towline("", "set cluster "+cluster+" --time-zone Europe/Oslo --window Mon-Sat,23:00-05:00 --window Sun,00:00-24:00")
	s.towline("", "create freeze stocktake --cluster "+cluster+" --reason Stocktaking --until 4h")
	s.towline("", "create freeze peak --cluster-selector env=prod --reason Sales --from 3d --until 7d")
	s.towline("", "create freeze old-proxy --cluster "+clusterName(frozen+1)+" --distribution ingress --revision 1 --reason Compatibility")
	s.towline("", "rollout restart ingress")
}

func simulate(i int, hub, token string) *sim.Cluster {
	c := sim.New(clusterName(i), hub, token)
	trouble := i % troubleEvery
	c.NodeCount = 1 + i%3
	nodes := int64(c.NodeCount)
	capacity := &towlinev1.Resources{CpuMillis: 4000 * nodes, MemoryBytes: nodes * 16 << 30, Pods: 110 * nodes}
	facts := &agentv1.Facts{
		KubernetesVersion: []string{"v1.34.3", "v1.34.3", "v1.35.0", "v1.34.3", "v1.33.7"}[i%5],
		Vendor:            "k3s",
		ApiEndpoint:       "https://127.0.0.1:6443",
		ClusterId:         uuid.NewString(),
		NodeCount:         int32(nodes),
		ReadyNodeCount:    int32(nodes),
		Capacity:          capacity,
		Allocatable:       capacity,
		WorkerAllocatable: capacity,
	}
	if trouble == apiDown {
		facts.ApiError = "dial tcp 127.0.0.1:6443: connection refused"
	}
	if i == frozen {
		facts.SiteFreeze = &towlinev1.SiteFreeze{EndTime: timestamppb.New(time.Now().Add(time.Hour)), Reason: "New tills"}
	}
	c.SetFacts(facts)
	c.Took = func(_ *agentv1.Assignment, objects string) { c.Outcome = outcome(trouble, objects) }
	return c
}

// outcome is what a cluster with some trouble reports of its objects. Only version 1.5.0 goes wrong.
func outcome(trouble int, objects string) *agentv1.HoldingStatus {
	status := &agentv1.HoldingStatus{Applied: true, Objects: &towlinev1.ObjectCounts{Total: 1, Applied: 1}}
	newRelease := strings.Contains(objects, ":1.5.0")
	switch {
	case newRelease && trouble == failing:
		status.State = towlinev1.DeliveryState_DELIVERY_STATE_FAILED
		status.Applied = false
		status.Reason = "Forbidden"
		status.Message = `Deployment web: admission webhook "images.example.com" denied the request: the image is not signed`
	case newRelease && trouble == stalled:
		status.State = towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING
		status.Reason = "ImagePullBackOff"
		status.Message = "Deployment web: pod web-6c9f7d-x2k4p: ImagePullBackOff"
	default:
		status.State = towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY
		status.Objects.Healthy = 1
	}
	return status
}
