package delivery

import (
	"cmp"
	"context"
	"slices"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// Store stores changes to assignments, with their events.
func (p *Planner) Store(ctx context.Context, changes ...Change) error {
	for _, change := range changes {
		if !change.Differs() {
			continue
		}
		if err := p.store(ctx, change); err != nil {
			return err
		}
	}
	return nil
}

func (p *Planner) store(ctx context.Context, change Change) error {
	pair := store.PairOf(cmp.Or(change.Next, change.Current).Delivery)
	p.effects.add(pair, change)
	if change.Removes() {
		p.removals[pair.Distribution] = append(p.removals[pair.Distribution], pair.Cluster)
	}
	if change.Next == nil {
		p.FinishDeletionIfDone(pair.Distribution)
		return p.tx.DeleteAssignment(ctx, pair)
	}
	if err := p.recordHistory(ctx, change); err != nil {
		return err
	}
	p.warnOfTrouble(change)
	if change.arrives() {
		p.arrivals = append(p.arrivals, pair.Cluster)
	}
	return p.tx.PutAssignment(ctx, change.Next, change.concernsAgent())
}

// concernsAgent reports whether the change may give the agent something to do.
func (c Change) concernsAgent() bool {
	if c.Current == nil {
		return true
	}
	noLongerHeld := c.Current.Held != nil && c.Next.Held == nil
	if c.Current.Blocked() != c.Next.Blocked() || !slices.Equal(c.Current.Freeze.GetPassed(), c.Next.Freeze.GetPassed()) {
		return true
	}
	return noLongerHeld || c.Current.Order != c.Next.Order || !slices.Equal(c.Current.DependsOn, c.Next.DependsOn)
}

// leavesHealthy reports whether a delivery that was healthy no longer is, although it has been given nothing new.
func (c Change) leavesHealthy() bool {
	if c.Current == nil || c.Next == nil || c.Current.Delivery.GetState() != towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY {
		return false
	}
	return slices.Contains(unhealthyStates, c.Next.Delivery.GetState())
}

// unhealthyStates are those that an agent reports in place of Healthy. A new order starts as Waiting or Removing.
var unhealthyStates = []towlinev1.DeliveryState{
	towlinev1.DeliveryState_DELIVERY_STATE_APPLYING,
	towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING,
	towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED,
	towlinev1.DeliveryState_DELIVERY_STATE_FAILED,
}

// ForgetHeld drops what was Held, or would be, on account of an agent that a cluster no longer has.
// It also forgets what that agent had applied.
func (p *Planner) ForgetHeld(ctx context.Context, cluster string) error {
	assignments, err := p.tx.Assignments(ctx, store.Pair{Cluster: cluster})
	if err != nil {
		return err
	}
	var changes []Change
	for _, a := range assignments {
		if a.Held != nil || a.Restored {
			changes = append(changes, Change{Current: a})
		} else {
			changes = append(changes, Change{Current: a, Next: plan.ForNewAgent(a, p.tx.Now)})
		}
	}
	return p.Store(ctx, changes...)
}
