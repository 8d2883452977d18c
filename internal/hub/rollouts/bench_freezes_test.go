package rollouts_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/hashicorp/go-hclog"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/txn"
)

// BenchmarkApplyAmongFreezes gives 10,000 clusters a new revision. With 1,000 freezes that may take 1.2 times as long as with none.
func BenchmarkApplyAmongFreezes(b *testing.B) {
	for _, count := range []int{0, 1000} {
		b.Run(fmt.Sprint(count, " freezes"), func(b *testing.B) {
			ctx := b.Context()
			dir, err := datadir.Open(ctx, datadir.Location{DataDir: b.TempDir()}, "localhost:7443", hclog.NewNullLogger())
			hubtest.Check(b, err)
			defer func() { hubtest.Check(b, dir.Close()) }()
			hubtest.Check(b, dir.DB.Update(ctx, func(tx *txn.Tx) error { return addConnectedClusters(ctx, tx, 10_000) }))
			hubtest.Check(b, dir.DB.Update(ctx, func(tx *txn.Tx) error { return addFreezes(ctx, tx, count) }))

			contents := content.New(dir.DB, dir.Vault)
			deliveries := delivery.New(dir.DB, contents)
			applier := distributions.New(distributions.Config{
				DB: dir.DB, Content: contents, Delivery: deliveries, Rollouts: rollouts.New(dir.DB, deliveries), KeepRevisions: 10,
			})
			apply := func(version int) {
				_, err := applier.Apply(ctx, &towlinev1.User{Name: "admin"}, hubtest.Distribution("app", fmt.Sprint(version)))
				hubtest.Check(b, err)
			}
			apply(0)
			for version := 1; b.Loop(); version++ {
				apply(version)
			}
		})
	}
}

// addFreezes adds freezes that are in force: by name, by selector, and of other distributions on every cluster.
func addFreezes(ctx context.Context, tx *txn.Tx, count int) error {
	for i := range count {
		freeze := &towlinev1.Freeze{Name: fmt.Sprint("f", i), Author: "admin", Reason: "a benchmark"}
		switch i % 3 {
		case 0:
			freeze.Targets = &towlinev1.Targets{ClusterNames: []string{fmt.Sprint("c", i)}}
		case 1:
			freeze.Targets = &towlinev1.Targets{ClusterSelector: fmt.Sprint("env=prod,store=s", i)}
		default:
			freeze.Targets = &towlinev1.Targets{AllClusters: true}
			freeze.Distributions = []string{fmt.Sprint("other", i)}
		}
		if err := tx.PutFreeze(ctx, &storev1.Freeze{Freeze: freeze, Id: int64(i + 1), Started: true}); err != nil {
			return err
		}
	}
	return nil
}
