package freezes

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// record records one event about a freeze, however many clusters it covers. The event keeps the freeze, to tell later who may see it.
// If the freeze names just one cluster, the event is about that cluster too.
func record(tx *txn.Tx, freeze *plan.Freeze, reason, message string) {
	var about store.Pair
	if names := freeze.GetTargets().GetClusterNames(); len(names) == 1 {
		about.Cluster = names[0]
	}
	tx.Event(about, reason, "%s", message).Freeze = proto.CloneOf(freeze.Freeze)
}

// VisibleEvents drops the events about freezes that a user cannot see. In the others it hides what [Service.Get] would.
func VisibleEvents(ctx context.Context, db store.Reader, user *towlinev1.User, events []*towlinev1.Event) ([]*towlinev1.Event, error) {
	var all []*plan.Freeze
	byEvent := map[*towlinev1.Event]*plan.Freeze{}
	for _, event := range events {
		if event.GetFreeze() != nil {
			byEvent[event] = plan.CompileFreeze(&storev1.Freeze{Freeze: event.GetFreeze()})
			all = append(all, byEvent[event])
		}
	}
	if len(all) == 0 {
		return events, nil
	}
	v, err := newViewer(ctx, db, user, all)
	if err != nil {
		return nil, err
	}
	events = slices.DeleteFunc(events, func(event *towlinev1.Event) bool { return byEvent[event] != nil && !v.sees(byEvent[event]) })
	for _, event := range events {
		if freeze := byEvent[event]; freeze != nil && !v.seesAllOf(freeze) {
			v.hideOthersNames(event.GetFreeze())
		}
	}
	return events, nil
}
