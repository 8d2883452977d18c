package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

// maxListedRemovals keeps the detail of a refusal within the size that gRPC allows for trailers.
const maxListedRemovals = 30

// step is one assignment as it is and as it should be. Either may be nil.
type step struct {
	current, next *plan.Assignment
}

// removes reports whether the step takes a distribution off a cluster.
func (s step) removes() bool { return s.current.Present() && !s.next.Present() }

// reorders reports whether the step may give the agent something to do.
func (s step) reorders() bool {
	return s.current == nil || s.current.Order != s.next.Order || !slices.Equal(s.current.DependsOn, s.next.DependsOn) || s.current.Held != nil && s.next.Held == nil
}

// planDistribution decides a distribution's assignment on every cluster. named says that a user has
// named it, which overrules what is Held.
func (e *edit) planDistribution(ctx context.Context, stored *store.Distribution, named bool) ([]plan.Cluster, []step, error) {
	current, err := assignmentsBy(ctx, e.Reader, aboutDistribution(stored.GetName()), (*towlinev1.Delivery).GetCluster)
	if err != nil {
		return nil, nil, err
	}
	clusters, err := planClusters(ctx, e.Reader, stored.GetSpec())
	if err != nil {
		return nil, nil, err
	}
	steps := make([]step, len(clusters))
	for i, cluster := range clusters {
		a := current[cluster.Name]
		if steps[i], err = e.assign(ctx, stored, cluster, a, a.GetTurn(), named && e.scope.Has(cluster.Labels)); err != nil {
			return nil, nil, err
		}
	}
	return clusters, steps, nil
}

// planCluster decides every distribution's assignment on a cluster.
func (e *edit) planCluster(ctx context.Context, cluster plan.Cluster) ([]step, error) {
	occasion := plan.Occasion{Now: e.now, Stamp: e.nextStamp()}
	current, err := assignmentsBy(ctx, e.Reader, aboutCluster(cluster.Name), (*towlinev1.Delivery).GetDistribution)
	if err != nil {
		return nil, err
	}
	distributions, err := store.All(e.Distributions(ctx, ""))
	if err != nil {
		return nil, err
	}
	steps := make([]step, len(distributions))
	for i, stored := range distributions {
		a := current[stored.GetName()]
		if steps[i], err = e.assign(ctx, stored, cluster, a, a.GetTurn(), false); err != nil {
			return nil, err
		}
		delete(current, stored.GetName())
	}
	// What is left has no distribution: removals, and what is Held, which only a purge takes off.
	for name, a := range current {
		gone := plan.Distribution{Name: name, UID: a.Delivery.GetDistributionUid(), Deleting: true}
		steps = append(steps, step{a, plan.Assign(cluster, gone, a, occasion)})
	}
	return steps, nil
}

// replanCluster plans a cluster and stores the outcome.
func (e *edit) replanCluster(ctx context.Context, cluster *store.Cluster) error {
	steps, err := e.planCluster(ctx, cluster.Plan())
	if err != nil {
		return err
	}
	return e.take(ctx, steps...)
}

// forgetHeld drops what was Held, or would be, on account of an agent that a cluster no longer has.
func (e *edit) forgetHeld(ctx context.Context, cluster string) error {
	assignments, err := e.Assignments(ctx, aboutCluster(cluster))
	for _, a := range assignments {
		if (a.Held != nil || a.Restored) && err == nil {
			err = e.take(ctx, step{current: a})
		}
	}
	return err
}

func assignmentsBy(ctx context.Context, db store.Reader, filter store.Pair, key func(*towlinev1.Delivery) string) (map[string]*plan.Assignment, error) {
	assignments, err := db.Assignments(ctx, filter)
	byKey := make(map[string]*plan.Assignment, len(assignments))
	for _, a := range assignments {
		byKey[key(a.Delivery)] = a
	}
	return byKey, err
}

// take stores steps. Every change to an assignment goes through here.
func (e *edit) take(ctx context.Context, steps ...step) error {
	for _, s := range steps {
		if s.next == s.current {
			continue
		}
		var (
			pair store.Pair
			err  error
		)
		if s.next == nil {
			pair = store.PairOf(s.current.Delivery)
			e.thinned.Insert(pair.Distribution)
			err = e.DeleteAssignment(ctx, pair)
		} else {
			pair = store.PairOf(s.next.Delivery)
			e.noteTransition(s)
			err = e.PutAssignment(ctx, s.next, s.reorders())
		}
		if err != nil {
			return err
		}
		if s.removes() {
			e.removals[pair.Distribution] = append(e.removals[pair.Distribution], pair.Cluster)
		}

	}
	return nil
}

// noteTransition records the states that end a delivery's work. Those on the way would only be noise.
func (e *edit) noteTransition(s step) {
	d := s.next.Delivery
	if s.current != nil && s.current.Delivery.GetState() == d.GetState() {
		return
	}
	switch d.GetState() {
	case towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY:

		e.note(store.PairOf(d), "Healthy", "revision %d is healthy", d.GetRevision())
	case towlinev1.DeliveryState_DELIVERY_STATE_FAILED, towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED:
		e.warn(store.PairOf(d), text.Title(d.GetState()), "revision %d: %s", d.GetRevision(), d.GetMessage())
	case towlinev1.DeliveryState_DELIVERY_STATE_HELD:
		e.warn(store.PairOf(d), "Held", "%s", d.GetMessage())
	default:
	}
}

// guardRemovals refuses an edit that has taken any distribution off more than limit clusters.
func (e *edit) guardRemovals(limit int32) error {
	if limit < 0 {
		return rpcerr.Invalid("max_removals", "the most removals to allow cannot be negative")
	}
	var (
		parts  []string
		most   int
		detail errdetails.PreconditionFailure
	)
	for _, name := range slices.Sorted(maps.Keys(e.removals)) {
		clusters := e.removals[name]
		if len(clusters) <= int(limit) {
			continue
		}
		most = max(most, len(clusters))
		parts = append(parts, fmt.Sprintf("%s off %s (%s)", name, text.Count(len(clusters), "cluster"), text.List(clusters)))
		for _, cluster := range clusters[:min(len(clusters), maxListedRemovals-len(detail.Violations))] {
			detail.Violations = append(detail.Violations, &errdetails.PreconditionFailure_Violation{Type: "REMOVAL", Subject: name + "/" + cluster})
		}
	}
	if len(parts) == 0 {
		return nil
	}
	message := fmt.Sprintf("this would take %s; nothing was changed. If you mean it, allow it with --max-removals %d; --dry-run then lists them all", text.Clip(text.List(parts), 1<<10), most)
	return rpcerr.WithDetails(codes.FailedPrecondition, message, rpcerr.Info(towlinev1.ErrorReason_ERROR_REASON_TOO_MANY_REMOVALS), &detail)
}
