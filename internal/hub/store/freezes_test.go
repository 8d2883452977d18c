package store

import (
	"testing"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

func TestAPinKeepsItsRevisionAndEachChangeGivesANewVersion(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		versions := map[int64]bool{}
		change := func(fn func(*Tx) error) {
			write(t, s, fn)
			version, err := s.FreezesVersion(ctx)
			check(t, err)
			versions[version] = true
		}
		change(func(tx *Tx) error {
			check(t, tx.PutDistribution(ctx, &Distribution{Distribution: &towlinev1.Distribution{Name: "app"}}))
			check(t, tx.AddRevision(ctx, "app", []byte("one"), &towlinev1.Revision{Number: 1}))
			return tx.AddRevision(ctx, "app", []byte("two"), &towlinev1.Revision{Number: 2})
		})
		pin := &storev1.Freeze{Freeze: &towlinev1.Freeze{Name: "old", Author: "eve", Distributions: []string{"app"}, Revision: 1}}
		change(func(tx *Tx) error { return tx.PutFreeze(ctx, pin) })
		change(func(tx *Tx) error { return tx.PutFreeze(ctx, pin) })
		count, err := s.CountFreezes(ctx, "eve")
		check(t, err)
		same(t, "the author's freezes", count, 1)

		write(t, s, func(tx *Tx) error { return tx.DeleteRevisions(ctx, "app", 2) })
		kept, err := All(s.Revisions(ctx, "app", 3))
		check(t, err)
		same(t, "the number of revisions", len(kept), 1)
		same(t, "the one kept", kept[0].GetNumber(), 1)

		change(func(tx *Tx) error { return tx.DeleteFreeze(ctx, "old") })
		same(t, "the number of versions", len(versions), 4)
	})
}

func TestAssignmentsAreFoundByTheirFreezeMarks(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		write(t, s, func(tx *Tx) error {
			cluster := named("a")
			cluster.Link = LinkOnline
			cluster.Mode = towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE
			check(t, tx.PutCluster(ctx, cluster))
			check(t, tx.PutAssignment(ctx, &plan.Assignment{
				Delivery: &towlinev1.Delivery{Distribution: "thawed", Cluster: "a", Revision: 2},
				Freeze:   &storev1.FreezeMark{MissedWaves: true},
			}, false))
			return tx.PutAssignment(ctx, &plan.Assignment{
				Delivery: &towlinev1.Delivery{Distribution: "frozen", Cluster: "a", State: towlinev1.DeliveryState_DELIVERY_STATE_REMOVING},
				Freeze:   &storev1.FreezeMark{Blocked: true},
				Previous: &storev1.Previous{Trouble: "has failed"},
			}, false)
		})
		for _, name := range []string{"thawed", "frozen"} {
			found, err := s.HasThawedClusters(ctx, name)
			check(t, err)
			same(t, "whether "+name+" has thawed clusters", found, name == "thawed")
		}
		removing, err := s.ClustersWithFrozenRemovals(ctx)
		check(t, err)
		same(t, "the clusters with a frozen removal", removing, []string{"a"})
		kept, err := s.KeptByFreezes(ctx)
		check(t, err)
		same(t, "the orders kept", len(kept), 1)
		unsettled, err := All(s.UnsettledDeliveries(ctx, []string{"a"}))
		check(t, err)
		same(t, "the deliveries in trouble", len(unsettled), 1)
	})
}
