package delivery

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// ReadHello returns what an agent holds as its link opens, and finds those of its stamps that are not this hub's.
// Call it before the transaction takes a stamp, while the hub's counter is still where the agent found it.
func ReadHello(ctx context.Context, tx *txn.Tx, hello *agentv1.Hello) (plan.AgentState, error) {
	reported := plan.AgentState{Holdings: map[string]*agentv1.Holding{}, Foreign: map[string]*agentv1.Stamp{}}
	reported.LastRemoval = hello.GetLastRemoval()
	stamps := map[string]*agentv1.Stamp{}
	for _, holding := range hello.GetHoldings() {
		reported.Holdings[holding.GetDistribution()] = holding
		stamps[holding.GetDistribution()] = holding.GetStamp()
	}
	if hello.GetLastRemoval().GetCounter() > 0 {
		stamps[""] = hello.GetLastRemoval()
	}
	for name, stamp := range stamps {
		origin, err := tx.OriginOf(ctx, stamp)
		if err != nil {
			return plan.AgentState{}, err
		}
		// The database has been set back, and the stamps that it has lost must not be given out again.
		if origin == store.OriginAhead {
			if err := tx.StartEpoch(ctx); err != nil {
				return plan.AgentState{}, err
			}
		}
		if origin != store.OriginHere {
			reported.Foreign[name] = stamp
		}
	}
	return reported, nil
}

// Resync compares what an agent holds as its link opens with what its cluster is assigned, and stores the outcome.
func (p *Planner) Resync(ctx context.Context, cluster *store.Cluster, reported plan.AgentState) error {
	assignments, err := byDistribution(ctx, p.tx.Reader, cluster.GetName())
	if err != nil {
		return err
	}
	replan := cluster.GetPurging() // A purge also takes off what the agent brings.
	for name := range sets.KeySet(assignments).Union(sets.KeySet(reported.Holdings)) {
		current := assignments[name]
		compared := plan.Resync(cluster.GetName(), name, current, reported, p.tx.Now)
		next := plan.Reinstate(compared, reported.Holdings[name])
		if err := p.Store(ctx, Change{Current: current, Next: next}); err != nil {
			return err
		}
		if err := p.tx.NoteHolding(ctx, store.Pair{Distribution: name, Cluster: cluster.GetName()}, reported.Holdings[name]); err != nil {
			return err
		}
		p.noteLostRecord(current, next)
		wasHeld := current != nil && current.Held != nil // It has then missed any change since.
		gotTurnBack := next != compared
		meetsFreeze, err := p.mayMeetFreeze(ctx, cluster.Plan(), next)
		if err != nil {
			return err
		}
		replan = replan || wasHeld || gotTurnBack || meetsFreeze
	}
	if !replan {
		return nil
	}
	return p.ReplanCluster(ctx, cluster)
}

// Snapshot is a cluster's assignments as they were when its link opened.
type Snapshot []*plan.Assignment

// Repeats reports whether the first status of a holding on that link says only what is stored.
// After a restart of the hub nearly all do. It then forgets that holding.
func (s Snapshot) Repeats(holding *agentv1.Holding) bool {
	at := slices.IndexFunc(s, func(a *plan.Assignment) bool {
		return a != nil && a.Delivery.GetDistribution() == holding.GetDistribution()
	})
	if at < 0 {
		return false
	}
	a := s[at]
	s[at] = nil
	return a.Held == nil && proto.Equal(a.Order.GetStamp(), holding.GetStamp()) && plan.Report(a, holding, time.Time{}) == a
}
