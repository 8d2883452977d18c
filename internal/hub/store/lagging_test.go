package store

import (
	"slices"
	"testing"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

func TestAClusterLagsUnlessItIsHealthyOnTheNewestRevisionWithNoMark(t *testing.T) {
	const healthy, waiting = towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, towlinev1.DeliveryState_DELIVERY_STATE_WAITING
	assignments := map[string]*plan.Assignment{
		"current": {Delivery: &towlinev1.Delivery{Distribution: "app", Revision: 2, State: healthy}},
		"behind":  {Delivery: &towlinev1.Delivery{Distribution: "app", Revision: 1, State: healthy}},
		"waiting": {Delivery: &towlinev1.Delivery{Distribution: "app", Revision: 2, State: waiting}},
		"deleted": {Delivery: &towlinev1.Delivery{Distribution: "gone", Revision: 2, State: healthy}},
		"marked": {
			Delivery: &towlinev1.Delivery{Distribution: "app", Revision: 2, State: healthy},
			Freeze:   &storev1.FreezeMark{MissedWaves: true},
		},
	}
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		write(t, s, func(tx *Tx) error {
			check(t, tx.PutDistribution(ctx, &Distribution{Distribution: &towlinev1.Distribution{Name: "app"}}))
			check(t, tx.AddRevision(ctx, "app", []byte("one"), &towlinev1.Revision{Number: 1}))
			check(t, tx.AddRevision(ctx, "app", []byte("two"), &towlinev1.Revision{Number: 2}))
			for name, a := range assignments {
				a.Delivery.Cluster = name
				check(t, tx.PutCluster(ctx, named(name)))
				check(t, tx.PutAssignment(ctx, a, false))
			}
			return nil
		})
		lagging, err := s.LaggingClusters(ctx)
		check(t, err)
		slices.Sort(lagging)
		same(t, "the clusters that lag", lagging, []string{"behind", "deleted", "marked", "waiting"})
	})
}
