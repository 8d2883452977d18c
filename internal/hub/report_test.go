package hub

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
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
)

// BenchmarkReport stores one agent's status in fleets of two sizes, each in mid-rollout and with the
// driver running. The time for one report must not grow with the fleet.
func BenchmarkReport(b *testing.B) {
	for _, size := range []int{1000, 100_000} {
		f, link, stamp := fleetInMidRollout(b, size)
		ctx, stop := context.WithCancel(b.Context())
		var driver sync.WaitGroup
		driver.Go(func() { f.DriveRollouts(ctx, hclog.NewNullLogger()) })
		b.Run(fmt.Sprint(size, " clusters"), func(b *testing.B) {
			states := []towlinev1.DeliveryState{towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING, towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY}
			for i := 0; b.Loop(); i++ {
				must(b, f.ReportHolding(ctx, link, &agentv1.Holding{Distribution: "app", Stamp: stamp, Status: &agentv1.HoldingStatus{State: states[i%2]}}))
			}
			if a, err := f.Store.Assignment(ctx, store.Pair{Distribution: "app", Cluster: link.Cluster}); err != nil || !slices.Contains(states, a.Delivery.GetState()) {
				b.Fatal("the reports were not stored", err)
			}
		})
		stop()
		driver.Wait()
		must(b, f.Close())
	}
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// fleetInMidRollout returns connected clusters that have all been given a revision, and the link and the stamp of one.
func fleetInMidRollout(b *testing.B, size int) (*fleet.Fleet, fleet.Link, *agentv1.Stamp) {
	ctx := b.Context()
	agent := func(name string) fleet.Agent {
		return fleet.Agent{Cluster: name, Certificate: &x509.Certificate{RawSubjectPublicKeyInfo: []byte(name)}}
	}
	f, err := openFleet(ctx, Config{DataDir: b.TempDir(), KeepRevisions: 1}, func(*fleet.Fleet) error { return nil })
	must(b, err)
	must(b, f.Store.Update(ctx, func(tx *store.Tx) (err error) {
		for i := 0; i < size && err == nil; i++ {
			name := fmt.Sprint("c", i)
			err = tx.PutCluster(ctx, &store.Cluster{
				Cluster: &towlinev1.Cluster{Name: name, Mode: towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE, Status: &towlinev1.ClusterStatus{}}, Outline: store.Outline{Key: agent(name).Key(), Link: store.LinkOnline, Generation: 1},
			})
		}
		return err
	}))
	_, err = f.Apply(ctx, &towlinev1.User{Name: "admin"}, &towlinev1.ApplyDistributionRequest{
		Name: "app", Spec: &towlinev1.DistributionSpec{Targets: &towlinev1.Targets{AllClusters: true}, Rollout: &towlinev1.RolloutSpec{Soak: durationpb.New(time.Hour)}},
		Manifests: &towlinev1.Manifests{Files: []*towlinev1.ManifestFile{{Content: &towlinev1.ManifestFile_Text{Text: "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"}}}},
	})
	must(b, err)
	a, err := f.Store.Assignment(ctx, store.Pair{Distribution: "app", Cluster: "c0"})
	must(b, err)
	return f, fleet.Link{Agent: agent("c0"), Generation: 1}, a.Order.GetStamp()
}
