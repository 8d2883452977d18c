package rollouts_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// BenchmarkReport stores one agent's status in fleets of two sizes, each in mid-rollout and with the
// driver running. The time for one report must not grow with the fleet.
func BenchmarkReport(b *testing.B) {
	for _, size := range []int{1000, 100_000} {
		f := fleetInMidRollout(b, size)
		ctx, stop := context.WithCancel(b.Context())
		var driver sync.WaitGroup
		driver.Go(func() { f.rollouts.Run(ctx, hclog.NewNullLogger()) })
		b.Run(fmt.Sprint(size, " clusters"), f.benchmarkReport)
		stop()
		driver.Wait()
		hubtest.Check(b, f.dir.Close())
	}
}

// largeFleet has connected clusters that have all been given a revision. It has no links, so it can be of any size.
type largeFleet struct {
	dir      *datadir.Dir
	delivery *delivery.Service
	rollouts *rollouts.Service
}

func (f largeFleet) benchmarkReport(b *testing.B) {
	assignment := func() *plan.Assignment {
		a, err := f.dir.DB.Store.Assignment(b.Context(), store.Pair{Distribution: "app", Cluster: "c0"})
		hubtest.Check(b, err)
		return a
	}
	link := agents.Link{Agent: agentOf("c0"), Generation: 1}
	stamp := assignment().Order.GetStamp()
	states := []towlinev1.DeliveryState{towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING, towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY}
	for i := 0; b.Loop(); i++ {
		holding := &agentv1.Holding{Distribution: "app", Stamp: stamp, Status: &agentv1.HoldingStatus{State: states[i%2]}}
		hubtest.Check(b, f.delivery.ReportHolding(b.Context(), link, holding))
	}
	if !slices.Contains(states, assignment().Delivery.GetState()) {
		b.Fatal("the reports were not stored")
	}
}

func agentOf(name string) agents.Agent {
	return agents.Agent{Cluster: name, Certificate: &x509.Certificate{RawSubjectPublicKeyInfo: []byte(name)}}
}

func fleetInMidRollout(b *testing.B, size int) largeFleet {
	ctx := b.Context()
	dir, err := datadir.Open(ctx, datadir.Location{DataDir: b.TempDir()}, "localhost:7443", hclog.NewNullLogger())
	hubtest.Check(b, err)
	hubtest.Check(b, dir.DB.Update(ctx, func(tx *txn.Tx) error { return addConnectedClusters(ctx, tx, size) }))

	contents := content.New(dir.DB, dir.Vault)
	f := largeFleet{dir: dir, delivery: delivery.New(dir.DB, contents)}
	f.rollouts = rollouts.New(dir.DB, f.delivery)
	applier := distributions.New(distributions.Config{DB: dir.DB, Content: contents, Delivery: f.delivery, Rollouts: f.rollouts})
	file := &towlinev1.ManifestFile{Content: &towlinev1.ManifestFile_Text{Text: "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"}}
	_, err = applier.Apply(ctx, &towlinev1.User{Name: "admin"}, &towlinev1.ApplyDistributionRequest{
		Name: "app",
		Spec: &towlinev1.DistributionSpec{
			Targets: &towlinev1.Targets{AllClusters: true},
			Rollout: &towlinev1.RolloutSpec{Soak: durationpb.New(time.Hour)},
		},
		Manifests: &towlinev1.Manifests{Files: []*towlinev1.ManifestFile{file}},
	})
	hubtest.Check(b, err)
	return f
}

func addConnectedClusters(ctx context.Context, tx *txn.Tx, count int) error {
	for i := range count {
		name := fmt.Sprint("c", i)
		err := tx.PutCluster(ctx, &store.Cluster{
			Cluster:  &towlinev1.Cluster{Name: name, Mode: towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE, Status: &towlinev1.ClusterStatus{}},
			LinkInfo: store.LinkInfo{Key: agentOf(name).Key(), Link: store.LinkOnline, Generation: 1},
		})
		if err != nil {
			return err
		}
	}
	return nil
}
