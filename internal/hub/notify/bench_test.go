package notify

import (
	"context"
	"fmt"
	"testing"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/test/expect"
)

// BenchmarkScan times one scan for 10 notifiers, after a cluster of 10,000 has reported on a distribution.
func BenchmarkScan(b *testing.B) {
	for _, offline := range []int{0, 5000} {
		b.Run(fmt.Sprint(offline, " offline"), func(b *testing.B) {
			sc := scannerOfFleet(b, 10_000, offline)
			for b.Loop() {
				sc.notify(store.Change{Topic: store.TopicDelivery, Distribution: "app", Cluster: "c0"})
				_, err := sc.scan(b.Context())
				expect.NoError(b, err)
			}
		})
	}
}

// scannerOfFleet returns a scanner that has had its first scan. No sender runs.
func scannerOfFleet(b *testing.B, size, offline int) *scanner {
	ctx := b.Context()
	dir, err := datadir.Open(ctx, datadir.Location{DataDir: b.TempDir()}, "localhost:7443", hclog.NewNullLogger())
	expect.NoError(b, err)
	b.Cleanup(func() { expect.NoError(b, dir.Close()) })
	expect.NoError(b, dir.DB.Update(ctx, func(tx *txn.Tx) error { return addClusters(ctx, tx, size, offline) }))
	expect.NoError(b, applyToAll(ctx, dir))

	service, err := New(Config{DB: dir.DB, Vault: dir.Vault})
	expect.NoError(b, err)
	for i := range 10 {
		notifier := &towlinev1.Notifier{Name: fmt.Sprint("n", i), ClusterSelector: []string{"", "env=prod"}[i%2]}
		_, err := service.Create(ctx, "admin", &towlinev1.CreateNotifierRequest{Notifier: notifier, Url: "https://receiver.test"})
		expect.NoError(b, err)
	}
	sc := &scanner{Service: service, changed: sets.New[string](), wakeUp: wake.New()}
	_, err = sc.scan(ctx)
	expect.NoError(b, err)
	return sc
}

func addClusters(ctx context.Context, tx *txn.Tx, count, offline int) error {
	since := timestamppb.New(tx.Now.AddDate(0, 0, -1))
	for i := range count {
		name := fmt.Sprint("c", i)
		status := &towlinev1.ClusterStatus{Conditions: []*towlinev1.Condition{{Type: condition.Connected, LastTransitionTime: since}}}
		cluster := &store.Cluster{
			Cluster: &towlinev1.Cluster{
				Name: name, Labels: map[string]string{"env": "prod"}, Mode: towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE, Status: status,
			},
			LinkInfo: store.LinkInfo{Key: []byte(name), Link: store.LinkOnline, Generation: 1},
		}
		if i < offline {
			cluster.Link = store.LinkOffline
		}
		if err := tx.PutCluster(ctx, cluster); err != nil {
			return err
		}
	}
	return nil
}

func applyToAll(ctx context.Context, dir *datadir.Dir) error {
	contents := content.New(dir.DB, dir.Vault)
	deliveries := delivery.New(dir.DB, contents)
	config := distributions.Config{DB: dir.DB, Content: contents, Delivery: deliveries, Rollouts: rollouts.New(dir.DB, deliveries)}
	file := &towlinev1.ManifestFile{Content: &towlinev1.ManifestFile_Text{Text: "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"}}
	_, err := distributions.New(config).Apply(ctx, &towlinev1.User{Name: "admin"}, &towlinev1.ApplyDistributionRequest{
		Name:      "app",
		Spec:      &towlinev1.DistributionSpec{Targets: &towlinev1.Targets{AllClusters: true}},
		Manifests: &towlinev1.Manifests{Files: []*towlinev1.ManifestFile{file}},
	})
	return err
}
