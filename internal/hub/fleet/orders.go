package fleet

import (
	"bytes"
	"context"
	"slices"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// Recipient is what the hub knows of the agent on a link.
type Recipient struct {
	Link
	// Known has the stamp and the content that the agent holds, or has been sent, under each name.
	Known        map[string]Known
	Capabilities []agentv1.Capability
}

// Known is one thing that an agent has.
type Known struct {
	Stamp   *agentv1.Stamp
	Content []byte
}

// Routine returns what a link should carry, from its cluster's standing alone. It returns nil where
// that is not enough, as for a first offer or a dependency: then [Fleet.Orders] must decide.
func (r Recipient) Routine(standing store.Standing) *agentv1.Orders {
	if standing.Generation != r.Generation || !bytes.Equal(standing.Key, r.Key()) || slices.ContainsFunc(standing.Open, func(a *plan.Assignment) bool {
		return r.due(a) && (a.Order.GetHold() == nil || len(a.DependsOn) > 0)
	}) {
		return nil
	}
	if orders, steps := r.decide(standing.Mode, standing.Open); len(steps) == 0 {
		return orders
	}
	return nil
}

// Orders returns what a link should carry now.
func (f *Fleet) Orders(ctx context.Context, r Recipient) (orders *agentv1.Orders, err error) {
	err = f.amend(ctx, r.Link, func(ctx context.Context, e *edit, cluster *store.Cluster) error {
		assignments, err := e.Assignments(ctx, aboutCluster(r.Cluster))
		if err != nil {
			return err
		}
		var steps []step
		orders, steps = r.decide(cluster.GetMode(), assignments)
		// An offer is stored before it is made, or a deletion might not wait for this agent.
		return e.take(ctx, steps...)
	})
	return orders, err
}

func (r Recipient) due(a *plan.Assignment) bool {
	return plan.Due(a, r.Known[a.Delivery.GetDistribution()].Stamp)
}

func (r Recipient) decide(mode towlinev1.ClusterMode, assignments []*plan.Assignment) (_ *agentv1.Orders, steps []step) {
	orders := &agentv1.Orders{Settings: &agentv1.Settings{Frozen: mode != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE}}
	room := maxHoldings // An agent that held more could open no link.
	for _, a := range assignments {
		if a.Offered || a.Held != nil {
			room--
		}
	}
	for _, a := range assignments {
		if orders.Settings.GetFrozen() || !r.due(a) {
			continue
		}
		next, send := plan.Offer(a, assignments, r.Capabilities, room <= 0)
		if send && !a.Offered {
			room--
		}
		if send {
			orders.Assignments = append(orders.Assignments, a.Order)
		}
		if next != a {
			steps = append(steps, step{a, next})
		}
	}
	return orders, steps
}
