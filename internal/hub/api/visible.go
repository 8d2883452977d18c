package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/clusters"
	"github.com/towline-io/towline/internal/hub/freezes"
	"github.com/towline-io/towline/internal/hub/rollouts"
	"github.com/towline-io/towline/internal/hub/store"
)

// visibleCluster returns a cluster by name. One that the caller cannot see does not exist.
func visibleCluster(ctx context.Context, db *store.Store, name string) (*store.Cluster, error) {
	stored, err := db.Cluster(ctx, name)
	if err == nil && !scope(ctx).Has(stored.GetLabels()) {
		return nil, store.ErrNotFound
	}
	return stored, err
}

// visibleDistribution returns a distribution by name. One that the caller cannot read does not exist.
func visibleDistribution(ctx context.Context, db *store.Store, name string) (*store.Distribution, error) {
	stored, err := db.Distribution(ctx, name)
	if err == nil && !stored.Within(scope(ctx)) {
		return nil, store.ErrNotFound
	}
	return stored, err
}

// readableDistributions returns the names of those that a confined caller can read. For any other it returns nil.
func readableDistributions(ctx context.Context, db *store.Store) (sets.Set[string], error) {
	within := scope(ctx)
	if !within.Confined() {
		return nil, nil
	}
	readable := sets.New[string]()
	for stored, err := range db.Distributions(ctx, "") {
		if err != nil {
			return nil, err
		}
		if stored.Within(within) {
			readable.Insert(stored.GetName())
		}
	}
	return readable, nil
}

// clusterViewer returns what the caller can see of the deliveries on a cluster that they can see.
func clusterViewer(ctx context.Context, db *store.Store) (clusters.Viewer, error) {
	if access.SeesEveryDelivery(auth.User(ctx)) {
		return clusters.Viewer{}, nil
	}
	readable, err := readableDistributions(ctx, db)
	return clusters.Viewer{Scope: scope(ctx), Readable: readable}, err
}

// deliveryFilter returns the test of whether the caller can see a delivery. It reads nothing more,
// so it can be used inside a query. name, if set, is the only distribution that it is asked about.
func deliveryFilter(ctx context.Context, db *store.Store, name string) (func(store.Delivery) bool, error) {
	within, readable := scope(ctx), sets.New[string]()
	switch {
	case !within.Confined(), access.SeesEveryDelivery(auth.User(ctx)):
		return func(d store.Delivery) bool { return within.Has(d.On.Labels) }, nil
	case name != "":
		if _, err := visibleDistribution(ctx, db, name); err == nil {
			readable.Insert(name)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	default:
		var err error
		if readable, err = readableDistributions(ctx, db); err != nil {
			return nil, err
		}
	}
	return func(d store.Delivery) bool { return readable.Has(d.GetDistribution()) && within.Has(d.On.Labels) }, nil
}

// visibleEvents drops the events that the caller cannot see. A confined user sees those about what
// they can see now, and none about an earlier cluster or distribution of the same name.
func visibleEvents(ctx context.Context, db *store.Store, events []*towlinev1.Event) ([]*towlinev1.Event, error) {
	if !scope(ctx).Confined() {
		return events, nil
	}
	var failure error
	seesCluster := creationTimes(ctx, db, visibleCluster, &failure)
	seesDistribution := creationTimes(ctx, db, visibleDistribution, &failure)
	seesEveryDelivery := access.SeesEveryDelivery(auth.User(ctx))
	events = slices.DeleteFunc(events, func(e *towlinev1.Event) bool {
		at := e.GetTime().AsTime()
		if e.GetFreeze() != nil {
			return !seesCluster(e.GetCluster(), at)
		}
		if seesEveryDelivery && e.GetCluster() != "" {
			return !seesCluster(e.GetCluster(), at)
		}
		return e.GetCluster()+e.GetDistribution() == "" || !seesCluster(e.GetCluster(), at) || !seesDistribution(e.GetDistribution(), at)
	})
	for _, e := range events {
		e.Message, e.NamedClusters = hideClusters(e.GetMessage(), e.GetNamedClusters(), func(name string) bool {
			return seesCluster(name, e.GetTime().AsTime())
		})
	}
	if failure != nil {
		return nil, failure
	}
	return freezes.VisibleEvents(ctx, db.Reader, auth.User(ctx), events)
}

// hideClusters returns a message and the clusters that it names, without those that are not visible.
func hideClusters(message string, named []string, visible func(name string) bool) (string, []string) {
	var shown, hidden []string
	for _, name := range named {
		if visible(name) {
			shown = append(shown, name)
		} else {
			hidden = append(hidden, name)
		}
	}
	return rollouts.HideNames(message, hidden), shown
}

// creationTimes returns the test of whether what get finds under a name was there at some time. It
// reads each name once, and lets the empty one through.
func creationTimes[T interface{ GetCreateTime() *timestamppb.Timestamp }](
	ctx context.Context, db *store.Store, get func(context.Context, *store.Store, string) (T, error), failure *error,
) func(name string, at time.Time) bool {
	created := map[string]*timestamppb.Timestamp{"": {}}
	return func(name string, at time.Time) bool {
		if _, known := created[name]; !known {
			created[name] = nil
			if found, err := get(ctx, db, name); err == nil {
				created[name] = found.GetCreateTime()
			} else if !errors.Is(err, store.ErrNotFound) {
				*failure = err
			}
		}
		return created[name] != nil && !at.Before(created[name].AsTime())
	}
}
