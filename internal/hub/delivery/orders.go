package delivery

import (
	"bytes"
	"context"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Recipient is what the hub knows of the agent on a link.
type Recipient struct {
	agents.Link
	// Known has what the agent holds, or has been sent, under each distribution's name.
	Known        map[string]Known
	Capabilities []agentv1.Capability
}

// Known is one assignment that an agent has.
type Known = plan.Known

// Orders returns what a link should carry now.
func (s *Service) Orders(ctx context.Context, r Recipient) (orders *agentv1.Orders, err error) {
	err = r.WriteCluster(ctx, s.db, func(ctx context.Context, tx *txn.Tx, cluster *store.Cluster) error {
		assignments, err := s.Planner(tx).assignmentsToOffer(ctx, cluster)
		if err != nil {
			return err
		}
		queue := r.queue(assignments)
		if queue.Heirs, err = s.Planner(tx).heirs(ctx, cluster, queue); err != nil {
			return err
		}
		var changes []Change
		orders, changes = r.decide(cluster.GetMode(), queue)
		// An offer is stored before it is made, or a deletion might not wait for this agent.
		return s.Planner(tx).Store(ctx, changes...)
	})
	return orders, err
}

// QuickOrders is [Service.Orders] without a transaction, from a cluster's open assignments alone.
// It returns nil where those are not enough, as for a first offer or a dependency.
func (r Recipient) QuickOrders(state store.OrderState) *agentv1.Orders {
	if state.Generation != r.Generation || !bytes.Equal(state.Key, r.Key()) {
		return nil
	}
	queue := r.queue(state.Open)
	for _, a := range queue.Unsent {
		// Whether a removal, a dependent or an order that prunes may go depends on the cluster's other assignments.
		if a.Order.GetHold() == nil || len(a.DependsOn) > 0 || a.MayPrune() {
			return nil
		}
	}
	orders, changes := r.decide(state.Mode, queue)
	if len(changes) > 0 {
		return nil
	}
	return orders
}

// queue returns a cluster's assignments with those that are due on this link, and no heirs yet.
func (r Recipient) queue(assignments []*plan.Assignment) plan.Queue {
	queue := plan.Queue{All: assignments, Capabilities: r.Capabilities}
	for _, a := range assignments {
		if plan.Due(a, r.Known[a.Delivery.GetDistribution()]) {
			queue.Unsent = append(queue.Unsent, a)
		}
	}
	return queue
}

// decide returns the orders for an agent, and the changes to store before they are sent.
func (r Recipient) decide(mode towlinev1.ClusterMode, queue plan.Queue) (_ *agentv1.Orders, changes []Change) {
	active := mode == towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE
	orders := &agentv1.Orders{Settings: &agentv1.Settings{Frozen: !active}}
	if !active {
		return orders, nil
	}
	room := agents.MaxHoldings // An agent that held more could open no link.
	for _, a := range queue.All {
		if a.Offered || a.Held != nil {
			room--
		}
	}
	for _, a := range queue.Unsent {
		next, send := plan.Offer(a, queue, r.Capabilities, room <= 0)
		if send {
			orders.Assignments = append(orders.Assignments, queue.OrderToSend(a, r.Capabilities))
		} else if order := plan.Withdrawal(next, r.Known[a.Delivery.GetDistribution()], r.Capabilities); order != nil {
			orders.Assignments = append(orders.Assignments, order)
		}
		if send && !a.Offered {
			room--
		}
		if next != a {
			changes = append(changes, Change{Current: a, Next: next})
		}
	}
	return orders, changes
}
