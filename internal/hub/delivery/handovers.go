package delivery

import (
	"context"
	"slices"
	"sync"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// This file reads what plan needs to keep an object from being pruned on its way from one distribution to another.

// maxCachedObjects bounds the objectCache, which starts afresh when it is full.
const maxCachedObjects = 1 << 16

// objectCache remembers the objects that each update adds. Content never changes, and many clusters share it.
type objectCache struct {
	mu    sync.Mutex
	added map[update][]plan.Object
	size  int
}

func (c *objectCache) get(u update, read func() ([]plan.Object, error)) ([]plan.Object, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if objects, cached := c.added[u]; cached {
		return objects, nil
	}
	objects, err := read()
	if err != nil {
		return nil, err
	}
	if c.added == nil || c.size > maxCachedObjects {
		c.added = map[update][]plan.Object{}
		c.size = 0
	}
	c.added[u] = objects
	c.size += 1 + len(objects)
	return objects, nil
}

// objectsOf returns the objects of a hold. It may leave out those that another hold has too, if there is one.
// Content that cannot be read counts as empty, since it must not hold up the cluster's other orders.
func (p *Planner) objectsOf(ctx context.Context, hold, except *agentv1.Hold) plan.Objects {
	u := update{to: string(hold.GetContent())}
	if except.GetNamespace() == hold.GetNamespace() {
		u.from = string(except.GetContent())
	}
	if u.from == u.to {
		return plan.Objects{}
	}
	list, err := p.objects.get(u, func() ([]plan.Object, error) {
		return p.content.Blobs(ctx, p.tx.Reader).ObjectsOf([]byte(u.to), []byte(u.from))
	})
	if err != nil {
		return plan.Objects{}
	}
	return plan.Objects{List: list, Namespace: hold.GetNamespace()}
}

// prunedBy returns the objects that an assignment's order takes off its cluster.
func (p *Planner) prunedBy(ctx context.Context, a *plan.Assignment) plan.Objects {
	next := a.Order.GetHold()
	return p.objectsOf(ctx, a.Had, next).Without(p.objectsOf(ctx, next, a.Had))
}

// forgetHadIfNothingIsPruned lets a new order to hold go out by the quick way, as most can.
func (p *Planner) forgetHadIfNothingIsPruned(ctx context.Context, change Change) {
	next := change.Next
	if !change.Differs() || next == nil || next.Had == nil || next.Order.GetHold() == nil {
		return
	}
	if len(p.prunedBy(ctx, next).List) == 0 {
		next.Had = nil
	}
}

// heirs returns [plan.Queue.Heirs] for a cluster's unsent orders.
func (p *Planner) heirs(ctx context.Context, cluster *store.Cluster, queue plan.Queue) (map[string][]plan.Heir, error) {
	if !slices.ContainsFunc(queue.Unsent, (*plan.Assignment).MayPrune) {
		return nil, nil
	}
	heirs := map[string][]plan.Heir{}
	for _, other := range queue.All {
		holds, err := p.coming(ctx, cluster, other)
		if err != nil {
			return nil, err
		}
		for _, a := range queue.Unsent {
			if a == other || !a.MayPrune() || !other.MayHoldUp(a) {
				continue
			}
			heir := plan.Heir{Name: other.Delivery.GetDistribution()}
			for _, hold := range holds {
				heir.Objects = append(heir.Objects, p.prunedBy(ctx, a).Shared(p.objectsOf(ctx, hold, nil))...)
			}
			if name := a.Delivery.GetDistribution(); len(heir.Objects) > 0 {
				heirs[name] = append(heirs[name], heir)
			}
		}
	}
	return heirs, nil
}

// coming returns the holds that are on their way to a cluster under an assignment's name: that of
// its order, and that of a revision whose wave has not come, or that waits for a pin.
func (p *Planner) coming(ctx context.Context, cluster *store.Cluster, a *plan.Assignment) (holds []*agentv1.Hold, _ error) {
	if hold := a.Arriving(); hold != nil {
		holds = append(holds, hold)
	}
	dist, err := p.distribution(ctx, a.Delivery.GetDistribution())
	if err != nil || dist == nil || a.Order.GetHold() == nil || !plan.AwaitsNewest(dist.Progress, a) {
		return holds, err
	}
	newest, err := p.HoldFor(ctx, dist, dist.GetRevision(), cluster.Plan())
	return append(holds, newest), err
}

// distribution returns a distribution by name, or nil if it is gone or being deleted.
// It is for agents' writes, in whose transactions no rollout changes.
func (p *Planner) distribution(ctx context.Context, name string) (*store.Distribution, error) {
	if p.distributions != nil {
		return p.distributions[name], nil
	}
	all := map[string]*store.Distribution{}
	for dist, err := range p.tx.Distributions(ctx, "") {
		if err != nil {
			return nil, err
		}
		if dist.GetDeleteTime() == nil {
			all[dist.GetName()] = dist
		}
	}
	p.distributions = all
	return all[name], nil
}

// excuseHandover returns what an agent's report means. An heir arrives before the owner is told to let go, and that is no failure.
func (p *Planner) excuseHandover(ctx context.Context, heir *plan.Assignment, holding *agentv1.Holding) (*agentv1.Holding, error) {
	if heir == nil || !plan.MeetsOwner(holding.GetStatus()) {
		return holding, nil
	}
	all, err := p.tx.Assignments(ctx, store.Pair{Cluster: heir.Delivery.GetCluster()})
	if err != nil {
		return nil, err
	}
	for _, owner := range all {
		handsOver := owner != heir && owner.HandsOverNow() && heir.MayHoldUp(owner)
		if handsOver && p.prunedBy(ctx, owner).Overlaps(p.objectsOf(ctx, heir.Order.GetHold(), nil)) {
			return plan.AsHandover(holding), nil
		}
	}
	return holding, nil
}

// arrives reports whether the change is that the agent has taken its order.
func (c Change) arrives() bool { return !c.Current.Taken() && c.Next.Taken() }

// wakeAfterArrivals has the orders decided again that may have waited for what has just arrived.
func (p *Planner) wakeAfterArrivals(ctx context.Context) error {
	if len(p.arrivals) == 0 {
		return nil
	}
	return p.wakeHandovers(ctx, p.arrivals)
}

// wakeHandovers has the orders decided again that may wait for an heir, on some clusters or with nil on all.
func (p *Planner) wakeHandovers(ctx context.Context, among []string) error {
	clusters, err := p.tx.ClustersThatPrune(ctx, among)
	for _, name := range clusters {
		p.tx.AnnounceOrders(name)
	}
	return err
}
