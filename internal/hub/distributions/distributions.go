// Package distributions applies and deletes distributions, and shows what an apply would do.
// An undo is here too, since it is an apply of an earlier revision's objects.
package distributions

import (
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Config is what a Service works with.
type Config struct {
	DB       *txn.DB
	Content  *content.Service
	Delivery *delivery.Service
	Rollouts *rollouts.Service
	// KeepRevisions is how many revisions of each distribution are kept.
	KeepRevisions int64
}

// Service changes distributions.
type Service struct {
	db            *txn.DB
	content       *content.Service
	delivery      *delivery.Service
	rollouts      *rollouts.Service
	keepRevisions int64
}

// New returns a Service.
func New(c Config) *Service {
	return &Service{db: c.DB, content: c.Content, delivery: c.Delivery, rollouts: c.Rollouts, keepRevisions: c.KeepRevisions}
}

func about(name string) store.Pair { return store.Pair{Distribution: name} }

// View returns a stored distribution as users with a scope see it.
func View(ctx context.Context, db store.Reader, stored *store.Distribution, scope plan.Scope) (*towlinev1.Distribution, error) {
	counts, err := db.CountDeliveries(ctx, stored.GetName(), stored.GetUid(), scope)
	if err != nil {
		return nil, err
	}
	s := &towlinev1.DistributionStatus{}
	byState := map[towlinev1.DeliveryState]*int32{
		towlinev1.DeliveryState_DELIVERY_STATE_WAITING:     &s.Waiting,
		towlinev1.DeliveryState_DELIVERY_STATE_APPLYING:    &s.Applying,
		towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING: &s.Progressing,
		towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY:     &s.Healthy,
		towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED:     &s.Drifted,
		towlinev1.DeliveryState_DELIVERY_STATE_FAILED:      &s.Failed,
		towlinev1.DeliveryState_DELIVERY_STATE_REMOVING:    &s.Removing,
		towlinev1.DeliveryState_DELIVERY_STATE_HELD:        &s.Held,
	}
	for _, c := range counts {
		s.Total += c.Count
		switch c.Reach {
		case store.ReachOffline:
			s.Offline += c.Count
		case store.ReachAPIDown:
			s.NotReady += c.Count
		default:
			*byState[c.State] += c.Count
		}
	}
	stored.Status = s
	return stored.Distribution, nil
}
